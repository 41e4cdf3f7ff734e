"""Prints the AUC of key tables beside that of hashed tables of the same memory.

Without arguments it uses a generated stream whose ids drift. Job files take its place.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from recording import BUILD, WORKER, run

SEEDS = (1, 2, 3)
#: A hashed table gets this many rows for each key: the weights, state and stamp of a row of dim 16
#: take 76 bytes, and a key 30 more.
ROWS_FOR_KEY = 1.4
#: The limits, as shares of the distinct ids of each table.
SHARES = (1.0, 0.3, 0.1)

DRIFTING_JOB = """
tables = [{name = "user", rows = 1, dim = 16}, {name = "item", rows = 1, dim = 16}]
data = {train = "drift.csv", holdout = 0.02}
optimizer = {type = "rowwise_adagrad", learning_rate = 0.05}
model = {top = [64]}
dense_optimizer = {type = "adam", learning_rate = 0.003}
train = {batch_size = 256}
"""


def write_drifting_job(folder: Path, samples: int = 2_000_000) -> Path:
    """Each user and item has a bias of its own. New ones arrive steadily, and old ones fade."""
    draws = np.random.default_rng(0)
    logits, columns = np.zeros(samples), []
    for arrivals in (100_000, 20_000):
        ages = draws.exponential(arrivals // 20, samples).astype(int)
        ids = np.arange(samples) * arrivals // samples - ages
        ids -= ids.min()
        logits += draws.normal(size=ids.max() + 1)[ids]
        columns.append(ids)
    labels = draws.random(samples) < 1 / (1 + np.exp(-logits))
    table = np.column_stack([labels, *columns])
    np.savetxt(folder / "drift.csv", table, "%d", ",", header="label,user,item", comments="")
    (folder / "drift.toml").write_text(DRIFTING_JOB)
    return folder / "drift.toml"


def train(job: Path, settings: list[str]) -> tuple[float, dict[str, int]]:
    """Returns the mean AUC, and the rows of each table."""
    aucs = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as out:
            changes = [f"--set={each}" for each in (*settings, f"seed={seed}")]
            run(WORKER, "--config", job, "--out", out, *changes)
            aucs.append(json.loads(Path(out, "summary.json").read_text())["eval"]["auc"])
            saved = json.loads(run(BUILD / "bin/tbe", "inspect", out, "--json"))["checkpoints"][0]
    return statistics.mean(aucs), {table["name"]: table["rows"] for table in saved["tables"]}


def compare(job: Path) -> None:
    unlimited, distinct = train(job, ["tables.*.ids=key", "tables.*.rows=0"])
    print(f"{job.stem}: {sum(distinct.values())} distinct ids; without a limit, {unlimited:.4f}")
    for share in SHARES:
        # Small tables take no memory to speak of, and keep all their ids.
        limits = {name: max(int(share * ids), min(ids, 256)) for name, ids in distinct.items()}
        keys = ["tables.*.ids=key", *(f"tables.{t}.rows={n}" for t, n in limits.items())]
        sides = {
            "hashed": [f"tables.{t}.rows={int(ROWS_FOR_KEY * n)}" for t, n in limits.items()],
            "lru": keys,
            "lfu": [*keys, "tables.*.eviction=lfu"],
        }
        aucs = (f"{name} {train(job, settings)[0]:.4f}" for name, settings in sides.items())
        print(f"  room for {share:.0%}:", ", ".join(aucs), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for path in [Path(name) for name in sys.argv[1:]] or [write_drifting_job(Path(scratch))]:
            compare(path)
