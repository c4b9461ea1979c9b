"""Time and memory of `trainshed preprocess data=corpus` on generated text of growing size.

python scripts/bench/corpus.py [--megabytes 50 1000] [--formats txt jsonl parquet]

`txt` is one file that holds one document; the others hold documents of about 4 kB.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from predict import measure

DOCUMENTS_A_MB = 256


def documents(count: int) -> Iterator[str]:
    """Made-up words with Zipf's frequencies, so that new ones never stop coming."""
    import numpy as np

    rng = np.random.default_rng(0)
    letters = rng.choice(list("eeettaaooiinnsshhrdlcumwfgypbvk"), (500_000, 9)).tolist()
    lengths = np.log2(np.arange(500_000) + 8).astype(int) // 2 + 1
    words = np.array(["".join(row[:n]) for row, n in zip(letters, lengths, strict=True)], object)
    for _ in range(count):
        text = " ".join(words[rng.zipf(1.2, 1200) % len(words)])
        yield f"{text[:4094]}.\n".ljust(4096)


def write_corpus(path: Path, megabytes: int) -> None:
    texts = documents(megabytes * DOCUMENTS_A_MB)
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        with pq.ParquetWriter(path, pa.schema({"text": pa.string()})) as writer:
            while group := list(islice(texts, 256 * DOCUMENTS_A_MB)):  # row groups of 256 MB
                writer.write_table(pa.table({"text": group}))
        return
    with path.open("w") as file:
        file.writelines(texts if path.suffix == ".txt" else map(record, texts))


def record(text: str) -> str:
    return json.dumps({"text": text}) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[50, 1000])
    parser.add_argument("--formats", nargs="+", default=["txt", "jsonl", "parquet"])
    options = parser.parse_args()
    print(f"{'format':<8} {'MB':>6} {'CPU s':>7} {'peak MB':>8} {'again, CPU s':>13}")
    for suffix, megabytes in ((s, m) for s in options.formats for m in options.megabytes):
        with tempfile.TemporaryDirectory() as name:
            path, os.environ["TRAINSHED_OUTPUTS"] = Path(name, f"corpus.{suffix}"), name
            # In another process, since a child's peak of memory starts at its parent's.
            spawn = multiprocessing.get_context("spawn")
            (writer := spawn.Process(target=write_corpus, args=(path, megabytes))).start()
            writer.join()
            words = ("preprocess", "data=corpus", f"data.path={path}", "mlflow.enabled=false")
            (seconds, peak), (again, _) = measure(*words), measure(*words)
            print(
                f"{suffix:<8} {megabytes:>6} {seconds:>7.1f} {peak:>8.0f} {again:>13.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
