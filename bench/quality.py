"""Prints the AUC, log loss and time of `tbe init`'s job, logistic regression and LightGBM.

Without arguments it generates six logs. Otherwise each argument is a file with a column `label`,
or Criteo rows, whose last fifth is the test data; or it is TRAIN,TEST.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import tomllib
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from generated import KINDS
from recording import BUILD, run

CRITEO = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
Scores = NDArray[np.float64]


@dataclass
class Task:
    """The baselines get the columns that `tbe init` found, and tune on rows as its job does."""

    rows: pd.DataFrame
    known: int
    job: str

    def __post_init__(self) -> None:
        job = tomllib.loads(self.job)
        self.labels = self.rows["label"].astype(int).to_numpy()[: self.known]
        self.numbers = self.rows[job["data"]["dense"]].astype(float)
        self.ids = self.rows[[t["name"] for t in job["tables"] if t["name"] in self.rows]].fillna(
            ""
        )
        for each in job.get("derived", []):
            if each["type"] in ("hour", "weekday", "period"):
                cells = self.rows[each["columns"][0]]
                is_count = cells.str.isdigit().all()
                times = (
                    pd.to_datetime(cells.astype(int), unit="s")
                    if is_count
                    else pd.to_datetime(cells)
                )
                if each["type"] == "period":
                    self.numbers[each["name"]] = (times - times.min()).dt.total_seconds()
                else:
                    part = times.dt.hour if each["type"] == "hour" else times.dt.day_of_week
                    self.ids[each["name"]] = part.astype(str)
        order = np.arange(self.known)
        if job["data"]["holdout_from"] == "random":
            np.random.default_rng(0).shuffle(order)
        self.fitting, self.tuning = np.split(
            order, [int((1 - job["data"]["holdout"]) * self.known)]
        )

    def counts(self, column: str) -> scipy.sparse.csr_matrix:
        counter = CountVectorizer(analyzer=lambda cell: cell.split("|"))
        return counter.fit(self.ids[column][: self.known]).transform(self.ids[column])


def logistic_regression(task: Task) -> Scores:
    """It gets each number plain and as a logarithm, both standardized, and missing flags."""
    numbers = pd.concat(
        [task.numbers, np.sign(task.numbers) * np.log1p(task.numbers.abs())], axis=1
    )
    known = numbers[: task.known]
    scaled = ((numbers - known.mean().to_numpy()) / known.std().to_numpy()).clip(-5, 5).fillna(0)
    dense = np.hstack([scaled.to_numpy(), task.numbers.isna().to_numpy()])
    x = scipy.sparse.hstack(
        [scipy.sparse.csr_matrix(dense), *map(task.counts, task.ids)], format="csr", dtype=float
    )

    def fit(strength: float, rows: NDArray[np.int64]) -> LogisticRegression:
        return LogisticRegression(C=strength, max_iter=1000).fit(x[rows], task.labels[rows])

    def loss(strength: float) -> float:
        scores = fit(strength, task.fitting).predict_proba(x[task.tuning])
        return float(log_loss(task.labels[task.tuning], scores))

    model = fit(min([0.01, 0.03, 0.1, 0.3, 1], key=loss), np.arange(task.known))
    return np.asarray(model.predict_proba(x[task.known :])[:, 1])


def boosted_trees(task: Task) -> Scores:
    """Early stopping chooses the number of trees, and then it learns all rows with that many."""
    bags = [name for name in task.ids if task.ids[name].str.contains("|", regex=False).any()]
    codes = [task.ids[name].factorize()[0] for name in task.ids if name not in bags]
    x = np.column_stack([*codes, task.numbers, *(task.counts(name).toarray() for name in bags)])
    settings = {"objective": "binary", "learning_rate": 0.05, "verbose": -1, "seed": 1}

    def data(rows: NDArray[np.int64], like: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        categories = list(range(len(codes)))
        return lightgbm.Dataset(x[rows], task.labels[rows], like, categorical_feature=categories)

    fitting = data(task.fitting)
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    tuned = lightgbm.train(
        settings, fitting, 2000, [data(task.tuning, fitting)], callbacks=stopping
    )
    model = lightgbm.train(settings, data(np.arange(task.known)), tuned.best_iteration)
    return np.asarray(model.predict(x[task.known :]))


def tbe_scores(folder: Path, seed: int) -> Scores:
    tbe, job, out = BUILD / "bin/tbe", folder / "job.toml", folder / f"run-{seed}"
    job.write_text(run(tbe, "init", folder / "train.csv"))
    run(tbe, "train", "--config", job, "--out", out, f"--set=seed={seed}")
    run(tbe, "predict", out, folder / "test.csv", "--out", folder / "scores.csv")
    return np.asarray(pd.read_csv(folder / "scores.csv")["score"])


def compare(name: str, rows: pd.DataFrame, known: int, seeds: int) -> None:
    labels = rows["label"].astype(int)[known:]

    def measure(score: Callable[[], Scores]) -> tuple[float, float, float]:
        start = time.perf_counter()
        scores = score()
        return roc_auc_score(labels, scores), log_loss(labels, scores), time.perf_counter() - start

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows[:known].to_csv(folder / "train.csv", index=False)
        rows[known:].to_csv(folder / "test.csv", index=False)
        ours = np.mean([measure(partial(tbe_scores, folder, 1 + s)) for s in range(seeds)], axis=0)
        task = Task(rows, known, (folder / "job.toml").read_text())
    theirs = [measure(partial(baseline, task)) for baseline in (logistic_regression, boosted_trees)]
    cells = [f"{auc:.4f} / {loss:.4f} / {seconds:.1f} s" for auc, loss, seconds in [ours, *theirs]]
    is_met = all(ours[0] >= auc and ours[1] <= loss for auc, loss, _ in theirs)
    print(f"| {name} | {known:,} |", " | ".join(cells), "|" if is_met else "| MISSED", flush=True)


def read(path: str) -> pd.DataFrame:
    if "label" in pd.read_csv(path, nrows=0):
        return pd.read_csv(path, dtype=str)
    return pd.read_csv(path, dtype=str, sep="\t", names=CRITEO)


def tasks(files: list[str], rows: int, seed: int) -> Iterator[tuple[str, pd.DataFrame, int]]:
    for given in files:
        parts = [read(path) for path in given.split(",")]
        known = len(parts[0]) if len(parts) > 1 else len(parts[0]) * 4 // 5
        yield Path(given.split(",")[0]).parent.name, pd.concat(parts, ignore_index=True), known
    for name, kind in ({} if files else KINDS).items():
        table = kind(np.random.default_rng(seed), rows)
        yield name, table.astype(str).where(table.notna()), len(table) * 4 // 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--rows", type=int, default=200_000, help="of each generated log")
    parser.add_argument("--data-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=3, help="tbe's figures are their mean")
    args = parser.parse_args()
    print("| data | rows | tbe | logistic regression | LightGBM |\n|---|---|---|---|---|")
    for name, rows, known in tasks(args.files, args.rows, args.data_seed):
        compare(name, rows, known, args.seeds)


if __name__ == "__main__":
    main()
