"""The calls of a training step: how a batch, its output and its gradient reach the tables."""

from collections.abc import Callable
from operator import mul
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._arrays import (
    FLOAT32,
    IDS,
    INT32,
    INT64,
    VALUES,
    Array,
    Shape,
    empty,
    joined,
    name_of,
    pytorch_cuda,
    result_device,
    split,
    stream_of,
    take,
    take_list,
    take_shaped,
    take_sizes,
)
from .errors import Error, InputError
from .records import Table


class Ticket:
    """A prepared batch. Dropping it frees what it holds. It is false once spent by `backward`."""

    __slots__ = ("_device", "_native")

    def __init__(self, native: _native.Ticket, device: Any) -> None:
        self._native = native
        self._device = device

    def __bool__(self) -> bool:
        return bool(self._native)


class StepCalls:
    """The base of `Embeddings`, whose docstring describes batches and outputs."""

    def __init__(self, native: _native.Tables, facts: dict[str, Any]) -> None:
        self._native = native
        self.output_dim: int = facts["output_dim"]
        #: The number of the GPU, or -1.
        self.gpu: int = facts["gpu"]
        self.tables = {each[0]: Table(*each) for each in facts["tables"]}
        #: The features' names, in the order of a batch.
        self.features = tuple(name for table in self.tables.values() for name in table.features)
        #: Whether all tables are pooled, and whether every output is by feature.
        self.pooled = all(table.pooling != "none" for table in self.tables.values())
        self.by_feature: bool = facts["by_feature"]
        self._dims = [table.dim for table in self.tables.values() for _ in table.features]
        #: Turns the native ticket into the result of `wait`.
        self._result: Callable[[_native.Ticket], Any] = lambda _: None
        self._stream_is_set = False

    def prepare(
        self,
        indices: Array,
        offsets: Array,
        weights: Array = None,
        *,
        feature_requires_grad: Array = None,
        batch_sizes: Array = None,
    ) -> Ticket:
        """Sends the ids to their owners and fills the caches. It may run ahead of a `backward`."""
        native = self._prepare(indices, offsets, weights, feature_requires_grad, batch_sizes, False)
        return Ticket(native, result_device(indices, self.gpu))

    def forward(
        self,
        indices: Array | Ticket,
        offsets: Array = None,
        weights: Array = None,
        *,
        feature_requires_grad: Array = None,
        batch_sizes: Array = None,
        dtype: Any = None,
        out: Array = None,
    ) -> tuple[Array, Ticket]:
        """Pools a batch, or a ticket from `prepare`. `dtype` is float32, float16 or bfloat16."""
        if isinstance(indices, Ticket):
            if not (offsets is weights is feature_requires_grad is batch_sizes is None):
                self.refuse("a ticket already holds its offsets and weights")
            return self._pool(indices, dtype, out), indices
        if self.by_feature:
            flags, sizes = feature_requires_grad, batch_sizes
            ticket = self.prepare(
                indices, offsets, weights, feature_requires_grad=flags, batch_sizes=sizes
            )
            return self._pool(ticket, dtype, out), ticket
        try:
            ids, bounds, factors, flags, sizes, shape = self._batch(
                indices, offsets, weights, feature_requires_grad, batch_sizes
            )
            device = result_device(indices, self.gpu)
            out, written = self._output(device, shape, dtype, out)
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream(out)
        ticket = Ticket(
            self._native.prepare(ids, bounds, factors, flags, sizes, written, False), device
        )
        return (self._results(out, ticket) if sizes else out), ticket

    def lookup(
        self,
        indices: Array,
        offsets: Array,
        weights: Array = None,
        *,
        batch_sizes: Array = None,
        dtype: Any = None,
        out: Array = None,
    ) -> Array:
        """`forward` with no `backward` to follow. It changes nothing."""
        return self.forward(
            indices, offsets, weights, batch_sizes=batch_sizes, dtype=dtype, out=out
        )[0]

    def backward(
        self, ticket: Ticket, grad: Array, update: bool = True, *, weight_gradient: bool = False
    ) -> Array:
        """Sums `grad`, shaped like the output, over every use of a row, and updates each row once.

        Without `update` the gradient waits for the next call that updates. With `weight_gradient`
        it returns that of the batch's weights, and otherwise None.
        """
        result = written = None
        try:
            grad, values = self._gradient(ticket, grad)
            if weight_gradient:
                result = empty(result_device(grad, self.gpu), (ticket._native.ids,), "float32")
                written = take(result, FLOAT32, "the result", self.gpu, written=True)[0]
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream(grad)
        self._native.backward(ticket._native, values, written, bool(update))
        return result

    def start_prepare(
        self,
        indices: Array,
        offsets: Array,
        weights: Array = None,
        *,
        feature_requires_grad: Array = None,
        batch_sizes: Array = None,
    ) -> None:
        """Starts `prepare`. Its exchange goes on until `wait`, which must be the next call."""
        self._prepare(indices, offsets, weights, feature_requires_grad, batch_sizes, True)
        device = result_device(indices, self.gpu)
        self._result = lambda native: Ticket(native, device)

    def start_forward(self, ticket: Ticket, *, dtype: Any = None, out: Array = None) -> None:
        """Starts `forward`. It spends the ticket, and `wait` gives a new one."""
        out, written = self._output_of(ticket, dtype, out)
        results = self._results(out, ticket)
        self._native.start_forward(ticket._native, written)
        self._result = lambda native: (results, Ticket(native, ticket._device))

    def start_backward(self, ticket: Ticket, grad: Array, update: bool = True) -> None:
        """Starts `backward`. Leave `grad` as it is until `wait`, which makes the update."""
        try:
            grad, values = self._gradient(ticket, grad)
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream(grad)
        self._native.start_backward(ticket._native, values, bool(update))
        self._result = lambda _: None

    def wait(self) -> Any:
        """Ends the started call, and returns what its blocking form would."""
        result, self._result = self._result, lambda _: None
        return result(self._native.wait())

    def refuse(self, reason: str) -> NoReturn:
        """Stands in for whichever call the other ranks make, so that all raise InputError."""
        try:
            self._native.refuse(reason)
        except Error as error:
            raise error from None

    def set_stream(self, stream: int) -> None:
        """Not collective. Orders calls with this `cudaStream_t`. A GPU tensor selects its own."""
        self._native.set_stream(stream)
        self._stream_is_set = True

    def _batch(
        self, indices: Array, offsets: Array, weights: Array, flags: Array, sizes: Array
    ) -> tuple[Any, Any, Any, Any, Any, Any]:
        """Returns the arguments as the native module takes them, and the shape of the output.

        That shape is not known yet if the tables' output is always by feature.
        """
        gpu = self.gpu
        ids, (count,), width = take_list(indices, IDS, "indices", gpu)
        bounds, (ends,), their_width = take_list(offsets, IDS, "offsets", gpu)
        if width != their_width:
            ids = take(indices, INT64, "indices", gpu)[0]
            bounds = take(offsets, INT64, "offsets", gpu)[0]
        features = len(self.features)
        shape: Shape
        if sizes is None:
            samples, left = divmod(ends - 1, features)
            if left or samples < 0:
                raise InputError(f"offsets must have {features} x samples + 1 entries, not {ends}")
            sizes, shape = [], (samples if self.pooled else count, self.output_dim)
        else:
            sizes = take_sizes(sizes, features, ends - 1)
            shape = (sum(map(mul, sizes, self._dims)) if self.pooled else count * self.output_dim,)
        if weights is not None:
            weights = take_shaped(weights, FLOAT32, "weights", (count,), gpu)
        if flags is not None:
            flags = np.array(flags.tolist() if hasattr(flags, "tolist") else flags, object) != 0
            flags = take_shaped(
                flags.astype(np.int32), INT32, "feature_requires_grad", (features,), -1
            )
        self._follow_stream(indices)
        return ids, bounds, weights, flags, sizes, shape

    def _prepare(
        self,
        indices: Array,
        offsets: Array,
        weights: Array,
        flags: Array,
        sizes: Array,
        starts: bool,
    ) -> _native.Ticket:
        try:
            ids, bounds, factors, flags, sizes, _ = self._batch(
                indices, offsets, weights, flags, sizes
            )
        except InputError as error:
            self.refuse(str(error))
        return self._native.prepare(ids, bounds, factors, flags, sizes, None, starts)

    def _pool(self, ticket: Ticket, dtype: Any, out: Array) -> Array:
        out, written = self._output_of(ticket, dtype, out)
        self._native.pool(ticket._native, written)
        return self._results(out, ticket)

    def _results(self, out: Array, ticket: Ticket) -> Array:
        return split(out, self._feature_shapes(ticket)) if ticket._native.by_feature else out

    def _output_of(self, ticket: Ticket, dtype: Any, out: Array) -> tuple[Array, Any]:
        try:
            shape = self._shape_of(ticket)
            out, written = self._output(ticket._device, shape, dtype, out)
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream(out)
        return out, written

    def _output(self, device: Any, shape: Shape, dtype: Any, out: Array) -> tuple[Array, Any]:
        """Returns the output twice: as the caller gets it, and as the native module takes it."""
        if out is None:
            out = empty(device, shape, "float32" if dtype is None else name_of(dtype))
        written, given, name = take(out, VALUES, "out", self.gpu, written=True)
        if given != shape or (dtype is not None and name != name_of(dtype)):
            wanted = f"{name_of(dtype or name)} of the shape {shape}"
            raise InputError(f"out must be {wanted}, not {name} of {given}")
        return out, written

    def _gradient(self, ticket: Ticket, grad: Array) -> tuple[Array, Any]:
        """Returns it as one array, and as the native module takes that."""
        shape = self._shape_of(ticket)
        if ticket._native.by_feature and isinstance(grad, list | tuple):
            grad = joined(grad, self._feature_shapes(ticket), "the gradient")
        return grad, take_shaped(grad, VALUES, "the gradient", shape, self.gpu)

    def _follow_stream(self, array: Array = None) -> None:
        """Orders the next call with PyTorch's stream, which may be writing to a view."""
        if self.gpu < 0:
            return
        stream = stream_of(array)
        if stream is None and not self._stream_is_set and (cuda := pytorch_cuda()):
            stream = cuda.current_stream(self.gpu).cuda_stream
        if stream is not None:
            self._native.set_stream(stream)

    def _shape_of(self, ticket: Ticket) -> Shape:
        if not isinstance(ticket, Ticket):
            raise InputError(
                f"a ticket from forward or prepare is needed, not {type(ticket).__name__}"
            )
        if not ticket:
            raise InputError("the ticket is spent")
        native = ticket._native
        return (native.size,) if native.by_feature else (native.rows, self.output_dim)

    def _feature_shapes(self, ticket: Ticket) -> list[Shape]:
        return list(zip(ticket._native.feature_rows, self._dims, strict=True))
