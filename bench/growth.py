"""Work that must grow no faster than its input: saves that are kept, and tables that cannot fit."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from subprocess import run

import tbe_runtime as tbe
from figures import Figure, ratio_of
from recording import BUILD
from turns import take_turns


def time_saves(count: int) -> float:
    tables = tbe.Embeddings({"tables": [{"name": "t", "rows": 100, "dim": 4}]})
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        for _ in range(count):
            tables.save(folder, keep=2000)
        return time.perf_counter() - start


def time_refusal(tables: int) -> float:
    """The budget grows with the tables, and is too small for them in float32."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.toml"
        lines = (
            f'[[tables]]\nname = "t{t}"\nrows = {10**6 + t}\ndim = 128\n' for t in range(tables)
        )
        job.write_text("".join(lines))
        budget = f"--set=runtime.memory_budget={3 * tables}MB"
        command = [str(BUILD / "bin/tbe"), "plan", "--config", str(job), "-n", "128", budget]
        start = time.perf_counter()
        done = run([*command, "--set=model.top=[]"], capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if "It would fit with" not in done.stderr:
        raise RuntimeError(f"the plan was not refused with advice: {done.stderr}")
    return seconds


def limits(rounds: int) -> Iterator[Figure]:
    for case, timed, size in [("saves", time_saves, 200), ("tables", time_refusal, 260)]:
        few, many = f"{size} {case}", f"{10 * size} {case}"
        turns = take_turns({few: partial(timed, size), many: partial(timed, 10 * size)}, rounds)
        yield ratio_of(turns, many, few, "seconds", at_most=12)
