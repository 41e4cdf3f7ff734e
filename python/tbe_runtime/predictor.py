"""Scores raw columns with the model of a worker's run."""

import os
import threading
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .errors import InputError

#: The key of an exported model's metadata that holds the job.
JOB_KEY = "tbe.job"


class Predictor:
    """The whole model of a run, in this process. Any threads may use it at once.

    `run` is a run's folder, or one checkpoint. It takes the checkpoint that `tbe predict` would.
    """

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._run = os.path.abspath(run)
        self._scorer = _native.Scorer(self._run)
        self._lock = threading.Lock()
        self._warn()

    def __reduce__(self) -> tuple[type["Predictor"], tuple[str]]:
        """Another process loads the run for itself."""
        return Predictor, (self._run,)

    def __repr__(self) -> str:
        return f"<Predictor of {self._run!r} at step {self.step}>"

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the model reads. A request may have others too."""
        return self._scorer.model().job.columns

    @property
    def step(self) -> int:
        """The step of the run at which the model was saved."""
        return self._scorer.model().step

    def score(self, columns: Any) -> NDArray[np.float32]:
        """Returns each row's probability of a positive label.

        `columns` is a dict of columns, a pandas or Polars frame, or an Arrow table. A value means
        what it would in the run's data files. In a dict, a single value holds for all rows.
        """
        return self._scorer.score(columns)

    def refresh(self) -> bool:
        """Takes up what the run has saved since, and returns whether there was any.

        A call of `score` sees the model from before or from after, and never a mix. If this
        raises an error, the model stays as it was.
        """
        with self._lock:
            changed = self._scorer.refresh()
            self._warn()
        return changed

    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        external_data: bool | None = None,
        force: bool = False,
    ) -> None:
        """Writes the whole model for ONNX Runtime. It needs the package `onnx`.

        With `external_data`, the weights go into `path` + ".data". By default they do if they would
        not fit into one file of 2 GB. Only `force` replaces a file that is not an earlier export.
        """
        from . import _onnx

        with self._lock:
            _onnx.export(self._scorer.model(), os.fspath(path), external_data, force)

    def onnx_inputs(self, columns: Any) -> dict[str, NDArray[Any]]:
        """The inputs of the exported model for these columns."""
        return _encode(self._scorer.model().job, columns)

    def _warn(self) -> None:
        for text in self._scorer.take_warnings():
            warnings.warn(text, stacklevel=3)


class OnnxInputs:
    """Makes the inputs of an exported model from raw columns. It needs neither the run nor tables.

    `model` is an `onnxruntime.InferenceSession`, or the path of the model.
    """

    def __init__(self, model: Any) -> None:
        if hasattr(model, "get_modelmeta"):
            metadata = model.get_modelmeta().custom_metadata_map
        else:
            from . import _onnx

            metadata = _onnx.metadata_of(os.fspath(model))
        if JOB_KEY not in metadata:
            raise InputError("this is no model that Predictor.to_onnx wrote")
        self.__setstate__(metadata[JOB_KEY])

    def __getstate__(self) -> str:
        return self._job.text

    def __setstate__(self, text: str) -> None:
        self._job = _native.Job(text)

    def __call__(self, columns: Any) -> dict[str, NDArray[Any]]:
        """`columns` are as for `Predictor.score`."""
        return _encode(self._job, columns)


def input_names(job: _native.Job) -> list[str]:
    """Those of an exported model, in their order."""
    names = ["numbers"] if job.dense else []
    for table in job.tables:
        for feature in table.features:
            name = f"ids.{table.name}" + (f".{feature}" if len(table.features) > 1 else "")
            while name in names:
                name += "_"
            names.append(name)
    return names


def _encode(job: _native.Job, columns: Any) -> dict[str, NDArray[Any]]:
    return dict(zip(input_names(job), job.encode(columns), strict=True))
