"""Times thousands of saves that are all kept, and the refusal of thousands of tables."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import run

import tbe_runtime as tbe
from figures import Figure
from recording import BUILD

SAVES = 2000
TABLES = 2600


def all_saves_over_first_tenth(folder: Path) -> float:
    tables = tbe.Embeddings({"tables": [{"name": "t", "rows": 100, "dim": 4}]})
    start, times = time.perf_counter(), []
    for _ in range(SAVES):
        tables.save(folder, keep=SAVES)
        times.append(time.perf_counter() - start)
    return times[-1] / times[SAVES // 10 - 1]


def time_refusal() -> float:
    """The budget is too small for the tables in float32."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder) / "job.toml"
        lines = (
            f'[[tables]]\nname = "t{t}"\nrows = {10**6 + t}\ndim = 128\n' for t in range(TABLES)
        )
        job.write_text("".join(lines))
        budget = "--set=runtime.memory_budget=7800MB"
        command = [str(BUILD / "bin/tbe"), "plan", "--config", str(job), "-n", "128", budget]
        start = time.perf_counter()
        done = run([*command, "--set=model.top=[]"], capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if "It would fit with" not in done.stderr:
        raise RuntimeError(f"the plan was not refused with advice: {done.stderr}")
    return seconds


def limits(rounds: int) -> Iterator[Figure]:
    # Without a journal, ext4 steps over each recently deleted inode whenever it makes a file, so
    # deleting one turn's checkpoints would slow the next turn.
    with tempfile.TemporaryDirectory() as folder:
        ratios = [all_saves_over_first_tenth(Path(folder) / str(turn)) for turn in range(rounds)]
    yield Figure(f"{SAVES} saves / the first tenth", f"keep={SAVES}", ratios, at_most=12)
    seconds = [time_refusal() for _ in range(rounds)]
    yield Figure("seconds to refuse a plan", f"{TABLES} tables", seconds, at_most=2)
