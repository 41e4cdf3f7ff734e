"""The tables, for NumPy and DLPack arrays."""

import os
import warnings
from collections.abc import Mapping
from types import TracebackType
from typing import Any, NoReturn, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import FLOAT32, INT64, Array, expect_shape, take, take_list
from ._settings import to_toml
from .communicators import Communicator, in_process_communicators
from .errors import ConfigError, Error, InputError
from .records import CacheCounts, KeyCounts, KeyHistory, Metric, ShardView, Skips
from .steps import StepCalls

Settings = Mapping[str, Any] | str | os.PathLike[str]


class Embeddings(StepCalls):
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
        native = _native.Tables(*settings, communicator, *self._defaults(settings))
        facts = native.describe()
        super().__init__(native, facts)
        self.rank: int = facts["rank"]
        self.world_size: int = facts["world_size"]
        self.optimizer: str = facts["optimizer"]
        #: `backend` is "cpu" or "cuda", and `hardware` describes the device.
        self.backend: str = facts["backend"]
        self.hardware: str = facts["hardware"]
        self._warned: set[str] = set()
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
        """Returns the whole table on every rank, with pending decay applied.

        For a key table, here and in the other calls on a whole table, that is the rows of `keys`.
        """
        return self._read(table, False)

    def read_rows(self, table: str, ids: Array) -> NDArray[np.float32]:
        """Each rank may ask for other rows. A key without a row reads as zeros."""
        return self._read(table, False, ids)

    def read_table_state(self, table: str) -> NDArray[np.float32]:
        """A row has `dim` values for each per-element state, and then its per-row state."""
        return self._read(table, True)

    def read_state(self, table: str, ids: Array) -> NDArray[np.float32]:
        return self._read(table, True, ids)

    def write_table(self, table: str, rows: Array) -> None:
        """Every rank passes the whole table and keeps its own part. Replicas take rank 0's."""
        self._write(table, False, rows)

    def write_rows(self, table: str, ids: Array, rows: Array) -> None:
        """Where a row is named more than once, the last mention on the highest rank wins."""
        self._write(table, False, rows, ids)

    def write_table_state(self, table: str, state: Array) -> None:
        self._write(table, True, state)

    def write_state(self, table: str, ids: Array, state: Array) -> None:
        self._write(table, True, state, ids)

    def keys(self, table: str) -> NDArray[np.int64]:
        """Returns the keys that a key table holds, in ascending order, on every rank."""
        self._follow_stream()
        return self._native.keys(self._name(table))

    def key_counts(self, table: str) -> KeyCounts:
        self._follow_stream()
        return KeyCounts(*self._native.key_counts(self._name(table)))

    def key_history(self, table: str) -> KeyHistory:
        self._follow_stream()
        return KeyHistory(*self._native.key_history(self._name(table)))

    def set_keys(
        self, table: str, keys: Array, ages: Array = (), uses: Array = (), counters: Array = ()
    ) -> None:
        """Makes the table hold just these keys, which are ascending and the same on every rank.

        A key that it held keeps its row, and a new one gets its initial weights. The other
        arguments are as in `key_history`.
        """
        self._follow_stream()
        self._native.set_keys(
            self._name(table),
            self._list(keys, "int64", "keys"),
            self._list(ages, "int32", "ages"),
            self._list(uses, "int32", "uses"),
            self._list(counters, "uint8", "counters"),
        )

    def erase_rows(self, table: str, keys: Array) -> None:
        """Each rank may name other keys, and keys without a row."""
        self._follow_stream()
        self._native.erase_rows(self._name(table), self._list(keys, "int64", "keys"))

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

    def _name(self, table: str) -> str:
        if not isinstance(table, str):
            self.refuse(f"a table's name must be a str, not {type(table).__name__}")
        return table

    def _path(self, folder: str | os.PathLike[str]) -> bytes:
        if not isinstance(folder, str | os.PathLike):
            self.refuse(f"a folder must be a str or a path, not {type(folder).__name__}")
        return os.fsencode(folder)

    def _list(self, values: Array, dtype: str, what: str) -> Any:
        try:
            return take_list(values, (dtype,), what, -1)[0]
        except InputError as error:
            self.refuse(str(error))

    def _row_count(self, table: str) -> int:
        """Collective."""
        record = self.tables[table]
        return self.key_counts(table).held if record.has_keys else record.rows

    def _width(self, table: str, state: bool) -> int:
        return self.tables[table].state_width if state else self.tables[table].dim

    def _read(self, table: str, state: bool, *ids: Array) -> NDArray[np.float32]:
        try:
            named, shape, _ = take_list(ids[0], INT64, "ids", -1) if ids else (None, (), "")
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream()
        values = self._native.read(self._name(table), named, state)
        if (width := self._width(table, state)) > 0:
            return values.reshape(-1, width)
        return values.reshape(shape[0] if ids else self._row_count(table), 0)

    def _write(self, table: str, state: bool, rows: Array, *ids: Array) -> None:
        what = f"the {'state' if state else 'rows'} of {self._name(table)!r}"
        whole = self._row_count(table) if table in self.tables and not ids else 0
        try:
            named, shape, _ = take_list(ids[0], INT64, "ids", -1) if ids else (None, (), "")
            values, given, _ = take(rows, FLOAT32, what, -1)
            if table in self.tables:
                count = shape[0] if ids else whole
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
