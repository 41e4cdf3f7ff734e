"""The values of a state dict, which read as whole arrays and which checkpoints load in place.

A value is a plain tensor with a copy of all rows, so any one rank can save it. A large array in a
program that uses torch.distributed.checkpoint is a view instead, which takes no memory.
"""

import math
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import CommunicationError
from .arrays import Array
from .views import TableView

_MOST_COPIED_BYTES = 64 << 20
#: The methods through which torch.distributed.checkpoint takes a tensor in parts.
CHECKPOINT_PROTOCOL = ("__create_write_items__", "__create_chunk_list__", "__get_tensor_shard__")


def state_value(array: Array) -> Tensor:
    """Collective."""
    large = math.prod(array.shape) * array.dtype.itemsize > _MOST_COPIED_BYTES
    as_view = large and "torch.distributed.checkpoint" in sys.modules
    try:
        as_view = all(array.tables.gather("state_dict", as_view))
    except CommunicationError as error:
        raise CommunicationError(f"{error}. state_dict() must be called on every rank") from None
    if as_view:
        snapshot = _Snapshot(array, None)
        value: Tensor = _LargeValue(snapshot)
    else:
        value = array.read(0, array.shape[0])
        snapshot = _Snapshot(array, value.detach())
        value.copy_ = snapshot.copy_
        # It pickles as the plain tensor that it is.
        value.__getstate__ = dict
    parts = _Parts(snapshot)
    for name in CHECKPOINT_PROTOCOL:
        setattr(value, name, getattr(parts, name))
    return value


def check_value(array: Array, value: Any, what: str) -> None:
    if not isinstance(value, Tensor):
        array.tables.refuse(f"{what} must be a tensor, not a {type(value).__name__}")
    if tuple(value.size()) != array.shape:
        array.tables.refuse(f"{what} must have the shape {array.shape}, not {tuple(value.size())}")


def load_value(array: Array, value: Tensor) -> None:
    """It is collective if the value is a view, a DTensor or a ShardedTensor."""
    if isinstance(value, _LargeValue) and value.array.is_present_state_of(array):
        return
    if hasattr(value, "full_tensor"):
        value = value.full_tensor()
    for first, end in array.chunks():
        sharded = hasattr(value, "local_shards")
        rows = _joined_shards(value, first, end) if sharded else value.detach()[first:end]
        array.write(first, rows.copied() if isinstance(rows, TableView) else rows)


def _joined_shards(value: Any, first: int, end: int) -> Tensor:
    """Collective. Returns some rows of a ShardedTensor on every rank."""
    group = value._process_group
    device = "cpu" if "cpu:" in dist.get_backend_config(group) else "cuda"
    rows = torch.zeros(end - first, *value.size()[1:], dtype=torch.float32, device=device)
    for shard in value.local_shards():
        top, *left = shard.metadata.shard_offsets
        part = shard.tensor.detach()[max(first - top, 0) : max(end - top, 0)]
        corner = max(top - first, 0), *left
        rows[tuple(slice(at, at + size) for at, size in zip(corner, part.shape, strict=True))] = (
            part
        )
    dist.all_reduce(rows, group=group)
    return rows


class _Snapshot(Array):
    """An array as it was at one time: a copy, or the live array for as long as it is unchanged.

    Writes go to both.
    """

    def __init__(self, array: Array, whole: Tensor | None) -> None:
        self.name, self.shape, self.dtype = array.name, array.shape, array.dtype
        self.whole = whole
        #: This is None in a copy of the snapshot, which is tied to no table.
        self.live: Array | None = array
        self._version = array.version()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"live": None}

    @property
    def tables(self) -> Any:  # type: ignore[override]
        return self._live().tables

    def is_current(self) -> bool:
        return self.live is None or self._version == self.live.version()

    def is_present_state_of(self, array: Array) -> bool:
        return (
            self.is_current() and type(array) is type(self.live) and vars(array) == vars(self.live)
        )

    def read(self, first: int, end: int) -> Tensor:
        if self.whole is not None:
            return self.whole[first:end]
        if not self.is_current():
            raise RuntimeError(
                f"table {self.name!r} has changed since state_dict(), which holds no copy of one "
                "so large: call that again, or clone its values at once"
            )
        return self._live().read(first, end)

    def write(self, first: int, values: Tensor) -> None:
        if self.whole is not None:
            self.whole[first : first + len(values)] = values
        if self.live is not None:
            self.live.write(first, values)
            self._version = self.live.version()

    def barrier(self) -> None:
        """Does nothing, since the ranks load a checkpoint's chunks in no common order."""

    def copy_(self, source: Tensor, non_blocking: bool = False) -> Tensor:
        TableView(self).copy_(source.detach())
        assert self.whole is not None
        return self.whole

    def _live(self) -> Array:
        assert self.live is not None
        return self.live


class _LargeValue(TableView):
    array: _Snapshot

    def new_empty(self, size: Any, **options: Any) -> Tensor:
        """`async_save` calls this to stage a tensor without memory, and copies its attributes."""
        if size == self.shape and options == {"device": "cpu"}:
            return TableView(self.array)
        return torch.empty(0, dtype=self.dtype).new_empty(size, **options)


class _Parts:
    """A value in chunks of rows, as torch.distributed.checkpoint asks for it."""

    def __init__(self, snapshot: _Snapshot) -> None:
        self.snapshot = snapshot
        rows, ranks = snapshot.shape[0], snapshot.tables.world_size
        shares = [snapshot.chunks(rows * r // ranks, rows * (r + 1) // ranks) for r in range(ranks)]
        #: These map a chunk's first row to its end, for all chunks and for this rank's share.
        self.chunks = dict(chunk for share in shares for chunk in share)
        self.share = dict(shares[snapshot.tables.rank])
        #: The rows of this rank's share, once they have been read for a save.
        self.staged: dict[int, Tensor] | None = None
        self.loads = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as that of `async_save`, takes this rank's share along."""
        if self.snapshot.whole is not None or self.snapshot.live is None:
            return vars(self)
        return vars(self) | {"staged": self._read_share(self.snapshot.live)}

    def __create_write_items__(self, fqn: str, value: Any) -> list[Any]:
        """The rows are saved as they are now, like the dense parameters beside them.

        That is collective, unless a copy has them. Then every rank offers all its chunks, and the
        planner shares them out.
        """
        from torch.distributed.checkpoint import metadata, planner

        self.loads = False
        if (live := self.snapshot.live) is not None:
            copied = self.snapshot.whole is not None and self.snapshot.is_current()
            # The writer asks for chunks in an order of its own, in which no peer could answer.
            alone = live.tables.world_size == 1 and self.snapshot.is_current()
            self.staged = None if copied or alone else self._read_share(live)
        properties = metadata.TensorProperties(self.snapshot.dtype)
        return [
            planner.WriteItem(
                metadata.MetadataIndex(fqn, chunk.offsets),
                planner.WriteItemType.SHARD,
                tensor_data=planner.TensorWriteData(chunk, properties, value.shape),
            )
            for chunk in self._described(self.chunks if self.staged is None else self.share)
        ]

    def __create_chunk_list__(self) -> list[Any]:
        """A rank has rows in every saved chunk, so it goes through them all and keeps its own."""
        self.loads = True
        return self._described({0: self.snapshot.shape[0]})

    def __get_tensor_shard__(self, index: Any) -> Tensor:
        if self.loads:
            return TableView(self.snapshot)
        first = index.offset[0]
        if self.staged is not None:
            return self.staged.pop(first)
        return self.snapshot.read(first, self.chunks[first])

    def _read_share(self, array: Array) -> dict[int, Tensor]:
        own = list(self.share.items())
        rounds = max(array.tables.gather("a save", len(own)))
        chunks = [array.read(*chunk) for chunk in own + [(0, 0)] * (rounds - len(own))]
        return dict(zip(self.share, chunks, strict=False))

    def _described(self, chunks: dict[int, int]) -> list[Any]:
        from torch.distributed.checkpoint.metadata import ChunkStorageMetadata

        rest = self.snapshot.shape[1:]
        return [
            ChunkStorageMetadata(
                torch.Size([first, *(0 for _ in rest)]), torch.Size([end - first, *rest])
            )
            for first, end in chunks.items()
        ]
