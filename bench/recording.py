"""Runs `tbe-worker bench`, and reads what its --record flag saves."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUILD = Path(os.environ.get("TBE_BUILD", Path(__file__).resolve().parents[1] / "build"))
WORKER = BUILD / "bin/tbe-worker"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]

Result = dict[str, Any]
Words = Sequence[object]


def run(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, timeout=1800).stdout


def run_tbe(flags: Words, worker: Words = (WORKER,)) -> Result:
    """Returns the worker's figures for one shape."""
    result: Result = json.loads(run(*worker, "bench", "--json", *flags))
    return result


@dataclass(frozen=True)
class Recording:
    settings: Result
    indices: NDArray[np.int64]  # a row for each step
    offsets: NDArray[np.int64]
    gradient: NDArray[np.float32]
    change: NDArray[np.float32]  # what the steps did to the first batch's output

    def by_table(self, step: int) -> list[NDArray[np.int64]]:
        ends = np.cumsum(self.settings["bags"]) * self.settings["batch"]
        return np.split(self.indices[step], ends[:-1])

    def share(self, rank: int, ranks: int) -> "Recording":
        """Returns a rank's share of the samples, which must divide evenly."""
        own = self.settings["batch"] // ranks
        samples = slice(rank * own, (rank + 1) * own)
        indices = [
            np.concatenate([np.split(ids, ranks)[rank] for ids in self.by_table(step)])
            for step in range(len(self.indices))
        ]
        offsets = np.cumsum([0, *np.repeat(self.settings["bags"], own)])
        return Recording(
            self.settings | {"batch": own},
            np.stack(indices),
            np.tile(offsets, (len(indices), 1)),
            self.gradient[samples],
            self.change[samples],
        )


def record_tbe(flags: Words, worker: Words = (WORKER,)) -> Recording:
    with tempfile.TemporaryDirectory() as folder:
        settings = run_tbe([*flags, "--record", folder], worker)

        def read(name: str, dtype: type, rows: int) -> NDArray[Any]:
            return np.fromfile(f"{folder}/{settings['shape']}.{name}", dtype).reshape(rows, -1)

        steps, batch = settings["warmup"] + settings["steps"], settings["batch"]
        return Recording(
            settings,
            read("indices", np.int64, steps),
            read("offsets", np.int64, steps),
            read("gradient", np.float32, batch),
            read("after", np.float32, batch) - read("before", np.float32, batch),
        )
