"""`model=gnn_xgboost` and its settings. It loads no torch, so a mistake is refused at once."""

from typing import Literal, Self

from pydantic import Field, model_validator

from trainshed.config.parts import Settings
from trainshed.config.schema import Count, CountOrAuto, RunConfig
from trainshed.errors import UserError, require_extra

OURS, HISTORY, RAW = "gnn_xgboost", "xgb_history", "xgb_raw"  # the model and its baselines
REASONS = 3  # the features that a prediction names
MOST_NEIGHBOURS = 20_000  # that one transaction's sample may hold


class Gnn(Settings):
    hidden_channels: Count = Field(le=4096)
    n_hops: Count = Field(le=8)
    layer: Literal["SAGEConv", "GATConv", "TransformerConv", "GeneralConv"]
    dropout_prob: float = Field(ge=0, lt=1)
    batch_size: CountOrAuto  # these two are aliases: the engine reads the root keys
    num_epochs: Count
    fan_out: Count

    @property
    def neighbours(self) -> int:
        return 2 * sum(self.fan_out**hop for hop in range(self.n_hops + 1))

    @model_validator(mode="after")
    def _fit_in_memory(self) -> Self:
        if self.neighbours > MOST_NEIGHBOURS:
            raise ValueError(
                f"fan_out={self.fan_out} over n_hops={self.n_hops} samples {self.neighbours:,} "
                f"neighbours for each transaction; the limit is {MOST_NEIGHBOURS:,}. Lower either."
            )
        return self


class Xgb(Settings):
    max_depth: Count = Field(le=30)
    learning_rate: float = Field(gt=0, le=1)
    num_parallel_tree: Count
    num_boost_round: Count
    gamma: float = Field(ge=0)


class GnnXgboost:
    workload = "trainshed.workloads.fraud.workload.Fraud"

    class Config(Settings):
        config_json: None = None  # its values are in the other keys by now
        gnn: Gnn
        xgb: Xgb

    @staticmethod
    def check(config: RunConfig) -> None:
        require_packages()
        if config.refit:
            raise UserError(
                "refit=true is for forecasters: the trees' rounds and the threshold need a "
                "validation split. To learn from later days, move data.split."
            )


def require_packages() -> None:
    require_extra("fraud", ("torch_geometric", "xgboost"), user="gnn_xgboost")
