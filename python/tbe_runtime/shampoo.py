"""Distributed Shampoo for dense parameters of your own, which it updates in place.

Every rank has all parameters and passes the same gradients, already summed or averaged. Calls are
collective, and if one rank's arguments are bad, all raise the same error and nothing changes.

`optimizer` and `runtime` are dicts with the keys of a job file's [dense_optimizer] and [runtime].
A parameter with more than two axes counts as a matrix whose rows are its first axis.
"""

import math
import operator
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np

from . import _native, _shampoo
from ._arrays import FLOAT32, Array, Shape, is_tensor, stream_of, take, take_shaped
from ._settings import to_toml
from .communicators import Communicator, in_process_communicators, world_communicator
from .errors import ConfigError, InputError

Settings = Mapping[str, Any]

_NOTHING = np.empty(0, np.float32)


class ShampooWorkspace:
    """Divides the blocks among the ranks, and keeps scratch memory, for `update_shampoo`."""

    def __init__(
        self,
        optimizer: Settings,
        shapes: Iterable[Shape],
        runtime: Settings | None = None,
        communicator: Communicator | None = None,
    ) -> None:
        self._shapes = [tuple(shape) for shape in shapes]
        self._native = _shampoo.Workspace(*_start(optimizer, self._shapes, runtime, communicator))
        #: The number of floats of state for this rank's blocks.
        self.state_size = self._native.state_size
        _warn(self._native)

    def set_stream(self, stream: int) -> None:
        self._native.set_stream(stream)


def update_shampoo(
    optimizer: Settings,
    step: int,
    parameters: Sequence[Array],
    gradients: Sequence[Array],
    state: Array,
    workspace: ShampooWorkspace,
) -> int:
    """Takes update number `step`, counted from 1. `state` is float32, and zero before the first.

    Returns how many roots, on all ranks, could not be recomputed and so stayed as they were.
    """
    native = workspace._native
    try:
        pairs = _pairs(native, workspace._shapes, parameters, gradients)
        written = take(state, FLOAT32, "the state", native.gpu, written=True)[0]
        number = _count(step)
    except (TypeError, OverflowError) as error:
        native.refuse_step(str(error))
    return native.update(_toml(optimizer), number, pairs, written)


class Shampoo:
    """Shampoo with its own state and step count. `parameters` are float32 arrays or tensors.

    Unless `runtime` says otherwise, it runs where they lie.
    """

    def __init__(
        self,
        parameters: Iterable[Array],
        optimizer: Settings | None = None,
        runtime: Settings | None = None,
        communicator: Communicator | None = None,
    ) -> None:
        self._parameters = list(parameters)
        self._shapes = [tuple(np.shape(each)) for each in self._parameters]
        runtime = dict(runtime or {})
        if self._parameters and not runtime.keys() & {"backend", "gpu"}:
            runtime |= _runtime_of(
                max(self._parameters, key=lambda each: math.prod(np.shape(each)))
            )
        self._native = _shampoo.Shampoo(
            *_start(optimizer or {}, self._shapes, runtime, communicator)
        )
        #: The number of floats of state for this rank's blocks.
        self.state_size = self._native.state_size
        _warn(self._native)

    def step(self, gradients: Sequence[Array] | None = None) -> None:
        """Without `gradients`, it takes each tensor's `grad`. None skips that parameter."""
        try:
            if gradients is None:
                for i, each in enumerate(self._parameters):
                    if not is_tensor(each):
                        raise InputError(
                            f"the gradient of parameter {i} must be passed: it is no tensor"
                        )
                gradients = [each.grad for each in self._parameters]
            pairs = _pairs(self._native, self._shapes, self._parameters, gradients)
        except TypeError as error:
            self._native.refuse_step(str(error))
        self._native.step(pairs)

    def set_hyperparameters(self, **values: SupportsFloat) -> None:
        try:
            numbers = {key: float(value) for key, value in values.items()}
        except (TypeError, ValueError, RuntimeError) as error:
            self._native.refuse_settings(f"a hyperparameter must be a number: {error}")
        self._native.set_hyperparameters(numbers)

    def state_dict(self) -> dict[str, Any]:
        """Gives each rank the state of all. It loads on any backend and number of ranks."""
        keys = ("layout", "steps", "failed_roots", "values")
        return dict(zip(keys, self._native.read_state(), strict=True))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            values = take(state["values"], FLOAT32, "the state", -1)[0]
            head = str(state["layout"]), _count(state["steps"]), _count(state["failed_roots"])
        except KeyError as error:
            self._native.refuse_state(f"the state has no {error}")
        except (TypeError, OverflowError) as error:
            self._native.refuse_state(str(error))
        self._native.write_state(*head, values)

    # These are not collective.

    @property
    def steps(self) -> int:
        return self._native.counts()[0]

    @property
    def failed_roots(self) -> int:
        return self._native.counts()[1]

    def set_stream(self, stream: int) -> None:
        self._native.set_stream(stream)


def _toml(optimizer: Settings) -> str:
    return to_toml({"type": "shampoo", **optimizer})


def _runtime_of(array: Array) -> Settings:
    if is_tensor(array) and array.is_cuda:
        return {"backend": "cuda", "gpu": array.device.index}
    return {"backend": "cpu"} if is_tensor(array) or isinstance(array, np.ndarray) else {}


def _count(value: Any) -> int:
    return int(np.int64(operator.index(value)))


def _start(
    optimizer: Settings,
    shapes: list[Shape],
    runtime: Settings | None,
    communicator: Communicator | None,
) -> tuple[str, list[tuple[int, int]], str, Communicator]:
    runtime = runtime or {}
    if communicator is None and not _native.mpi_is_wanted():
        # Under torchrun or srun, each rank then computes the same step from DDP's gradient.
        [communicator] = in_process_communicators(1)
    elif communicator is None:
        communicator = world_communicator(runtime.get("timeout_seconds", 300))
    if not isinstance(communicator, Communicator):
        raise ConfigError(f"a Communicator is needed, not {type(communicator).__name__}")
    matrices = [(math.prod(shape[:1]), math.prod(shape[1:])) for shape in shapes]
    return _toml(optimizer), matrices, to_toml(runtime), communicator


def _warn(native: "_shampoo.Shampoo | _shampoo.Workspace") -> None:
    for warning in native.warnings:
        warnings.warn(warning, stacklevel=3)


def _pairs(
    native: "_shampoo.Shampoo | _shampoo.Workspace",
    shapes: list[Shape],
    parameters: Sequence[Array],
    gradients: Sequence[Array],
) -> list[tuple[Any, Any]]:
    if not len(shapes) == len(parameters) == len(gradients):
        raise InputError(
            f"there are {len(parameters)} parameters and {len(gradients)} gradients, "
            f"and Shampoo was made for {len(shapes)}"
        )
    gpu = native.gpu
    pairs = [
        (
            take_shaped(parameters[i], FLOAT32, f"parameter {i}", shape, gpu, written=True),
            take_shaped(gradients[i], FLOAT32, f"the gradient of parameter {i}", shape, gpu),
        )
        if gradients[i] is not None and math.prod(shape) > 0
        else (_NOTHING, _NOTHING)
        for i, shape in enumerate(shapes)
    ]
    if (stream := stream_of(parameters[0])) is not None:
        native.set_stream(stream)
    return pairs
