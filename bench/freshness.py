"""Prints what following a log gains over a daily retrain, and how soon a file changes a score.

The stream is generated. Users and items arrive and fade, and the appeal of each wanders.
"""

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import tbe_runtime as tbe
from recording import BUILD, run

TBE = BUILD / "bin/tbe"
DAYS, HOURS, SAMPLES_AN_HOUR = 7, 24, 10_000
#: For each column: the ids that arrive in an hour, the mean age in hours of an id in a sample, and
#: the hours in which the correlation of its appeal falls to 1 / e.
COLUMNS = {"user": (200, 100, 500), "item": (50, 30, 50)}

JOB = """
tables = [{name = "user", ids = "key", dim = 16}, {name = "item", ids = "key", dim = 16}]
optimizer = {type = "rowwise_adagrad", learning_rate = 0.05}
"""


def hours_of_stream() -> Iterator[pd.DataFrame]:
    draws = np.random.default_rng(0)
    first_hour = 1000
    appeals = {
        name: draws.normal(size=rate * (first_hour + DAYS * HOURS))
        for name, (rate, _, _) in COLUMNS.items()
    }
    for hour in range(first_hour, first_hour + DAYS * HOURS):
        frame, logits = pd.DataFrame(), np.full(SAMPLES_AN_HOUR, -1.0)
        for name, (rate, age, memory) in COLUMNS.items():
            kept, appeal = np.exp(-1 / memory), appeals[name]
            appeal[:] = kept * appeal + np.sqrt(1 - kept**2) * draws.normal(size=len(appeal))
            ages = draws.exponential(age, SAMPLES_AN_HOUR)
            births = hour + np.linspace(0, 0.999, SAMPLES_AN_HOUR) - ages
            frame[name] = (rate * births).clip(0).astype(int)
            logits += appeal[frame[name]]
        yield frame.assign(label=(draws.logistic(size=SAMPLES_AN_HOUR) < logits).astype(int))


def training(folder: Path, out: str, data: str, *more: object) -> list[object]:
    paths = ["--config", folder / "job.toml", "--out", folder / out]
    return [TBE, "train", *paths, f"--set=data.train={folder / data}", *more]


def daily_scores(folder: Path, hours: list[pd.DataFrame]) -> np.ndarray:
    """Each night's model takes over the last, learns the day, and scores the next."""
    scores = []
    for day in range(DAYS - 1):
        pd.concat(hours[day * HOURS :][:HOURS]).to_csv(folder / f"{day}.csv", index=False)
        earlier = ["--init-from", folder / f"day-{day - 1}"] if day else []
        run(*training(folder, f"day-{day}", f"{day}.csv", *earlier))
        tomorrow = pd.concat(hours[(day + 1) * HOURS :][:HOURS])
        scores.append(tbe.Predictor(folder / f"day-{day}").score(tomorrow))
    return np.concatenate(scores)


@contextmanager
def following(folder: Path, name: str, *settings: str) -> Iterator[tbe.Predictor]:
    """Starts from the first day's model, and follows the folder of that name."""
    (folder / name).mkdir()
    flags = [
        f"--set={each}" for each in ("data.follow=true", "train.running_samples=1e12", *settings)
    ]
    command = training(folder, f"{name}-run", name, *flags, "--init-from", folder / "day-0")
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as job:
        try:
            while job.poll() is None and not any(folder.glob(f"{name}-run/checkpoints/0*")):
                time.sleep(0.1)
            yield tbe.Predictor(folder / f"{name}-run")
        finally:
            job.terminate()


def deliver(hour: pd.DataFrame, path: Path, predictor: tbe.Predictor) -> float:
    """Returns the seconds until the predictor has a model that has learned all of the file."""
    before, last_step = predictor.score(hour), predictor.step + -(-len(hour) // 256)
    hour.to_csv(path, index=False)
    start = time.perf_counter()
    while predictor.step < last_step:
        if time.perf_counter() > start + 120:
            raise TimeoutError(f"{path} has not been learned")
        time.sleep(0.02)
        predictor.refresh()
    if (predictor.score(hour[:1]) == before[:1]).all():
        raise RuntimeError(f"{path} has changed no score")
    return time.perf_counter() - start


def describe(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f})"


def main(folder: Path) -> None:
    (folder / "job.toml").write_text(JOB)
    hours = list(hours_of_stream())
    later = hours[HOURS:]
    labels = pd.concat(later)["label"]
    print(f"AUC, retrained daily: {roc_auc_score(labels, daily_scores(folder, hours)):.4f}")
    stale = tbe.Predictor(folder / "day-0").score(pd.concat(later))
    print(f"AUC, never retrained: {roc_auc_score(labels, stale):.4f}")

    scores, delays = [], []
    quick = ["data.settle_seconds=0", "checkpoint.every_seconds=0.1"]
    with following(folder, "quick", *quick) as served:
        for number, hour in enumerate(later):
            scores.append(served.score(hour))
            delays.append(deliver(hour, folder / f"quick/{number}.csv", served))
    last = json.loads((folder / "quick-run/history.jsonl").read_text().splitlines()[-1])
    print(f"AUC, following, as served: {roc_auc_score(labels, np.concatenate(scores)):.4f}")
    print(f"AUC, following, running: {last['eval']['auc']:.4f}")
    print(f"from a file to a score, quick settings: {describe(delays)}")

    for name, pause in [("busy", 0), ("idle", 10)]:
        with following(folder, name) as served:
            delays = []
            for number, hour in enumerate(later[:5]):
                time.sleep(pause)
                delays.append(deliver(hour, folder / f"{name}/{number}.csv", served))
        print(f"the same with default settings, {pause} s after a save: {describe(delays)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
