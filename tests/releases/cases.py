"""What each release is asked to store, in that release's own words.

For a new release, add its commit with the cases of the one before and its new kinds of run.
Never edit the cases of a release that is out: they stand for what its users have.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """Trained twice: `NAME` to its end, and `NAME-stopped` for `stop_after` batches."""

    settings: str
    data: str
    stop_after: int

    @property
    def words(self):
        return [*self.settings.split(), f"data.path={self.data}", *COMMON.split()]


@dataclass(frozen=True)
class Release:
    runs: dict[str, Case]
    sweeps: dict[str, Case]


COMMON = (
    "epochs=2 hardware=cpu hardware.threads=1 hardware.precision=32 launcher.in_process=true "
    "trainer.log_every_n_steps=1 callbacks.countdown._target_=my_code.Countdown"
)
_SHORT = "data.context=8 data.horizon=2 model.width=8 trainer.limit_train_batches=4"
_FEATURE = "data.features=[{_target_:my_code.momentum,window:5}]"
_AGENT = "model.width=8 model.envs=8 model.rollout=8 model.steps_per_epoch=256"
_FRAUD = "model.gnn.fan_out=3 model.xgb.num_boost_round=12 batch_size=256"
_TABLE = "data=table data.target=volume data.observed=[close]"

RELEASES = {
    "6bfd4c5": Release(
        runs={
            "bars": Case(f"model=tft {_SHORT} {_FEATURE}", "bars.csv", 6),
            "folds": Case(f"model=mamba2 {_SHORT} data.folds=2", "bars.csv", 11),
            "table": Case(f"model=cfc {_SHORT} {_TABLE}", "bars.csv", 3),
            "ppo": Case(f"model=ppo {_AGENT}", "bars.csv", 6),
            "dqn": Case(f"model=dqn {_AGENT}", "bars.csv", 6),
            "fraud": Case(f"model=gnn_xgboost {_FRAUD}", "transactions.parquet", 3),
        },
        sweeps={
            "grid": Case(f"model=cfc {_SHORT} lr=1e-3,3e-3", "bars.csv", 11),
            "search": Case(
                f"model=cfc {_SHORT} search=optuna search.trials=3 search.prune_after=null "
                "lr=interval(1e-3,1e-2)",
                "bars.csv",
                11,
            ),
        },
    ),
}
