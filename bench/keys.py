"""Key tables beside plain ones, and beside TorchRec's collision-free tables."""

import resource
import statistics
import time
from collections.abc import Iterator
from functools import partial
from shlex import split

import numpy as np
import torch
from numpy.typing import NDArray

import tbe_runtime as tbe
from figures import Figure, ratio_of
from mch_peer import ManagedCollisions
from one_rank import SHAPES, THREADS
from recording import record_tbe, run_tbe
from tbe_peer import Tbe
from turns import Replay, take_turns

#: The stream's table, and the new keys of each of its steps.
ROWS, DIM, BATCH = 10_000_000, 16, 50_000
MCH_SHAPE = split("--tables 8 --rows 1000000 --dim 16 --bag 1 --batch 4096 --zipf 1.05")


def mean_step_ms(*flags: object) -> float:
    """A median would leave out the steps in which an index grows."""
    return float(run_tbe(["--backend", "cpu", "--warmup", 3, *flags])["mean_step_ms"])


def keys(rounds: int) -> Iterator[Figure]:
    for shape, sizes in SHAPES.items():
        for threads in THREADS:
            plain = partial(mean_step_ms, *sizes, "--threads", threads, "--steps", 24)
            sides = {
                "plain": plain,
                "held": partial(plain, "--keys"),
                "a tenth new": partial(plain, "--keys", "--new-keys", 0.1),
            }
            turns = take_turns(sides, rounds)
            yield ratio_of(turns, "held", "plain", shape, threads, topic="keys", at_most=1.3)
            yield ratio_of(turns, "a tenth new", "plain", shape, threads, topic="keys", at_most=2)


def hundred_steps_ms(side: Replay) -> float:
    """The mean of so many has one of MCH's evictions in it."""
    return statistics.mean(side.step_ms(warmup=0, steps=1) for _ in range(100))


def mch(rounds: int) -> Iterator[Figure]:
    recording = record_tbe(
        [*MCH_SHAPE, "--backend", "cpu", "--warmup", 0, "--steps", 100 * (rounds + 1)]
    )
    for threads in THREADS:
        torch.set_num_threads(threads)
        theirs, ours = ManagedCollisions(recording), Tbe(recording, threads, table={"ids": "key"})
        sides = {"MCH": partial(hundred_steps_ms, theirs), "tbe": partial(hundred_steps_ms, ours)}
        take_turns(sides, 1)
        yield ratio_of(take_turns(sides, rounds), "MCH", "tbe", "8 tables", threads, at_least=8)


class Stream:
    """One table on one thread, all of whose ids are new."""

    def __init__(self, rows: int) -> None:
        table = {"name": "t", "ids": "key", "rows": rows, "dim": DIM}
        runtime = {"backend": "cpu", "threads": 1}
        self.tables = tbe.Embeddings({"tables": [table], "runtime": runtime})
        self.offsets = np.arange(BATCH + 1)
        self.gradient = np.ones((BATCH, DIM), np.float32)

    def steps_ms(self, first: int, count: int, factor: int = 1) -> NDArray[np.float64]:
        """Returns the time of each step. The keys are multiples of `factor`."""
        times = []
        for start in range(first, first + count, BATCH):
            ids = np.arange(start, start + BATCH) * factor
            began = time.perf_counter()
            self.tables.backward(self.tables.forward(ids, self.offsets)[1], self.gradient)
            times.append(1e3 * (time.perf_counter() - began))
        return np.array(times)


def resident_bytes() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def stream(rounds: int) -> Iterator[Figure]:
    table = Stream(ROWS)
    table.steps_ms(0, BATCH)
    before = resident_bytes()
    filling = table.steps_ms(BATCH, ROWS - BATCH)
    tenths = [
        (float(table.steps_ms(t * ROWS, ROWS).mean()), resident_bytes()) for t in range(1, 11)
    ]
    times, sizes = zip(*tenths, strict=True)
    measured = {"first ms": times[0], "last ms": times[-1], "slowest ms": max(times)}
    yield Figure("stream: last / first tenth", "time", [times[-1] / times[0]], measured=measured)
    measured = {"first MB": sizes[0] / 1e6, "last MB": sizes[-1] / 1e6}
    yield Figure("stream: last / first tenth", "memory", [sizes[-1] / sizes[0]], measured=measured)
    extra = (sizes[-1] - before) / ROWS - 4 * DIM
    yield Figure("bytes a key beside its row", "10 million keys", [extra], at_most=32)
    early, late = (
        float(filling[: len(filling) // 5].max()),
        float(filling[len(filling) // 2 :].max()),
    )
    measured = {"early ms": early, "late ms": late, "mean ms": float(filling.mean())}
    yield Figure("slowest step: late / early", "growing", [late / early], measured=measured)
    del table

    def mean_ms(factor: int) -> float:
        return float(Stream(0).steps_ms(0, 2_000_000, factor).mean())

    patterns = {"0, 1, 2": 1, "multiples of 2^16": 2**16, "high bits": 2**42}
    turns = take_turns({name: partial(mean_ms, each) for name, each in patterns.items()}, rounds)
    for name in list(patterns)[1:]:
        yield ratio_of(turns, name, "0, 1, 2", "new keys")
