"""ncps' CfC."""

from ncps.torch import CfC

from speed.peer import Trial
from speed.peers.loop import fit
from speed.sizes import BACKBONE, FEATURES, WIDTH
from speed.stopwatch import Stopwatch


def train(trial: Trial, watch: Stopwatch) -> None:
    """In whole batches: its time goes into Python's loop over the steps."""
    network = CfC(len(FEATURES), WIDTH, return_sequences=False, backbone_units=BACKBONE)
    fit(network, lambda windows: network(windows)[0], trial, watch, trial.batch)
