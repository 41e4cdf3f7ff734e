"""`Embedding` and `EmbeddingBag`, with the constructors and calls of PyTorch's."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..communicators import Communicator
from ..errors import ConfigError
from .engine import Engine
from .padding import PaddedEngine
from .table import Table
from .trained_module import TrainedModule, communicator_of, updates_in_backward

Section = Mapping[str, Any] | None

#: Modules share their process group's communicator, since a model may have dozens of them and each
#: communicator has sockets and threads.
_of_groups: weakref.WeakKeyDictionary[Any, Communicator | None] = weakref.WeakKeyDictionary()
_FIXED_OPTIONS = ("max_norm", "mode", "padding_idx", "scale_grad_by_freq")
_DERIVED_KEYS = ("name", "rows", "dim", "features", "pooling", "padding_id", "init_range")
#: A key table's rows start uniform, with the variance of PyTorch's normal ones.
_RANGE_OF_UNIT_VARIANCE = 3**0.5


def _shared_communicator(given: Any) -> Communicator | None:
    group = dist.group.WORLD if given is None else given
    if group is None or isinstance(group, Communicator):
        return group
    if group not in _of_groups:
        _of_groups[group] = communicator_of(group)
    return _of_groups[group]


def _runtime_on(device: Any) -> dict[str, Any]:
    chosen = None if device is None else torch.device(device)
    if chosen is None or chosen.type == "meta":
        return {}
    return {"backend": chosen.type, "gpu": chosen.index if chosen.type == "cuda" else None}


class _Replacement(TrainedModule, Table):
    def _build(
        self,
        shape: tuple[int, int],
        mode: str | None,
        padding_idx: int | None,
        unsupported: dict[str, Any],
        weight: Tensor | None,
        device: Any,
        dtype: torch.dtype | None,
        optimizer: Section = None,
        table: Section = None,
        runtime: Section = None,
        communicator: Any = None,
        update: str = "step",
    ) -> None:
        rows, dim = shape
        in_backward = updates_in_backward(update)
        table = dict(table or {})
        has_keys = table.get("ids") == "key"
        _check(shape, padding_idx, unsupported, weight, table)
        padding = padding_idx if padding_idx is None or has_keys else padding_idx % rows
        own = {
            "name": "weight",
            "rows": rows,
            "dim": dim,
            "pooling": mode or "sum",
            "init_range": table.get("init_range", _RANGE_OF_UNIT_VARIANCE) if has_keys else 0,
            "padding_id": padding,
        }
        config = {
            "tables": [{"sharding": "row"} | table | own],
            "optimizer": optimizer,
            "runtime": _runtime_on(device) | dict(runtime or {}),
        }
        # The seed serves only stochastic rounding. Drawing one would shift every later draw.
        arguments = config, _shared_communicator(communicator), torch.initial_seed() % 2**53
        tables = (
            Engine(*arguments)
            if padding is None
            else PaddedEngine(*arguments, shows_row=mode is None and not has_keys)
        )
        if weight is not None:
            device, dtype = device or weight.device, dtype or weight.dtype
        Table.__init__(self, tables, "weight", device, dtype, guarded=True)
        self._start(tables, [self], communicator, in_backward)
        self.num_embeddings, self.embedding_dim, self.padding_idx = rows, dim, padding
        self.max_norm, self.norm_type, self.scale_grad_by_freq = None, 2.0, False
        if weight is None:
            self.reset_parameters()
        else:
            self.weight.data = weight

    def reset_parameters(self) -> None:
        """Collective. A key table forgets its keys, whose rows then start afresh."""
        if self._has_keys:
            self.tables.set_keys("weight", [])
            counters = self.tables.key_history("weight").counters
            self.tables.set_keys("weight", [], counters=0 * counters)
        else:
            super().reset_parameters()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED_OPTIONS and value != vars(self).get(name, value):
            raise AttributeError(f"{name} cannot change once the table is built")
        super().__setattr__(name, value)


def _check(
    shape: tuple[int, int],
    padding_idx: int | None,
    unsupported: dict[str, Any],
    weight: Tensor | None,
    table: Mapping[str, Any],
) -> None:
    if unsupported["max_norm"] is not None:
        raise ConfigError(
            'max_norm is not supported, since a lookup changes no row: optimizer={"max_norm": ...} '
            "limits each row when it is updated"
        )
    if unsupported["scale_grad_by_freq"]:
        raise ConfigError("scale_grad_by_freq is not supported")
    has_keys = table.get("ids") == "key"
    if has_keys and weight is not None:
        raise ConfigError("a key table starts with no rows: give it some with tables.write_rows")
    if padding_idx is not None and not has_keys and not -shape[0] <= padding_idx < shape[0]:
        raise ConfigError(f"padding_idx is {padding_idx}, and the table has {shape[0]} rows")
    if weight is not None and tuple(weight.shape) != shape:
        raise ConfigError(f"the weight must have the shape {shape}, not {tuple(weight.shape)}")
    for key in _DERIVED_KEYS:
        if key in table and not (has_keys and key == "init_range"):
            raise ConfigError(
                f"table cannot have {key}: the module's arguments and weight decide it"
            )


class Embedding(_Replacement, nn.Embedding):
    """`nn.Embedding`, sharded by rows over the ranks and trained by `self.optimizer`.

    Beside PyTorch's arguments it takes `optimizer`, `table` and `runtime`, which are dicts with the
    keys of those parts of a job file, and `communicator` and `update` as `Embeddings` does. With
    `table={"ids": "key"}` it takes any int64, and `num_embeddings` is the most keys that it holds.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **settings: Any,
    ) -> None:
        unsupported = {"max_norm": max_norm, "scale_grad_by_freq": scale_grad_by_freq}
        shape = num_embeddings, embedding_dim
        self._build(shape, None, padding_idx, unsupported, _weight, device, dtype, **settings)
        self.sparse = sparse
        self.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        **settings: Any,
    ) -> "Embedding":
        """Every rank passes the whole table, and keeps a copy of its own rows."""
        rows, dim = _shape_of(embeddings)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, dim, *options, embeddings, freeze, **settings)

    def forward(self, input: Tensor) -> Tensor:
        ids = input.reshape(-1)
        offsets = torch.arange(ids.shape[0] + 1, dtype=ids.dtype, device=ids.device)
        return self._pool(ids, offsets, None).view(*input.shape, self.embedding_dim)


class EmbeddingBag(_Replacement, nn.EmbeddingBag):
    """`nn.EmbeddingBag`, sharded and trained as `Embedding` is, for the modes "sum" and "mean"."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **settings: Any,
    ) -> None:
        if mode not in ("sum", "mean"):
            raise ConfigError(f'mode = {mode!r} is not supported: choose "sum" or "mean"')
        unsupported = {"max_norm": max_norm, "scale_grad_by_freq": scale_grad_by_freq}
        shape = num_embeddings, embedding_dim
        self._build(shape, mode, padding_idx, unsupported, _weight, device, dtype, **settings)
        self.mode, self.sparse, self.include_last_offset = mode, sparse, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        **settings: Any,
    ) -> "EmbeddingBag":
        """Every rank passes the whole table, and keeps a copy of its own rows."""
        rows, dim = _shape_of(embeddings)
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, embeddings
        made = cls(rows, dim, *options, include_last_offset, padding_idx, **settings)
        made.requires_grad_(not freeze)
        return made

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = per_sample_weights
        if weights is not None and weights.shape != input.shape:
            self.tables.refuse("per_sample_weights must have the shape of the input")
        if input.is_nested and offsets is None:
            offsets, input = input.offsets(), input.values()
            weights = None if weights is None else weights.values()
        elif input.dim() == 2 and offsets is None:
            bags = torch.arange(input.shape[0] + 1, dtype=input.dtype, device=input.device)
            offsets = bags * input.shape[1]
        elif input.dim() != 1 or offsets is None or offsets.dim() != 1:
            self.tables.refuse("the input must have two dimensions, or one and a list of offsets")
        elif not self.include_last_offset:
            offsets = nn.functional.pad(offsets, (0, 1), value=input.shape[0])
        if weights is not None and self.mode != "sum":
            self.tables.refuse('per_sample_weights need mode="sum", as in PyTorch')
        return self._pool(
            input.reshape(-1), offsets, None if weights is None else weights.reshape(-1)
        )


def _shape_of(embeddings: Tensor) -> tuple[int, int]:
    if embeddings.dim() != 2:
        raise ConfigError(f"embeddings must have two dimensions, not {embeddings.dim()}")
    return embeddings.shape[0], embeddings.shape[1]
