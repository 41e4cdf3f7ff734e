"""The tables, for NumPy and DLPack arrays."""

import os
import warnings
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, NoReturn, SupportsFloat

import numpy as np
from numpy.typing import NDArray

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
    expect_shape,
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
from ._settings import to_toml
from .communicators import Communicator, in_process_communicators
from .errors import ConfigError, Error, InputError
from .records import CacheCounts, Metric, ShardView, Skips, Table

Settings = Mapping[str, Any] | str | os.PathLike[str]


class Ticket:
    """A prepared batch. Dropping it frees what it holds. It is false once spent by `backward`."""

    __slots__ = ("_device", "_native")

    def __init__(self, native: _native.Ticket, device: Any) -> None:
        self._native = native
        self._device = device

    def __bool__(self) -> bool:
        return bool(self._native)


class Embeddings:
    """Embedding tables, sharded over the ranks and trained in place.

    `config` is a dict with the keys of a job file, or the path of one. Without a communicator the
    tables span the ranks of mpirun. As a context manager, it tells the peers of an exception.

    The constructor and all calls that take or change rows are collective: all ranks make them in
    the same order. If one rank's arguments are bad, all raise the same error and nothing changes.

    A batch has B samples of F features. The bag of feature f and sample b is
    `indices[offsets[f * B + b] : offsets[f * B + b + 1]]`, and the output is [B, output_dim] or,
    without pooling, [len(indices), output_dim]. It is a fresh tensor if `indices` is one, and a
    fresh NumPy array otherwise, unless `out` is given.

    `batch_sizes` gives each feature its own number of bags. The output is then *by feature*: a list
    with a matrix for each, which has a row for each of its bags or, without pooling, ids. So it is
    for tables that mix pooling or unpooled dims. Those matrices are views of one flat array, which
    `out` may be, and the gradient is such a list or such an array.
    """

    def __init__(self, config: Settings, communicator: Communicator | None = None) -> None:
        if not isinstance(communicator, Communicator | None):
            raise ConfigError(
                f"a Communicator is needed, not {type(communicator).__name__}: "
                "mpi_communicator makes one of mpi4py's"
            )
        if isinstance(config, Mapping):
            settings = to_toml(config).encode(), False
        elif isinstance(config, str | os.PathLike):
            settings = os.fsencode(config), True
        else:
            raise ConfigError(f"config must be a dict or a path, not {type(config).__name__}")
        expected_ranks = 1
        if communicator is None and not _native.runs_alone():
            expected_ranks = int(os.environ.get("WORLD_SIZE", 1))
        if expected_ranks > 1 and not _native.mpi_is_wanted():
            [communicator] = in_process_communicators(1)
        self._native = _native.Tables(*settings, communicator, *self._defaults(settings))
        facts = self._native.describe()
        self.rank: int = facts["rank"]
        self.world_size: int = facts["world_size"]
        self.output_dim: int = facts["output_dim"]
        self.optimizer: str = facts["optimizer"]
        #: `backend` is "cpu" or "cuda", `gpu` a GPU's number or -1, and `hardware` describes both.
        self.backend: str = facts["backend"]
        self.gpu: int = facts["gpu"]
        self.hardware: str = facts["hardware"]
        self.tables = {each[0]: Table(*each) for each in facts["tables"]}
        #: The features' names, in the order of a batch.
        self.features = tuple(name for table in self.tables.values() for name in table.features)
        #: Whether all tables are pooled, and whether every output is by feature.
        self.pooled = all(table.pooling != "none" for table in self.tables.values())
        self.by_feature: bool = facts["by_feature"]
        self._dims = [table.dim for table in self.tables.values() for _ in table.features]
        self._warned: set[str] = set()
        #: Turns the native ticket into the result of `wait`.
        self._result: Callable[[_native.Ticket], Any] = lambda _: None
        self._stream_is_set = False
        #: The `notes` of the checkpoint that was loaded last.
        self.notes = ""
        if self.world_size < expected_ranks:
            self._report_missing_ranks()
        self._warn()

    def __enter__(self) -> "Embeddings":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if kind is not None and not (isinstance(error, Error) and error.on_every_rank):
            self.abort(f"{kind.__name__}: {error}")

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "tables cannot be pickled or copied: read their rows, or use a state_dict or "
            "tbe_runtime.torch.to_plain(model)"
        )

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
        if self.by_feature or batch_sizes is not None:
            flags, sizes = feature_requires_grad, batch_sizes
            ticket = self.prepare(
                indices, offsets, weights, feature_requires_grad=flags, batch_sizes=sizes
            )
            return self._pool(ticket, dtype, out), ticket
        try:
            *batch, rows = self._batch(indices, offsets, weights, feature_requires_grad, None)
            device = result_device(indices, self.gpu)
            out, written = self._output(device, (rows, self.output_dim), dtype, out)
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream(out)
        ids, bounds, factors, flags, sizes = batch
        native = self._native.prepare(ids, bounds, factors, flags, sizes, written, False)
        return out, Ticket(native, device)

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
        return self.forward(indices, offsets, weights, batch_sizes=batch_sizes, dtype=dtype, out=out)[0]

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

    def set_hyperparameters(self, table: str | None = None, **values: SupportsFloat) -> None:
        """Sets values for later updates: of one table, or of all that do not override them."""
        try:
            numbers = {key: float(value) for key, value in values.items()}
        except (TypeError, ValueError, RuntimeError) as error:
            self.refuse(f"a hyperparameter must be a number: {error}")
        self._native.set_hyperparameters(None if table is None else self._name(table), numbers)
        self._warn()

    def hyperparameters(self, table: str | None = None) -> dict[str, float]:
        """Returns the values that the optimizer uses or, given a table, its overrides."""
        if table is not None and table not in self.tables:
            raise InputError(f"there is no table {table!r}")
        return self._native.hyperparameters(
            None if table is None else list(self.tables).index(table)
        )

    def read_table(self, table: str) -> NDArray[np.float32]:
        """Returns the whole table on every rank, with pending decay applied."""
        return self._read(table, False)

    def read_rows(self, table: str, ids: Array) -> NDArray[np.float32]:
        """Each rank may ask for other rows."""
        return self._read(table, False, ids)

    def read_table_state(self, table: str) -> NDArray[np.float32]:
        """A row has `dim` values for each per-element state, and then its per-row state."""
        return self._read(table, True)

    def read_state(self, table: str, ids: Array) -> NDArray[np.float32]:
        return self._read(table, True, ids)

    def write_table(self, table: str, rows: Array) -> None:
        """Every rank passes the whole table, and keeps its own part. Of replicas, rank 0's count."""
        self._write(table, False, rows)

    def write_rows(self, table: str, ids: Array, rows: Array) -> None:
        """Where a row is named more than once, the last mention on the highest rank wins."""
        self._write(table, False, rows, ids)

    def write_table_state(self, table: str, state: Array) -> None:
        self._write(table, True, state)

    def write_state(self, table: str, ids: Array, state: Array) -> None:
        self._write(table, True, state, ids)

    def view(self, table: str) -> ShardView:
        """Shows this rank's rows, after it has emptied their cache and applied pending decay.

        The views are valid until the next batch, and later too if the table has neither a cache nor
        global decay. A row of int8 is bytes: a float scale, a float bias, and the quantized values.
        Of a replicated table, all ranks go on with what rank 0 has written.
        """
        self._follow_stream()
        return ShardView(*self._native.view(self._name(table)))

    def flush(self) -> None:
        """Writes the caches' changed rows back to the slower tier. No read needs that."""
        self._follow_stream()
        self._native.flush()

    def reset_cache(self) -> None:
        """Flushes the caches and empties them."""
        self._follow_stream()
        self._native.reset_cache()

    def save(self, folder: str | os.PathLike[str], keep: int = 1, notes: str = "") -> None:
        """Adds a checkpoint to a folder that all ranks see. The last `keep` sound ones stay."""
        if not isinstance(keep, int | np.integer) or abs(keep) >= 2**62:
            self.refuse(f"keep must be a whole number, not {keep!r}")
        if not isinstance(notes, str):
            self.refuse(f"notes must be a str, not {type(notes).__name__}")
        self._follow_stream()
        self._native.save(self._path(folder), int(keep), notes)
        self._warn()

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Loads the latest sound checkpoint of `save` or of a run, from any number of ranks."""
        self._follow_stream()
        self.notes = self._native.load(self._path(folder))
        self._warn()

    def set_steps(self, steps: int) -> None:
        """Sets the count of updates, which schedules and Adam go by."""
        if not isinstance(steps, int | np.integer) or abs(steps) >= 2**62:
            self.refuse(f"steps must be a whole number, not {steps!r}")
        self._native.set_steps(int(steps))

    def refuse(self, reason: str) -> NoReturn:
        """Stands in for whichever call the other ranks make, so that all raise InputError."""
        try:
            self._native.refuse(reason)
        except Error as error:
            raise error from None

    # The rest are not collective.

    @property
    def steps(self) -> int:
        return self._native.steps()

    @property
    def skips(self) -> Skips:
        return Skips(*self._native.skips())

    @property
    def bad_ids(self) -> int:
        """Counts this rank's ids that lay outside their table, under `skip` and `row0`."""
        return self._native.bad_ids()

    def cache_counts(self, table: str) -> CacheCounts:
        """Returns the counts of this rank's shard. A row counts once in a batch."""
        return CacheCounts(*self._native.cache_counts(table))

    def metrics(self) -> list[Metric]:
        """Returns this rank's metrics, whether or not `monitoring.port` serves them."""
        return [Metric(*each) for each in self._native.metrics()]

    def metrics_text(self) -> str:
        """Returns this rank's metrics in Prometheus's text format."""
        return self._native.metrics_text()

    def set_stream(self, stream: int) -> None:
        """Orders calls with this `cudaStream_t`. A tensor on the GPU selects PyTorch's stream."""
        self._native.set_stream(stream)
        self._stream_is_set = True

    def abort(self, reason: str) -> None:
        """Makes the peers' current and later calls fail at once instead of at their deadline."""
        self._native.abort(reason.encode(errors="replace").decode())

    def _defaults(self, settings: tuple[bytes, bool]) -> tuple[int | None, int | None]:
        """Returns the seed and the GPU to use if the settings leave them out."""
        return None, None

    def _report_missing_ranks(self) -> None:
        warnings.warn(
            "these tables span this process alone, though WORLD_SIZE names more: under "
            "torchrun, call torch.distributed.init_process_group and use tbe_runtime.torch",
            stacklevel=3,
        )

    def _batch(
        self, indices: Array, offsets: Array, weights: Array, flags: Array, sizes: Array
    ) -> tuple[Any, Any, Any, Any, Any, Any]:
        """Returns the arguments as the native module takes them, and the rows of one matrix."""
        gpu = self.gpu
        ids, (count,), width = take_list(indices, IDS, "indices", gpu)
        bounds, (ends,), their_width = take_list(offsets, IDS, "offsets", gpu)
        if width != their_width:
            ids = take(indices, INT64, "indices", gpu)[0]
            bounds = take(offsets, INT64, "offsets", gpu)[0]
        features = len(self.features)
        samples, left = divmod(ends - 1, features)
        if sizes is None and (left or samples < 0):
            raise InputError(f"offsets must have {features} x samples + 1 entries, not {ends}")
        if weights is not None:
            weights = take_shaped(weights, FLOAT32, "weights", (count,), gpu)
        if flags is not None:
            flags = np.array(flags.tolist() if hasattr(flags, "tolist") else flags, object) != 0
            flags = take_shaped(
                flags.astype(np.int32), INT32, "feature_requires_grad", (features,), -1
            )
        sizes = [] if sizes is None else take_sizes(sizes, features)
        self._follow_stream(indices)
        return ids, bounds, weights, flags, sizes, samples if self.pooled else count

    def _prepare(
        self, indices: Array, offsets: Array, weights: Array, flags: Array, sizes: Array, starts: bool
    ) -> _native.Ticket:
        try:
            ids, bounds, factors, flags, sizes, _ = self._batch(indices, offsets, weights, flags, sizes)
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

    def _name(self, table: str) -> str:
        if not isinstance(table, str):
            self.refuse(f"a table's name must be a str, not {type(table).__name__}")
        return table

    def _path(self, folder: str | os.PathLike[str]) -> bytes:
        if not isinstance(folder, str | os.PathLike):
            self.refuse(f"a folder must be a str or a path, not {type(folder).__name__}")
        return os.fsencode(folder)

    def _width(self, table: str, state: bool) -> int:
        return self.tables[table].state_width if state else self.tables[table].dim

    def _read(self, table: str, state: bool, *ids: Array) -> NDArray[np.float32]:
        try:
            named, shape, _ = take_list(ids[0], INT64, "ids", -1) if ids else (None, (), "")
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream()
        values = self._native.read(self._name(table), named, state)
        return values.reshape(
            shape[0] if ids else self.tables[table].rows, self._width(table, state)
        )

    def _write(self, table: str, state: bool, rows: Array, *ids: Array) -> None:
        what = f"the {'state' if state else 'rows'} of {self._name(table)!r}"
        try:
            named, shape, _ = take_list(ids[0], INT64, "ids", -1) if ids else (None, (), "")
            values, given, _ = take(rows, FLOAT32, what, -1)
            if table in self.tables:
                count = shape[0] if ids else self.tables[table].rows
                expect_shape(what, given, (count, self._width(table, state)))
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream()
        self._native.write(table, named, values, state)

    def _warn(self) -> None:
        for text in self._native.warnings():
            if text not in self._warned and self.rank == 0:
                warnings.warn(text, stacklevel=3)
            self._warned.add(text)
