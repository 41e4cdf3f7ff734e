"""Checks that two builds train to the same bits, as a change that only moves code must leave them.

Each case is a short seeded job, on the CPU and on the emulated GPU. Together the cases have every
optimizer on every plan, and every precision with every placement. More cases make the
library's calls from Python, so run this with the interpreter of .venv.
"""

import argparse
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DEMO_JOB = Path(__file__).resolve().parents[2] / "examples/demo/job.toml"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n"]
WORKERS = {"cpu": "bin/tbe-worker", "cuda": "tests/tbe-worker-emulated"}
OPTIMIZERS = ["sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam"]
OWN_DECAY = ["lamb", "partial_rowwise_lamb", "lars_sgd"]
#: Ranks, and the sharding of all tables.
PLANS = [(1, "auto"), (2, "table"), (3, "row")]
STORAGE = itertools.product(["resident", "offloaded", "cached"], ["fp32", "fp16", "bf16", "int8"])
SHORT = ["tables.*.rows=2000", "train.batch_size=120", "train.max_steps=8", "data.holdout=0.05"]
EXTRAS = [
    "train.micro_batches=3",
    "train.pipeline=false",
    "dense_optimizer.type=shampoo",
    "runtime.exchange_precision=bf16",
    "runtime.deduplicate_ids=true",
]


def cases() -> list[tuple[int, list[str]]]:
    """The ranks and the settings of each."""
    found = []
    pairs = itertools.product(OPTIMIZERS + OWN_DECAY, PLANS)
    for (optimizer, (ranks, sharding)), (placement, precision), extra in zip(
        pairs, itertools.cycle(STORAGE), itertools.cycle(EXTRAS)
    ):
        settings = [
            f"optimizer.type={optimizer}",
            f"tables.*.sharding={sharding}",
            f"tables.*.precision={precision}",
            f"tables.*.placement={placement}",
            extra,
        ]
        if optimizer in OWN_DECAY:
            settings.append("optimizer.weight_decay_mode=decouple")
        found.append((ranks, settings))
    return found


def call(*command: object) -> str:
    variables = os.environ | {"TBE_EMULATED_GPUS": "3"}
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, timeout=600, env=variables)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def digest_of(build: Path, job: Path, backend: str, ranks: int, settings: list[str]) -> str:
    """Of the trained tables, the losses and the evaluation."""
    with tempfile.TemporaryDirectory() as name:
        out, weights = Path(name) / "run", Path(name) / "weights.safetensors"
        flags = [f"--set={each}" for each in [*SHORT, f"runtime.backend={backend}", *settings]]
        call(*MPIRUN, ranks, build / WORKERS[backend], "--config", job, "--out", out, *flags)
        call(build / "bin/tbe", "export", out, weights)
        lines = map(json.loads, (out / "history.jsonl").read_text().splitlines())
        figures = json.dumps([(line["loss"], line.get("eval")) for line in lines])
        return hashlib.sha256(weights.read_bytes() + figures.encode()).hexdigest()[:12]


def library_digest_of(build: Path, ranks: int) -> str:
    program = [sys.executable, Path(__file__).with_name("same_bits_library.py")]
    lines = call(*MPIRUN, ranks, "-x", f"PYTHONPATH={build.resolve()}/python", *program).split()
    return hashlib.sha256(str(sorted(lines)).encode()).hexdigest()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs=2, type=Path, metavar="BUILD", help="as `make test` leaves")
    builds = parser.parse_args().builds
    differences = 0
    with tempfile.TemporaryDirectory() as name:
        job = Path(shutil.copy(DEMO_JOB, name))
        call(builds[0] / "examples/demo-clicks", job.with_name("clicks.csv"), 2000)
        for backend, (ranks, settings) in itertools.product(WORKERS, cases()):
            old, new = (digest_of(build, job, backend, ranks, settings) for build in builds)
            differences += old != new
            verdict = "same" if old == new else "DIFFERENT"
            print(verdict, old, new, backend, f"-n {ranks}", *settings, flush=True)
    for ranks in (1, 2, 3):
        old, new = (library_digest_of(build, ranks) for build in builds)
        differences += old != new
        print("same" if old == new else "DIFFERENT", old, new, f"library -n {ranks}")
    if differences:
        sys.exit(f"{differences} cases differ")


if __name__ == "__main__":
    main()
