"""The comparisons on one rank."""

import gc
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from shlex import split

import torch

from bare import Bare
from fbgemm_peer import Fbgemm
from figures import Figure, ratio_of
from peer import Peer
from recording import Recording, Words, record_tbe, run_tbe
from tbe_peer import Tbe
from torch_peer import EmbeddingBag
from turns import Turns, take_turns

THREADS = (1, 2)
SHAPES = {name: ["--shape", name] for name in ("uniform", "skewed", "kaggle", "mlperf")}
# FBGEMM takes only dims that are multiples of 4.
OTHER_SHAPES = {
    "odd dims": split("--tables 16 --dim 100 --bag 7 --batch 1000 --zipf 0.9"),
    "mixed dims": split("--tables 20 --dim 4 20 64 132 260 --bag 5 --batch 1024 --zipf 1.1"),
    "one huge table": split("--tables 1 --rows 12000000 --dim 64 --bag 10 --batch 16384 --zipf 1"),
    "long bags": split("--tables 4 --rows 500000 --dim 64 --bag 400 --batch 128 --zipf 0.8"),
}
SMALL_BATCHES = {f"{name}, batch 32": [*SHAPES[name], "--batch", "32"] for name in SHAPES}
#: The most that our step with row-wise Adagrad is to take, relative to the bare loops.
OVER_BARE = {"uniform": 1.15, "skewed": 1.25, "kaggle": 1.5, "mlperf": 1.25}
#: Each has its flags, the target ratio for every shape, and the target for the geometric mean.
OPTIMIZERS = {
    "row-wise Adagrad": (["--optimizer", "rowwise_adagrad"], 1.3, 1.8),
    "SGD": (["--optimizer", "sgd"], 1.5, 2.5),
    "Adagrad": (["--optimizer", "adagrad"], 2.5, 4.0),
    "fp16": (["--optimizer", "rowwise_adagrad", "--precision", "fp16"], 2.0, 4.0),
}


def worker_ms(*flags: object) -> float:
    return float(run_tbe(["--backend", "cpu", "--warmup", 3, "--steps", 12, *flags])["step_ms"])


def beside(
    kind: Callable[[Recording], Peer], flags: Words, rounds: int, with_worker: bool = False
) -> Iterator[tuple[int, Turns]]:
    """Yields the turns at each thread count, after a check that both sides update alike."""
    recording = record_tbe([*flags, "--backend", "cpu", "--warmup", 0, "--steps", 10 * rounds])
    peer = kind(recording)
    for threads in THREADS:
        torch.set_num_threads(threads)
        ours = Tbe(recording, threads)
        if threads == THREADS[0]:
            peer.check_against(ours.change(3), 3)
        bare = Bare(recording, ours.module.tables, threads)
        sides: dict[str, Callable[[], float]]
        sides = {"peer": peer.step_ms, "tbe": ours.step_ms, "bare": bare.step_ms}
        if with_worker:
            sides["C++"] = partial(worker_ms, *flags, "--threads", threads)
        yield threads, take_turns(sides, rounds)
        del ours, bare, sides
        gc.collect()


def fbgemm(rounds: int) -> Iterator[Figure]:
    for topic, (flags, least, least_mean) in OPTIMIZERS.items():
        ratios: dict[int, list[float]] = {threads: [] for threads in THREADS}
        first = topic == next(iter(OPTIMIZERS))
        for shape, sizes in SHAPES.items():
            for threads, turns in beside(Fbgemm, [*sizes, *flags], rounds, first):
                figure = partial(ratio_of, turns, case=shape, threads=threads, topic=topic)
                yield (main := figure("peer", "tbe", at_least=least))
                ratios[threads].append(main.ratio)
                yield figure("tbe", "bare", at_most=OVER_BARE[shape] if first else None)
                if first:
                    yield figure("peer", "C++", at_least=least)
        for threads, each in ratios.items():
            mean = [statistics.geometric_mean(each)]
            yield Figure(f"{topic}: peer / tbe", "geometric mean", mean, least_mean, None, threads)


def others(rounds: int) -> Iterator[Figure]:
    for topic, (flags, least, _) in OPTIMIZERS.items():
        for shape, sizes in OTHER_SHAPES.items():
            for threads, turns in beside(Fbgemm, [*sizes, *flags], rounds):
                yield ratio_of(turns, "peer", "tbe", shape, threads, topic=topic, at_least=least)
                if topic == next(iter(OPTIMIZERS)):
                    yield ratio_of(turns, "tbe", "bare", shape, threads, topic=topic)


def small(rounds: int) -> Iterator[Figure]:
    for shape, sizes in SMALL_BATCHES.items():
        for threads, turns in beside(Fbgemm, sizes, rounds):
            yield ratio_of(
                turns, "peer", "tbe", shape, threads, topic="row-wise Adagrad", at_least=1
            )


def adam(rounds: int) -> Iterator[Figure]:
    for shape, sizes in SHAPES.items():
        # Both sides together would take 22 GB.
        smaller = ["--rows", 100_000] if shape == "mlperf" else []
        flags = [*sizes, *smaller, "--optimizer", "adam"]
        for threads, turns in beside(EmbeddingBag, flags, rounds):
            case = shape + "*" * bool(smaller)
            yield ratio_of(turns, "peer", "tbe", case, threads, topic="Adam", at_least=5)


def decay(rounds: int) -> Iterator[Figure]:
    for shape, sizes in (SHAPES | {"one huge table": OTHER_SHAPES["one huge table"]}).items():
        for threads in THREADS:
            flags = [*sizes, "--threads", threads, "--weight-decay", 0.01, "--weight-decay-mode"]
            sides = {
                mode: partial(worker_ms, *flags, mode) for mode in ("decouple_global", "decouple")
            }
            turns = take_turns(sides, rounds)
            yield ratio_of(turns, "decouple_global", "decouple", shape, threads, at_most=1.1)


def hot(rounds: int) -> Iterator[Figure]:
    for case, flags in {"dim 128": [], "dim 48, bags of 5": ["--dim", 48, "--bag", 5]}.items():
        one_table = split("--tables 1 --rows 1000000 --batch 16384 --zipf 3")
        sides = {
            f"{n} threads": partial(worker_ms, *one_table, *flags, "--threads", n) for n in THREADS
        }
        yield ratio_of(
            take_turns(sides, rounds), "1 threads", "2 threads", case, topic="hot row", at_least=1.7
        )


def growth(rounds: int) -> Iterator[Figure]:
    for shape, batch in (("uniform", 512), ("kaggle", 4096)):
        flags = [*SHAPES[shape], "--threads", 1, "--batch"]
        sides = {f"{times}x ids": partial(worker_ms, *flags, times * batch) for times in (10, 1)}
        yield ratio_of(take_turns(sides, rounds), "10x ids", "1x ids", shape, at_most=12)
    for shape, sizes in SHAPES.items():
        result = run_tbe([*sizes, "--backend", "cpu", "--warmup", 1, "--steps", 1])
        rows = zip(result["rows"], result["dims"], strict=True)
        stored = sum(4 * each * (dim + 1) for each, dim in rows)
        resident = result["anonymous_bytes"]
        measured = {"resident MB": resident / 1e6, "stored MB": stored / 1e6}
        yield Figure("resident / stored", shape, [resident / stored], None, 1.05, 2, measured)
