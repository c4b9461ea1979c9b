"""The fraud workload: a graph network, trees on its embeddings, then the test split."""

import logging
from typing import Any

import numpy as np
import polars as pl
import xxhash

from trainshed.contract.result import Result
from trainshed.contract.workload import Stage
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job
from trainshed.files.atomic import write_atomically
from trainshed.market.timeline import Floats
from trainshed.report.content import write_sections
from trainshed.workloads.fraud.boosting import Boosting
from trainshed.workloads.fraud.dates import dates_of
from trainshed.workloads.fraud.graph import Graph
from trainshed.workloads.fraud.model import GnnXgboost
from trainshed.workloads.fraud.network import Embedder
from trainshed.workloads.fraud.reading import CATEGORY, NUMBER
from trainshed.workloads.fraud.saved import as_parquet, save_model
from trainshed.workloads.fraud.scores import best_threshold, pr_auc
from trainshed.workloads.fraud.scoring import Scorer
from trainshed.workloads.fraud.sections import sections
from trainshed.workloads.fraud.source import SYNTHETIC, Transactions
from trainshed.workloads.fraud.task import GraphTask
from trainshed.workloads.fraud.verdict import HISTORY, OURS, RAW, Contest, Entry

logger = logging.getLogger(__name__)

_MOST_EXPLAINED = 5000


class Fraud:
    def __init__(self, _: type, config: GnnXgboost.Config, data: Transactions, job: Job) -> None:
        self.data, self.job = data, job
        if job.ranks.is_head and not data.synthetic:  # most were found by their names
            logger.info("Columns: %s.", data.columns.described())
        self.graph = Graph(data.ledger, data.features, config.gnn.n_hops, config.gnn.fan_out)
        self.fit = Fit(
            lambda job: GraphTask(job, Embedder(config.gnn), self.graph, data), dates_of(data)
        )
        self.boosting = Boosting(config.xgb, data, self.fit)

    def stages(self) -> list[Stage]:
        return [self.fit, self.boosting]

    def evaluate(self) -> Result:
        data, run, task = self.data, self.job.run, self.fit.task
        assert task.state.best_loss is not None
        logger.info("Scoring the test split, with the network of epoch %d.", task.state.best_epoch)
        scorer = Scorer(task.embedder, self.boosting.boosters[OURS], self.graph, data.features)
        contest = self._contest(scorer.scores(data.splits.test))
        ours = contest.entries[OURS]
        save_model(run, scorer, data, ours.threshold, task.state.seen)
        self._write_scores(contest)
        write_sections(run, sections(contest, data, self._effects(scorer, ours.scores)))
        validation = {"val/loss": task.state.best_loss, "val/pr_auc": ours.val_pr_auc}
        return Result(
            objective=-ours.val_pr_auc,
            metrics=validation | contest.metrics(OURS),
            baselines={name: contest.metrics(name) for name in (HISTORY, RAW)},
            verdict=_on_the_sample(contest.sentence()) if data.synthetic else contest.sentence(),
            training=self.fit.training,
            details=self._details(contest),
        )

    def _contest(self, ours: Floats) -> Contest:
        data, boosting = self.data, self.boosting
        val, test = data.ledger.fraud[data.splits.val], data.splits.test
        entries = {}
        for name, booster in boosting.boosters.items():
            chosen_on = booster.predict(boosting.validation(name))
            scores = ours if name == OURS else boosting.scores(name, test)
            entries[name] = Entry(scores, best_threshold(val, chosen_on), pr_auc(val, chosen_on))
        days = data.frame["time"].gather(test).dt.date().to_physical().to_numpy()
        fraud, nodes = data.ledger.fraud[test], data.ledger.nodes[test]
        return Contest(fraud, days, nodes, data.alerts_per_day, entries)

    def _write_scores(self, contest: Contest) -> None:
        run, ours = self.job.run, contest.entries[OURS]
        scores = {
            name: pl.Series(e.scores, dtype=pl.Float64) for name, e in contest.entries.items()
        }
        declared = pl.selectors.starts_with(NUMBER, CATEGORY)
        test = self.data.frame.drop(declared)[self.data.splits.test]
        test = test.with_columns(score=scores.pop(OURS), flagged=ours.scores >= ours.threshold)
        for frame, path in ((test, run.predictions), (pl.DataFrame(scores), run.baselines)):
            write_atomically(path, as_parquet(frame))

    def _effects(self, scorer: Scorer, scores: Floats) -> dict[str, float]:
        highest = np.argsort(-scores, kind="stable")[: min(len(scores) // 100 + 1, _MOST_EXPLAINED)]
        _, contributions = scorer.explained(self.data.splits.test[highest])
        return dict(zip(scorer.names, np.abs(contributions).mean(axis=0).tolist(), strict=True))

    def _details(self, contest: Contest) -> dict[str, Any]:
        data, entries, boosters = self.data, contest.entries, self.boosting.boosters
        rows = np.concatenate([data.splits.val, data.splits.test])
        scored_on = data.ledger.time[rows].tobytes() + data.ledger.fraud[rows].tobytes()
        return {
            "outcome": contest.outcome,
            "notes": [SYNTHETIC] * data.synthetic + contest.notes(),
            "legend": f"{RAW} sees the transaction's own columns, and {HISTORY} its user's and "
            f"merchant's past as well. k is {contest.k:,} a day. Precision, recall and F1 are at "
            "the threshold chosen on validation.",
            "scored_on": xxhash.xxh3_64_hexdigest(scored_on),
            "leads": {name: lead._asdict() for name, lead in contest.leads.items()},
            "validation": {name: entry.val_pr_auc for name, entry in entries.items()},
            "thresholds": {name: entry.threshold for name, entry in entries.items()},
            "confusion": {name: contest.confusion(name)._asdict() for name in entries},
            "rounds": {name: booster.num_boosted_rounds() for name, booster in boosters.items()},
        }


def _on_the_sample(sentence: str) -> str:
    return f"On the synthetic sample, {sentence[0].lower()}{sentence[1:]}"
