"""Train a language model to predict each next token, then score it beside an n-gram."""

import logging
import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from trainshed.config.optimization import MuonConfig
from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.engine.feeding import send
from trainshed.engine.fit import Fit
from trainshed.engine.task import Split, Task
from trainshed.engine.update import Loss
from trainshed.errors import UserError
from trainshed.tables.arrays import Ints
from trainshed.workloads.language.corpus import PADDING, Corpus
from trainshed.workloads.language.muon import Muon
from trainshed.workloads.language.results import conclude
from trainshed.workloads.language.scoring import score
from trainshed.workloads.language.trained import TextGenerator, save_model
from trainshed.workloads.language.transformer import Transformer

logger = logging.getLogger(__name__)

VALIDATION_TOKENS = 1 << 18
_TOKENS_A_THREAD = 1024  # in one pass on a CPU, where larger tensors cost more for each token


class LanguageModelling:
    def __init__(
        self, network: type[Transformer], config: Transformer.Config, corpus: Corpus, job: Job
    ) -> None:
        self.corpus, self.job = corpus, job
        self.fit = Fit(
            lambda job: NextTokenTask(job, network(config, len(corpus.tokenizer)), corpus)
        )

    def stages(self) -> list[Stage]:
        return [self.fit]

    def evaluate(self) -> Result:
        job, corpus, task = self.job, self.corpus, self.fit.task
        assert job.config.model and task.state.best_loss is not None
        generator = TextGenerator(task.network, corpus.tokenizer, corpus.config.context)
        save_model(job, generator)
        logger.info("Scoring the best epoch, %d, beside an n-gram.", task.state.best_epoch)
        scores = score(job, corpus, task.token_losses, task.state.step)
        name, training = job.config.model.name, self.fit.training
        return conclude(job.run, name, scores, corpus, generator, training, task.state.best_loss)


class NextTokenTask(Task):
    warmup_steps, cool_down = 20, 0.6

    def __init__(self, job: Job, network: Transformer, corpus: Corpus) -> None:
        super().__init__(job)
        self.network = network
        digest = zlib.crc32(np.array(corpus.tokenizer.merges, "<u2").tobytes())
        self.tokenizer_digest = nn.Buffer(torch.tensor(digest))
        self.register_load_state_dict_pre_hook(_refuse_other_tokens)
        most = math.ceil(VALIDATION_TOKENS / corpus.config.context)
        self.mixes = {"train": corpus.mix("train"), "val": corpus.mix("val").thin(most)}

    def samples(self, split: Split) -> int:
        return len(self.mixes[split])

    def loss(self, split: Split, indices: Tensor) -> Loss:
        """Nats, and the number of tokens."""
        rows = self.mixes[split].rows(indices.tolist())
        return Loss(self.token_losses(rows).sum(), int((rows[:, 1:] != PADDING).sum()))

    def token_losses(self, rows: Ints) -> Tensor:
        """The nats of each token but a row's first; 0 after a stream's end."""
        tokens = send(rows, self.device)
        if not tokens.is_cpu:
            return self._token_losses(tokens)
        at_once = math.ceil(_TOKENS_A_THREAD * torch.get_num_threads() / tokens.shape[1])
        return torch.cat([self._token_losses(part) for part in tokens.split(at_once)])

    def _token_losses(self, tokens: Tensor) -> Tensor:
        logits, targets = self.network(tokens[:, :-1].clamp(min=0)), tokens[:, 1:]
        nats = F.cross_entropy(
            logits.flatten(0, 1).float(), targets.flatten(), ignore_index=PADDING, reduction="none"
        )
        return nats.view(targets.shape)

    def make_optimizer(self) -> Optimizer:
        config = self.job.config
        if not isinstance(chosen := config.optimizer or MuonConfig(), MuonConfig):
            return super().make_optimizer()
        hidden = [each for each in self.network.blocks.parameters() if each.ndim > 1]
        others = [each for each in self.parameters() if not any(each is h for h in hidden)]
        return Muon(hidden, others, config.lr, config.weight_decay, chosen.momentum)


def _refuse_other_tokens(task: NextTokenTask, weights: dict[str, Tensor], *_: Any) -> None:
    """Embeddings of another corpus's tokens have the right shape and the wrong meaning."""
    theirs = weights.get("tokenizer_digest")
    if theirs is not None and theirs.item() != task.tokenizer_digest.item():
        raise UserError(
            "The weights of init_from were trained on other tokens than this corpus has. Prepare "
            "it with that run's: add data.tokenizer_path=RUN/model."
        )
