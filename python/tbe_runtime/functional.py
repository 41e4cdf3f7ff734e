"""The optimizers as functions over arrays of your own, which they update in place.

They keep no state and release the GIL, so any number of threads may call them on distinct
parameters. `optimizer` is a dict with the keys of a job file's [optimizer].
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arrays import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    Shape,
    empty,
    result_device,
    stream_of,
    take,
    take_list,
    take_shaped,
)
from ._settings import to_toml
from .errors import InputError

Optimizer = Mapping[str, Any]


@dataclass
class Parameters:
    #: The weights are float32. The first axis counts the rows, and a single axis is one row.
    weights: Array
    #: The state is float32 [rows, state_width], and zero before the first step. SGD needs none.
    state: Array = None
    #: `decouple_global` needs zeroed arrays of float64: [rows], and [1] in host memory.
    stamps: Array = None
    decay_clock: Array = None


class Workspace:
    """Runs calls on several threads or on a GPU, where the arrays must then lie.

    It takes `backend`, `gpu`, `simd`, `threads` and `timeout_seconds` of a job file's [runtime].
    """

    def __init__(
        self,
        backend: str = "auto",
        gpu: int = -1,
        simd: str = "auto",
        threads: int = 0,
        timeout_seconds: float = 300,
    ) -> None:
        keys = {"backend": backend, "gpu": gpu, "simd": simd, "threads": threads}
        self._native = _native.Workspace(to_toml(keys | {"timeout_seconds": timeout_seconds}))

    def set_stream(self, stream: int) -> None:
        self._native.set_stream(stream)


def state_width(optimizer: Optimizer, dim: int) -> int:
    """Counts a row's floats of state: `dim` for each per-element state, then the per-row one."""
    return _native.state_width(to_toml(optimizer), dim)


def update_dense(
    optimizer: Optimizer,
    step: int,
    parameters: Parameters,
    gradient: Array,
    workspace: Workspace | None = None,
) -> None:
    """Takes update number `step`, counted from 1, on every row."""
    call = _Call(optimizer, parameters, workspace)
    call.update(step, None, gradient, call.shape)


def update_sparse(
    optimizer: Optimizer,
    step: int,
    parameters: Parameters,
    rows: Array,
    gradient: Array,
    workspace: Workspace | None = None,
) -> None:
    """Updates the named rows. A row that is named more than once gets one update, by the sum."""
    call = _Call(optimizer, parameters, workspace)
    named, shape = call.rows(rows)
    call.update(step, named, gradient, shape)


def read_rows(
    optimizer: Optimizer,
    parameters: Parameters,
    rows: Array,
    workspace: Workspace | None = None,
    out: Array = None,
) -> Array:
    """Returns the named rows, with their pending global decay applied."""
    call = _Call(optimizer, parameters, workspace)
    named, shape = call.rows(rows)
    if out is None:
        out = empty(result_device(parameters.weights, call.gpu), shape, "float32")
    written = take_shaped(out, FLOAT32, "out", shape, call.gpu, written=True)
    _native.read_rows(call.optimizer, *call.arrays, named, written, call.workspace)
    return out


class _Call:
    def __init__(
        self, optimizer: Optimizer, given: Parameters, workspace: Workspace | None
    ) -> None:
        self.optimizer = to_toml(optimizer)
        self.workspace = None if workspace is None else workspace._native
        self.gpu = -1 if self.workspace is None else self.workspace.gpu
        weights, self.shape, _ = take(given.weights, FLOAT32, "weights", self.gpu, written=True)
        self.row_shape = self.shape[1:] if len(self.shape) > 1 else self.shape
        dim = math.prod(self.row_shape)
        if dim == 0:
            raise InputError(f"weights of the shape {self.shape} have no columns")
        rows = math.prod(self.shape) // dim
        width = _native.state_width(self.optimizer, dim)
        state = _written(given.state, FLOAT32, "state", (rows, width), self.gpu)
        stamps = _written(given.stamps, FLOAT64, "stamps", (rows,), self.gpu)
        clock = _written(given.decay_clock, FLOAT64, "decay_clock", (1,), -1)
        self.arrays = (weights, state, dim, stamps, clock)
        if self.workspace is not None and (stream := stream_of(given.weights)) is not None:
            self.workspace.set_stream(stream)

    def rows(self, rows: Array) -> tuple[Any, Shape]:
        named, count, _ = take_list(rows, INT64, "rows", self.gpu)
        return named, count + self.row_shape

    def update(self, step: int, rows: Any, gradient: Array, shape: Shape) -> None:
        values = take_shaped(gradient, FLOAT32, "the gradient", shape, self.gpu)
        _native.update(self.optimizer, step, *self.arrays, rows, values, self.workspace)


def _written(array: Array, dtypes: tuple[str, ...], what: str, shape: Shape, gpu: int) -> Any:
    return None if array is None else take_shaped(array, dtypes, what, shape, gpu, written=True)
