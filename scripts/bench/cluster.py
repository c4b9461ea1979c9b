"""What a second node gains, what weighting gains, and what local SGD saves.

Run from the repository's root:
python -m scripts.bench.cluster FOLDER_OF_TEXT [scaling] [weighting] [sync] [diloco] [KEY=VALUE...]

The nodes are network namespaces of this machine with one core each, so it needs root and two idle
cores. `sync` measures bytes and loss, and does not mind a busy machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil

from tests.support.nodes import network
from tests.support.training import result

TIMED = ["batch_size=32", "max_steps=30", "trainer.limit_val_batches=1"]
SMALL = ["model.width=64", "model.layers=2", "data.context=64", "batch_size=32", "max_steps=600"]
DILOCO = ["launcher.outer_lr=0.7", "launcher.outer_momentum=0.9"]
EQUAL = [{"host": name, "weight": 1} for name in "ab"]
SLICE_SECONDS = 0.01


class Bench:
    def __init__(self, lan, folder, data, more):
        self.lan, self.folder = lan, folder
        self.words = ["model=lm", f"data.path={data}", "mlflow.enabled=false"]
        self.more = more

    def train(self, nodes, *words):
        run = Path(tempfile.mkdtemp(dir=self.folder))
        command = [sys.executable, "-m", "trainshed", "train", *self.words, *words, *self.more]
        command += [*self.lan.words(nodes), f"run_dir={run}"]
        done = subprocess.run(self.lan.home.command(*command), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return result(run)

    def throughput(self, label, nodes, slowed=None):
        with slowed_threefold(self.lan[slowed]) if slowed else nullcontext():
            cluster = self.train(nodes, *TIMED)["cluster"]
        rate, alone = cluster["train"]["samples_per_second"], cluster["distribute"]["nodes"]
        each = (
            f"{name}: {alone[name]['speed']:.1f} alone, {node['samples']} samples, "
            f"{node['utilisation']:.0%} busy"
            for name, node in cluster["train"]["nodes"].items()
        )
        print(f"{label}: {rate:.1f} samples/s ({'; '.join(each)})", flush=True)
        return rate

    def scaling(self):
        one, two = self.throughput("one node", ["a"]), self.throughput("two nodes", ["a", "b"])
        print(f"Two nodes reach {two / one:.2f} times one's throughput (target 1.6).\n")

    def weighting(self):
        even = self.throughput("b slowed, equal split", EQUAL, slowed="b")
        weighted = self.throughput("b slowed, by speed", ["a", "b"], slowed="b")
        print(f"Weighting gives {weighted / even:.2f} times the throughput (target 1.5).\n")

    def cost(self, label, *words):
        before = self.lan["b"].bytes_sent()
        outcome = self.train(EQUAL, *SMALL, *words)
        on_wire = self.lan["b"].bytes_sent() - before
        sent, loss = outcome["cluster"]["aggregate"]["bytes_sent"], outcome["metrics"]["val/loss"]
        samples = [node["samples"] for node in outcome["cluster"]["train"]["nodes"].values()]
        print(
            f"{label}, on {samples} samples: "
            f"validation loss {loss:.4f}, {sent / 1e6:,.1f} MB sent by both nodes; "
            f"b's interface counted {on_wire / 1e6:,.1f} MB",
            flush=True,
        )
        return sent, loss

    def sync(self):
        ddp, local = self.cost("ddp"), self.cost("local_sgd", "launcher.sync=local_sgd")
        print(
            f"Local SGD sends {ddp[0] / local[0]:.1f} times fewer bytes (target 20), and its loss "
            f"differs by {local[1] / ddp[1] - 1:+.1%} (target 3%).\n"
        )

    def diloco(self):
        self.cost("local_sgd with DiLoCo's outer step", "launcher.sync=local_sgd", *DILOCO)


@contextmanager
def slowed_threefold(machine):
    """Its worker is stopped for two slices of time in three, from when it has joined the others."""
    done = threading.Event()

    def throttle():
        while not done.wait(0.1):
            with suppress(psutil.Error, OSError):
                for worker in machine.processes("trainshed.worker"):
                    has_joined = any("gloo" in name for name in threads_of(worker))
                    while has_joined and not done.is_set():
                        worker.suspend()
                        time.sleep(2 * SLICE_SECONDS)
                        worker.resume()
                        time.sleep(SLICE_SECONDS)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def threads_of(process):
    return [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/comm")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("words", nargs="*", help="scaling, weighting, sync, diloco; KEY=VALUE")
    flags = parser.parse_args()
    more = [word for word in flags.words if "=" in word]
    parts = [word for word in flags.words if "=" not in word] or ["scaling", "weighting", "sync"]
    with tempfile.TemporaryDirectory() as folder, network("ab", [folder]) as lan:
        os.environ["TRAINSHED_OUTPUTS"] = folder
        for name, core in zip("ab", sorted(os.sched_getaffinity(0)), strict=False):
            lan[name].boot(core)
        bench = Bench(lan, folder, flags.data.absolute(), more)
        for part in parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
