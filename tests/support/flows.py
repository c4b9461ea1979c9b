"""Real flows in a process of their own: `python -m tests.support.flows NAME ARGUMENT...`."""

import sys
from pathlib import Path

from trainshed.launchers.local import Local
from trainshed.prefect import run_training, write_training_config

# isort: split
from prefect import flow

ROOT = Path(__file__).parents[2]


class Waiting(Local):
    """A launcher whose worker only waits to be stopped."""

    def plan(self, config, run):
        script = "trap 'echo asked to stop; exit' TERM; echo waiting; while sleep 0.1; do :; done"
        return super().plan(config, run).model_copy(update={"command": ["sh", "-c", script]})


def toy_config(*words):
    toy = {"model": "toy", "python_path": [str(ROOT)], "epochs": 3, "launcher": "local"}
    words = ("mlflow.enabled=false", *words)
    return write_training_config(toy, *words, config_dir=Path(__file__).parent / "conf")


@flow
def retried(words: list[str]):
    run = run_training.with_options(retries=1)(toy_config(*words))
    print(f"{run.state} in {run.dir} after {run.result['training']['steps']} steps")


@flow
def called(words: list[str]):
    run_training(toy_config(*words))


@flow
def submitted(words: list[str]):
    run_training.with_options(retries=2).submit(toy_config(*words)).result()


@flow(retries=1)
def hurried(words: list[str]):
    run_training.with_options(timeout_seconds=5)(toy_config(*words))


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2:])
