"""Runs `tbe-worker bench`, and reads what its --record flag saves."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Result = dict[str, Any]


def run_tbe(worker: Path, flags: list[str]) -> Result:
    """The figures of one shape."""
    done = subprocess.run(
        [worker, "bench", "--json", *flags], check=True, stdout=subprocess.PIPE, timeout=1800
    )
    result: Result = json.loads(done.stdout)
    return result


@dataclass(frozen=True)
class Recording:
    settings: Result
    indices: NDArray[np.int64]  # a row for each step
    offsets: NDArray[np.int64]
    gradient: NDArray[np.float32]
    change: NDArray[np.float32]  # what the steps did to the first batch's output


def record_tbe(worker: Path, flags: list[str], folder: Path) -> Recording:
    settings = run_tbe(worker, [*flags, "--record", str(folder)])

    def ids(name: str) -> NDArray[np.int64]:
        values = np.fromfile(folder / f"{settings['shape']}.{name}", np.int64)
        return values.reshape(settings["warmup"] + settings["steps"], -1)

    def floats(name: str) -> NDArray[np.float32]:
        values = np.fromfile(folder / f"{settings['shape']}.{name}", np.float32)
        return values.reshape(settings["batch"], -1)

    change = floats("after") - floats("before")
    return Recording(settings, ids("indices"), ids("offsets"), floats("gradient"), change)
