"""`trainshed evaluate` for a fraud model. Its baselines and all thresholds are frozen with it."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from trainshed.config.validation import load_part
from trainshed.contract.evaluation import PreparedTest, Request
from trainshed.contract.result import Result
from trainshed.errors import UserError
from trainshed.evaluation.estimates import Estimate
from trainshed.report.change import Change, with_changes
from trainshed.runs.directory import RunDir
from trainshed.runs.lineage import Dates, Lineage, Seen, seen_by
from trainshed.runs.paths import short_digest
from trainshed.runs.provenance import Data
from trainshed.tables.arrays import Ints
from trainshed.workloads.fraud.ledger import TransactionLedger
from trainshed.workloads.fraud.model import OURS
from trainshed.workloads.fraud.results import FraudDetails, conclude
from trainshed.workloads.fraud.source import Transactions, fingerprint_of
from trainshed.workloads.fraud.splits import Splits
from trainshed.workloads.fraud.trees import Scorer, stored_baselines
from trainshed.workloads.fraud.verdict import ModelScores, pr_auc_with_interval
from trainshed.workloads.scored_times import Clock, Period, choose_period, end_of_test

if TYPE_CHECKING:
    from trainshed.workloads.fraud.trained import StoredFraudModel


def prepare_test(
    request: Request,
    stored: "StoredFraudModel",
    last_known: int,
    frame: pl.DataFrame,
    ledger: TransactionLedger,
    scorer: Scorer,
) -> PreparedTest:
    """`last_known` is the time of the last transaction in the data of training."""
    features, before = scorer.inputs.features, cast(FraudDetails, request.tested.details)
    scorers = {OURS: scorer} | stored_baselines(request.source, features)
    period, rows = _unseen_rows(request, stored, last_known, frame, ledger)
    alerts = load_part(request.config.data, "data")[1].alerts_per_day
    splits, fingerprint = Splits(rows[:0], rows[:0], rows), f"{fingerprint_of(frame)}-{len(rows)}"
    data = Transactions(frame, stored, ledger, features, splits, alerts, fingerprint, [])

    def score(run: RunDir) -> Result:
        models = {
            name: ModelScores(
                each.scores(rows), before["thresholds"][name], before["validation"][name]
            )
            for name, each in scorers.items()
        }
        result = conclude(run, data, models, scorers, None, request.tested.metrics["val/loss"])
        # The objective is still that of the model's own validation split.
        scored_on = short_digest(repr([before.get("scored_on"), result.details["scored_on"]]))
        result = replace(result, details=result.details | {"scored_on": scored_on})
        said = period.sentence(Clock(ledger.zone), *ledger.time[rows[[0, -1]]].tolist())
        runs = (request.source, run) if period.follows_test else ()
        changes = [Change("pr_auc", "its PR-AUC", *map(_pr_auc, runs))] if runs else []
        return with_changes(result, run, said, changes)

    summary = {"transactions": len(rows), "frauds": int(ledger.fraud[rows].sum())}
    return PreparedTest(Data(fingerprint=fingerprint, summary=summary, warnings=[]), score)


def _unseen_rows(
    request: Request,
    stored: "StoredFraudModel",
    last_known: int,
    frame: pl.DataFrame,
    ledger: TransactionLedger,
) -> tuple[Period, Ints]:
    rows = np.flatnonzero(ledger.labelled & frame["row"].is_not_null().to_numpy())
    if not len(rows):
        raise UserError(
            f"No transaction has a label. Give them in the column {stored.columns.label}."
        )
    clock, times = Clock(ledger.zone), ledger.time[rows]
    test_start = clock.recorded(int(_tested(request.source)["time"].to_physical()[0]))
    own = Dates(Seen(trained_before=test_start, validated_before=test_start))
    carried: Lineage = (
        [own.learnt] if stored.seen == [None] and not request.trained.init_from else stored.seen
    )
    seen = seen_by(request.source, carried, own, request.config)
    unseen, tested = (
        clock.nanoseconds(seen.validated_before),
        end_of_test(request, clock, last_known + 1),
    )
    period = choose_period(clock, unseen, tested, request.since, lambda start: start <= times[-1])
    return period, rows[times >= period.start]


def _tested(run: RunDir) -> pl.DataFrame:
    return pl.read_parquet(run.predictions, glob=False)


def _pr_auc(run: RunDir) -> Estimate:
    table = _tested(run)
    ledger, scores = TransactionLedger.of(table, 0), table["score"].to_numpy()
    days = table["time"].dt.date().to_physical().to_numpy()
    return pr_auc_with_interval(ledger.fraud, scores, days, ledger.nodes)
