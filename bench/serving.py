"""Times what lies between training and a score: a save of few rows, and one request."""

import io
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import pandas as pd

import tbe_runtime as tbe
from figures import Figure, ratio_of
from reader import DENSE, IDS, TBE, criteo_rows
from recording import Words, run, run_tbe
from turns import take_turns

SAVED: dict[str, Words] = {
    "kaggle": ["--shape", "kaggle"],
    "8 x 1M x 128": ["--tables", 8, "--rows", 1_000_000],
}
LARGE = ["model.bottom=[512, 256]", "model.top=[512, 256]"]
MODELS = {
    "small DLRM": [],
    "small DLRM, keys": ["tables.*.ids=key"],
    "large DLRM": LARGE,
    "DCNv2": [*LARGE, "model.type=dcnv2", "model.cross_rank=128"],
}


def saves(rounds: int) -> Iterator[Figure]:
    for case, flags in SAVED.items():
        results = [run_tbe(["--stage", "checkpoint", "--steps", 1, *flags]) for _ in range(rounds)]
        shares = [each["delta_bytes"] / each["bytes"] for each in results]
        yield Figure("bytes: 1% of rows / a whole save", case, shares, at_most=0.03, threads=2)
        whole = [each["save_seconds"] for each in results]
        still = [each["delta_start_seconds"] + each["delta_commit_seconds"] for each in results]
        seconds = {"1% of rows": statistics.median(still), "whole": statistics.median(whole)}
        shares = [a / b for a, b in zip(still, whole, strict=True)]
        yield Figure("standstill: 1% of rows / whole", case, shares, None, 0.1, 2, seconds)


def microseconds(call: Callable[[Any], object], requests: Sequence[Any]) -> float:
    times = []
    for request in requests:
        start = time.perf_counter()
        call(request)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def compare(folder: Path, case: str, frame: pd.DataFrame, rounds: int) -> Iterator[Figure]:
    """The predictor gets raw cells. ONNX Runtime gets its inputs ready made."""
    ours = tbe.Predictor(folder / case)
    ours.to_onnx(folder / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    for size in (1, 100):
        requests = [frame[i * size :][:size].to_dict("list") for i in range(500)]
        inputs = list(map(ours.onnx_inputs, requests))
        if abs(session.run(None, inputs[0])[0] - ours.score(requests[0])).max() > 1e-5:
            raise RuntimeError(f"the scores of {case} differ")
        sides: dict[str, Callable[[], float]] = {
            "Predictor": partial(microseconds, ours.score, requests),
            "ORT": partial(microseconds, partial(session.run, None), inputs),
        }
        turns, limit = take_turns(sides, rounds), 1 if size == 1 else None
        yield ratio_of(turns, "Predictor", "ORT", case, topic=f"us for {size}", at_most=limit)


def predictor(rounds: int) -> Iterator[Figure]:
    rows = criteo_rows(100_000)
    types = dict.fromkeys(DENSE, float) | dict.fromkeys(IDS, str)
    frame = pd.read_csv(io.BytesIO(rows), sep="\t", names=["label", *types], dtype=types)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "data").write_bytes(rows)
        tables = "".join(f'[[tables]]\nname = "{name}"\nrows = 100_000\ndim = 16\n' for name in IDS)
        data = f'data = {{train = "data", format = "criteo", dense = {json.dumps(DENSE)}}}\n'
        (folder / "job.toml").write_text(data + tables)
        for case, settings in MODELS.items():
            changes = [f"--set={each}" for each in settings]
            run(TBE, "train", "--config", folder / "job.toml", "--out", folder / case, *changes)
            yield from compare(folder, case, frame, rounds)
