"""Models that fit nothing and have no baselines. One of them has no objective either."""

from tests.support.toy_task import ToyNetwork
from trainshed.contract.result import Result


class Ranked:
    Config = ToyNetwork.Config
    workload = f"{__name__}.Scoring"


class Unranked(Ranked):
    pass


class Scoring:
    def __init__(self, model, config, prepared, job):
        self.width, self.is_ranked = config.width, model is Ranked

    def stages(self):
        return []

    def evaluate(self):
        objective = 1 / self.width if self.is_ranked else None
        return Result(objective, {"test/width": self.width})


RANKED, UNRANKED = (f"model._target_={__name__}.{name}" for name in ("Ranked", "Unranked"))
