"""Times tbe's reader on Criteo rows: against pandas, on more data and ranks, and in training."""

import gzip
import io
import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from figures import Figure, ratio_of
from recording import BUILD, run, run_tbe
from turns import take_turns

ROWS = 300_000
DENSE, IDS = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
FORMS = ["text", "parquet", "gzip"]
TBE = BUILD / "bin/tbe"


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


def write_forms(folder: Path) -> None:
    """Writes each form once as NAME, and with ten times the rows as 10x-NAME."""
    rows = criteo_rows(ROWS)
    types = dict.fromkeys(DENSE, "Int64") | dict.fromkeys(IDS, str)
    table = pd.read_csv(io.BytesIO(rows), sep="\t", names=["label", *types], dtype=types)
    lines = rows.splitlines(keepends=True)
    parts = [gzip.compress(b"".join(lines[i::8]), 1) for i in range(8)]
    for prefix, times in [("", 1), ("10x-", 10)]:
        (folder / f"{prefix}text").write_bytes(rows * times)
        pd.concat([table] * times).to_parquet(folder / f"{prefix}parquet", row_group_size=50_000)
        (folder / f"{prefix}gzip").mkdir()
        for i, part in enumerate(parts * times):
            (folder / f"{prefix}gzip/{i}.gz").write_bytes(part)
    tables = "".join(f'[[tables]]\nname = "{name}"\nrows = 100_000\ndim = 16\n' for name in IDS)
    data = f'data = {{train = "10x-text", format = "criteo", dense = {json.dumps(DENSE)}}}\n'
    (folder / "job.toml").write_text(f"{data}train.batch_size = 4096\n{tables}")
    run(TBE, "convert", "--config", folder / "job.toml", "--out", folder / "10x-shards")


def job_flags(folder: Path, data: str, shuffles: bool = False) -> list[object]:
    settings = [f"data.train={folder / data}", f"train.shuffle={str(shuffles).lower()}"]
    return ["--config", folder / "job.toml", *(f"--set={each}" for each in settings)]


def read(folder: Path, data: str, figure: str, ranks: int = 1, shuffles: bool = False) -> float:
    result = run_tbe(["--stage", "reader", "--ranks", ranks, *job_flags(folder, data, shuffles)])
    result["seconds"] = result["counting_seconds"] + result["reading_seconds"]
    result["peak MiB"] = result["peak_bytes"] / 2**20
    return float(result[figure])


def step_ms(folder: Path, data: str, threads: int) -> float:
    out, settings = (
        folder / "run",
        [f"--set=runtime.threads={threads}", "--set=train.max_steps=200"],
    )
    run(TBE, "train", *job_flags(folder, data), *settings, "--out", out)
    summary = json.loads((out / "summary.json").read_text())
    shutil.rmtree(out)
    return float(1e3 * summary["seconds"] / summary["steps"])


def time_pandas(data: Path) -> float:
    start = time.perf_counter()
    pd.read_csv(data, sep="\t", header=None, engine="c")
    return time.perf_counter() - start


def reader(rounds: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        write_forms(folder := Path(name))
        on = partial(partial, read, folder)
        sides = {
            data: on(data, "seconds") for data in ("text", "10x-text", "10x-parquet", "10x-shards")
        }
        sides["shuffled text"] = on("10x-text", "seconds", shuffles=True)
        sides["shuffled shards"] = on("10x-shards", "seconds", shuffles=True)
        turns = take_turns({"pandas": partial(time_pandas, folder / "text"), **sides}, rounds)
        yield ratio_of(turns, "pandas", "text", "seconds")
        yield ratio_of(turns, "10x-text", "text", "seconds", at_most=12)
        for side in list(sides)[2:]:
            yield ratio_of(turns, side, "10x-text", "seconds")

        for form in FORMS:
            peaks = take_turns({data: on(data, "peak MiB") for data in (form, f"10x-{form}")}, 1)
            yield ratio_of(peaks, f"10x-{form}", form, "peak MiB", at_most=1.1)
            for shuffles in (False, True):
                by_ranks = {
                    f"on {n}": on(f"10x-{form}", "cpu_seconds", n, shuffles) for n in (1, 8)
                }
                case = form + (", shuffled" if shuffles else "")
                yield ratio_of(
                    take_turns(by_ranks, rounds),
                    "on 8",
                    "on 1",
                    case,
                    topic="CPU time",
                    at_most=1.5,
                )

        for threads in (1, 2):
            steps = {
                form: partial(step_ms, folder, f"10x-{form}", threads)
                for form in ("parquet", "shards")
            }
            yield ratio_of(
                take_turns(steps, rounds), "parquet", "shards", "step, ms", threads, at_most=1.2
            )
