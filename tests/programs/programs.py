"""Starts the built programs the way users do."""

import json
import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TBE_BUILD", ROOT / "build"))
WORKER = BUILD / "bin/tbe-worker"
TBE = BUILD / "bin/tbe"
SANITIZED = "TBE_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
#: Several blocks, and several roots, in a small and short job.
SHAMPOO = [
    "dense_optimizer.type=shampoo",
    "dense_optimizer.max_preconditioner_dim=24",
    "dense_optimizer.precondition_frequency=4",
    "dense_optimizer.preconditioner_eps=1e-6",
]


def on_ranks(ranks):
    return [*MPIRUN, "--bind-to", "none", "-n", ranks] if ranks > 1 else []


def with_odd_rank(ranks, usual, odd):
    """The last rank runs another command. Open MPI 5.0.7 crashes on its own syntax for that."""
    usual, odd = (shlex.join(map(str, command)) for command in (usual, odd))
    script = f'[ "$OMPI_COMM_WORLD_RANK" = {ranks - 1} ] && exec {odd}; exec {usual}'
    return [*on_ranks(ranks), "sh", "-c", script]


def run(*command, status=0, seconds=300):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=seconds)
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def training(job, out, *settings):
    return [WORKER, "--config", job, "--out", out, *(f"--set={each}" for each in settings)]


def train(job, out, *settings, ranks=1, status=0):
    return run(*on_ranks(ranks), *training(job, out, *settings), status=status)


def summary(out):
    return json.loads((out / "summary.json").read_text())


def eval_figures(out):
    """Those of the evaluation that rounding can move only a little."""
    return {key: summary(out)["eval"][key] for key in ("auc", "logloss", "calibration", "samples")}


def history(out):
    return [json.loads(line) for line in (out / "history.jsonl").read_text().splitlines()]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def errors(stderr):
    return [line for line in stderr.splitlines() if line.startswith("error: ")]
