"""One episode of the agents' environment, for libraries that speak Gymnasium."""

from typing import Any, Self

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray

from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.market.backtest.ledger import FLAT, POSITIONS
from trainshed.market.panel import Panel
from trainshed.market.source import BarsSource
from trainshed.runs.paths import cache_folder
from trainshed.tables.splits import SPLITS
from trainshed.workloads.trading.environment import Environment, Observer, require_prices

Observation = NDArray[np.float32]
_BOUND = float(np.finfo(np.float32).max)


class TradingEnv(gymnasium.Env[Observation, np.int64]):
    """Actions 0, 1 and 2 are short, flat and long. The reward is the backtest's net return.

    `reset(options={"start": 0})` starts at that step of `tape` instead of a random one.
    """

    def __init__(self, panel: Panel, split: str = "train", episode_length: int = 256) -> None:
        if split not in SPLITS:
            raise UserError(f"The split must be one of {', '.join(SPLITS)}, not {split}.")
        require_prices(panel)
        self._observer = observer = Observer(panel, torch.device("cpu"))
        self._inner = Environment(panel, split, observer, episodes=1, length=episode_length)
        self._generator = torch.Generator()
        self.tape = self._inner.tape
        self.action_space = gymnasium.spaces.Discrete(len(POSITIONS))
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, (observer.size,))

    @classmethod
    def from_bars(cls, data: dict[str, Any] | None = None, **options: Any) -> Self:
        """`data` holds `data.*` keys, such as {"path": "bars.csv", "costs": 2}."""
        source = BarsSource(validate(BarsSource.Config, data or {}, "data"))
        return cls(source.prepare(cache_folder()), **options)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        start = (options or {}).get("start")
        if start is not None and not 0 <= start < len(self.tape):
            raise UserError(f"The start must be a step from 0 to {len(self.tape) - 1}.")
        self._generator.manual_seed(int(self.np_random.integers(2**63)))
        self._inner.reset(self._generator, start)
        return self._inner.observe()[0].numpy(), {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if action not in range(len(POSITIONS)):
            raise UserError(f"An action is 0 (short), 1 (flat) or 2 (long), not {action}.")
        done = self._inner.step(torch.tensor([int(action)]), self._generator)
        # The state that this step led to, even if a new episode has taken its place.
        observation = self._observer(done.row + 1, done.kept)[0].numpy()
        info = {"position": int(done.kept) - FLAT}
        return observation, done.reward.item(), False, bool(done.truncated), info
