"""transformers' Mamba-2, behind a linear map from the features to its width."""

from torch import Tensor, nn
from transformers import Mamba2Config, Mamba2Model

from speed.peer import Settings, Trial
from speed.peers.loop import fit
from speed.sizes import FEATURES, HEAD_WIDTH, LAYERS, STATE, WIDTH
from speed.stopwatch import Stopwatch


def start(trial: Trial) -> Settings:
    small = 16 if trial.length < 512 else 2
    return {"chunk": 16, "micro_batch": small if trial.device == "cpu" else trial.batch // 4}


def train(trial: Trial, watch: Stopwatch, chunk: int, micro_batch: int) -> None:
    config = Mamba2Config(
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        state_size=STATE,
        head_dim=HEAD_WIDTH,
        num_heads=2 * WIDTH // HEAD_WIDTH,
        n_groups=1,
        chunk_size=chunk,
        vocab_size=4,  # the embedding is not used
        use_cache=False,
    )
    embed, blocks = nn.Linear(len(FEATURES), WIDTH), Mamba2Model(config)

    def last_state(windows: Tensor) -> Tensor:
        return blocks(inputs_embeds=embed(windows)).last_hidden_state[:, -1]

    fit(nn.ModuleList([embed, blocks]), last_state, trial, watch, micro_batch)
