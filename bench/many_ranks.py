"""The comparisons under mpirun and between two hosts, and those with TorchRec."""

import json
import pickle
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from figures import Figure, ratio_of
from machine import copy_bandwidth, flops
from one_rank import SHAPES, THREADS
from recording import MPIRUN, WORKER, Result, Words, record_tbe, run, run_tbe
from turns import Turns, take_turns
from two_hosts import FIRST, SECOND, Hosts, two_hosts

TWO_RANKS = [*MPIRUN, "-n", 2]
MODELS = {
    "small MLPs": ["--bottom", 64, "--top", 64],
    "the paper's MLPs": ["--bottom", 512, 256, 64, "--top", 512, 256],
}
REPEATS: dict[str, Words] = {
    "kaggle": [],
    "large tables": ["--rows", 1_000_000],
    "dim 128": ["--rows", 100_000, "--dim", 128],
    "uniform ids": ["--rows", 1_000_000, "--zipf", 0],
}
CABLES = {"1 Gb/s": 125_000_000, "5 Gb/s": 625_000_000}


def on(worker: Words, *flags: object, threads: int = 1) -> Result:
    return run_tbe(
        ["--backend", "cpu", "--threads", threads, "--warmup", 3, "--steps", 9, *flags], worker
    )


def step_ms(worker: Words, *flags: object, threads: int = 1) -> float:
    return float(on(worker, *flags, threads=threads)["step_ms"])


def with_torchrec(launcher: Words, what: str, rounds: int, threads: int, flags: Words) -> Turns:
    """The first two flags name the shape."""
    recording = record_tbe([*flags[:2], "--backend", "cpu", "--warmup", 0, "--steps", 10 * rounds])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "recording").write_bytes(pickle.dumps(recording))
        program = [sys.executable, Path(__file__).with_name("torchrec_peer.py")]
        run(*launcher, *program, what, rounds, folder, threads, *flags)
        return Turns(json.loads(Path(folder, "turns").read_text()))


def ranks(rounds: int) -> Iterator[Figure]:
    for shape, sizes in SHAPES.items():
        turns = with_torchrec(TWO_RANKS, "tables", rounds, 1, sizes)
        yield ratio_of(turns, "process group", "MPI", shape, at_most=1.15)
        yield ratio_of(turns, "torchrec", "MPI", shape, at_least=2.5)
        yield ratio_of(turns, "torchrec", "process group", shape, at_least=2.5)
        yield ratio_of(turns, "torchrec", "sharders", shape, at_least=2)
    sides = {
        "2 threads": partial(step_ms, [WORKER], *SHAPES["uniform"], threads=2),
        "2 ranks": partial(step_ms, [*TWO_RANKS, WORKER], *SHAPES["uniform"]),
    }
    yield ratio_of(take_turns(sides, rounds), "2 threads", "2 ranks", "uniform", at_least=0.8)


def model(rounds: int) -> Iterator[Figure]:
    crossed = {f"DCNv2, {name}": ["--model", "dcnv2", *layers] for name, layers in MODELS.items()}
    for name, layers in (MODELS | crossed).items():
        for threads in THREADS:
            flags = [*SHAPES["kaggle"], *layers, "--backend", "cpu"]
            turns = with_torchrec([], "model", rounds, threads, flags)
            yield ratio_of(turns, "torchrec", "tbe", name, threads, topic="model", at_least=1.5)


def across_a_cable() -> Iterator[tuple[str, Hosts, Words]]:
    """Yields the hosts at each rate of their cable, with its name and the planner's flags."""
    with tempfile.TemporaryDirectory() as folder, two_hosts(Path(folder)) as hosts:
        if hosts is None:
            print("skipped two hosts: they need iproute2 and the right to make network namespaces")
            return
        for name, rate in CABLES.items():
            hosts.limit(rate)
            yield name, hosts, ["--network-bandwidth", rate]


def worker_on(hosts: Hosts, ranks_each: int) -> Words:
    slots = f"{FIRST}:{ranks_each},{SECOND}:{ranks_each}"
    return [*hosts.inside, *MPIRUN, "--host", slots, *hosts.flags, WORKER]


def clusters() -> Iterator[tuple[str, Words, Words]]:
    """Yields each cluster's name, its worker's command, and the planner's flags for its network."""
    yield "one host", [*TWO_RANKS, WORKER], []
    for name, hosts, link in across_a_cable():
        yield name, worker_on(hosts, 1), link


def compare_kinds(
    measure: Callable[[str], Result], kinds: list[str], rounds: int, case: str, cluster: str
) -> Iterator[Figure]:
    """Compares the first kind with each of the others, and with the bytes predicted for it."""
    results = [{kind: measure(kind) for kind in kinds} for _ in range(rounds)]
    first, *others = kinds
    for key in sorted(results[0][first].keys() & {"sent_bytes", "cable_bytes", "step_ms"}):
        turns = Turns({kind: [each[kind][key] for each in results] for kind in kinds})
        for other in others:
            yield ratio_of(turns, first, other, case, topic=f"{cluster}, {key}")
    yield error_of("sent_bytes", f"{case} by {first}", cluster, [each[first] for each in results])


def with_sharding(worker: Words, flags: Words, kind: str) -> Result:
    return on(worker, *flags, "--sharding", kind)


def with_cable_bytes(hosts: Hosts, flags: Words, kind: str) -> Result:
    before = hosts.carried()
    result = with_sharding(worker_on(hosts, 2), flags, kind)
    steps = result["warmup"] + result["steps"]
    return result | {"cable_bytes": (hosts.carried() - before) / steps}


def sharding(rounds: int) -> Iterator[Figure]:
    for cluster, worker, link in clusters():
        measure = partial(with_sharding, worker, [*SHAPES["kaggle"], *link])
        yield from compare_kinds(measure, ["auto", "table"], rounds, "kaggle", cluster)
    for cable, hosts, link in across_a_cable():
        measure = partial(with_cable_bytes, hosts, [*SHAPES["mlperf"], *link])
        kinds = ["host", "row", "table"]
        yield from compare_kinds(measure, kinds, rounds, "mlperf", f"2 x 2, {cable}")


def exchange(rounds: int) -> Iterator[Figure]:
    for cluster, worker, _ in clusters():
        for name, layers in MODELS.items():
            # The effects are small, so it takes many turns, and small tables to start them quickly.
            shape = [*SHAPES["kaggle"], "--rows", 20_000]
            measure = partial(step_ms, worker, "--stage", "model", *shape, *layers)
            sides = {
                "in turn": partial(measure, "--no-pipeline"),
                "pipelined": measure,
                "and bf16": partial(measure, "--exchange-precision", "bf16"),
            }
            turns = take_turns(sides, 2 * rounds + 1)
            yield ratio_of(turns, "in turn", "pipelined", name, topic=cluster)
            yield ratio_of(turns, "pipelined", "and bf16", name, topic=cluster)


def deduplication(rounds: int) -> Iterator[Figure]:
    for cluster, worker, _ in clusters():
        for name, flags in REPEATS.items():
            measure = partial(step_ms, worker, *SHAPES["kaggle"], *flags, "--sharding", "row")
            sides = {"every id": measure, "deduplicated": partial(measure, "--deduplicate-ids")}
            yield ratio_of(
                take_turns(sides, rounds), "every id", "deduplicated", name, topic=cluster
            )


def error_of(key: str, case: str, cluster: str, results: list[Result]) -> Figure:
    factor = {"step_ms": 1.5, "sent_bytes": 1.05}[key]
    predicted, measured = results[0][f"predicted_{key}"], [each[key] for each in results]
    ratios = [predicted / each for each in measured]
    pair = {"predicted": predicted, "measured": statistics.median(measured)}
    return Figure(f"{cluster}: predicted {key}", case, ratios, 1 / factor, factor, 1, pair)


def prediction(rounds: int) -> Iterator[Figure]:
    speeds = ["--memory-bandwidth", copy_bandwidth(ranks=2), "--flops", flops(ranks=2)]
    cases: dict[str, Words] = {
        f"{shape} by {kind}": [*sizes, "--sharding", kind]
        for shape, sizes in SHAPES.items()
        for kind in ("table", "row", "column", "auto")
    }
    cases["small kaggle replicated"] = [*SHAPES["kaggle"], "--rows", 2000, "--sharding=replicated"]
    cases["kaggle deduplicated"] = [*cases["kaggle by row"], "--deduplicate-ids"]
    cases["kaggle DLRM"] = ["--stage", "model", *SHAPES["kaggle"]]
    for cluster, worker, link in clusters():
        for case, flags in cases.items():
            results = [on(worker, *flags, *speeds, *link) for _ in range(rounds)]
            yield from (error_of(key, case, cluster, results) for key in ("step_ms", "sent_bytes"))
