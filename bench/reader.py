"""Times tbe's reader against pandas' C parser on Criteo text, and on ten times as much of it."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from figures import Figure, ratio_of
from recording import BUILD, run, run_tbe
from turns import Turns, take_turns

ROWS = 300_000


def criteo_rows(count: int) -> bytes:
    """As in the real data, a quarter of the counts and a tenth of the ids are missing."""
    draws = np.random.default_rng(1)
    columns = [draws.integers(2, size=count).astype(str)]
    for _ in range(13):
        counts = draws.lognormal(2, 2, count).astype(np.int64).astype(str)
        columns.append(np.where(draws.random(count) < 0.25, "", counts))
    for _ in range(26):
        ids = np.char.mod("%08x", draws.zipf(1.2, count) % 10**7 * 2654435761 % 2**32)
        columns.append(np.where(draws.random(count) < 0.1, "", ids))
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True)).encode()


def time_tbe(job: Path, peaks: list[float]) -> float:
    """Returns the seconds, including the counting pass, and adds the peak MiB to `peaks`."""
    result = run_tbe(["--stage", "reader", "--config", job])
    peaks.append(result["peak_bytes"] / 2**20)
    return float(result["counting_seconds"] + result["reading_seconds"])


def time_pandas(data: Path) -> float:
    start = time.perf_counter()
    pd.read_csv(data, sep="\t", header=None, engine="c")
    return time.perf_counter() - start


def reader(rounds: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), criteo_rows(ROWS)
        small, large, shards = (folder / each for each in ("1.toml", "10.toml", "shards/_job.toml"))
        (folder / "1.tsv").write_bytes(rows)
        (folder / "10.tsv").write_bytes(rows * 10)
        small.write_text(run(BUILD / "bin/tbe", "init", folder / "1.tsv"))
        large.write_text(small.read_text().replace("1.tsv", "10.tsv"))
        run(BUILD / "bin/tbe", "convert", "--config", large, "--out", shards.parent)
        shuffled = shards.with_name("_shuffled.toml")
        shuffled.write_text(shards.read_text().replace("shuffle = false", "shuffle = true"))

        jobs = {"text": small, "10x text": large, "shards": shards, "shuffled": shuffled}
        peaks = Turns({side: [] for side in jobs})
        sides = {side: partial(time_tbe, job, peaks.by_side[side]) for side, job in jobs.items()}
        turns = take_turns({"pandas": partial(time_pandas, folder / "1.tsv"), **sides}, rounds)
    yield ratio_of(turns, "pandas", "text", "seconds", at_least=3)
    yield ratio_of(turns, "10x text", "text", "seconds", at_most=12)
    yield ratio_of(peaks, "10x text", "text", "peak MiB", at_most=1.05)
    for side in ("shards", "shuffled"):
        yield ratio_of(turns, side, "10x text", "seconds")
