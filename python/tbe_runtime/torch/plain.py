"""A copy of a model whose tables are PyTorch's own."""

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from ..records import Table
from .arrays import Rows
from .engine import collection_of
from .fbgemm import SplitTableBatchedEmbeddingBagsCodegen
from .jagged import expand, sizes_of
from .lookup_module import LookupModule
from .module import Embeddings, add_collections, split_by_feature
from .optimizer import FusedOptimizer
from .replacements import Embedding, EmbeddingBag


def to_plain(model: nn.Module) -> Any:
    """Collective. Each rank gets all rows. The copy can be exported, pickled and copied again."""
    while isinstance(model, nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model._orig_mod if hasattr(model, "_orig_mod") else model.module
    copies: dict[int, Any] = {}
    for module in model.modules():
        if isinstance(module, LookupModule):
            plain = copies[id(module)] = _plain(module).train(module.training)
            vars(plain).update(
                {k: v.copy() for k, v in vars(module).items() if k.startswith("_forward_")}
            )
            copies[id(module.tables)] = None
        copies |= {id(v): None for v in vars(module).values() if isinstance(v, FusedOptimizer)}
    return copy.deepcopy(model, copies)


def _plain(module: Any) -> nn.Module:
    kinds = Embedding, EmbeddingBag, Embeddings, SplitTableBatchedEmbeddingBagsCodegen
    kind = next(each for each in kinds if isinstance(module, each))
    own = any(each.numel() for each in (*module.parameters(), *module.buffers()))
    if own or type(module).forward is not kind.forward:
        raise TypeError(
            f"{type(module).__name__} adds to tbe's {kind.__name__}, and to_plain would lose that: "
            "let it hold the tables as an attribute instead"
        )
    if kind not in (Embedding, EmbeddingBag):
        return PlainEmbeddings(module)
    padding = module.padding_idx
    if module._has_keys and padding is not None:
        padding = -1
    if kind is Embedding:
        plain = nn.Embedding.from_pretrained(*_weight(module, "weight"), padding)
    else:
        plain = nn.EmbeddingBag.from_pretrained(
            *_weight(module, "weight"),
            mode=module.mode,
            include_last_offset=module.include_last_offset,
            padding_idx=padding,
        )
    return _ByKey(plain, module.tables, "weight") if module._has_keys else plain


class _ByKey(nn.Module):
    """Looks keys up in a plain table, whose last two rows are for unknown keys and for padding."""

    def __init__(self, plain: nn.Module, tables: Any, name: str) -> None:
        super().__init__()
        self.plain, self.padding_id = plain, tables.tables[name].padding_id
        self.register_buffer("keys", torch.from_numpy(tables.keys(name)).to(plain.weight.device))

    @property
    def weight(self) -> Tensor:
        return self.plain.weight

    def forward(self, input: Tensor, *others: Any, **options: Any) -> Tensor:
        count = self.keys.shape[0]
        rows = _search(self.keys, input.long())
        found = nn.functional.pad(self.keys, (0, 1))[rows] == input
        rows = torch.where(found, rows, count)
        if self.padding_id is not None:
            rows = torch.where(input == self.padding_id, count + 1, rows)
        return self.plain(rows, *others, **options)


def _search(keys: Tensor, ids: Tensor) -> Tensor:
    """Counts the keys below each id, as `searchsorted` would. ONNX lacks that."""
    below = torch.zeros_like(ids)
    for bit in reversed(range(len(keys).bit_length())):
        more = (below + (1 << bit)).clamp(max=len(keys))
        below = torch.where(keys[more - 1] < ids, more, below)
    return below


def _weight(module: Any, table: str) -> tuple[Tensor, bool]:
    """Returns the rows, and whether they are frozen."""
    if module.tables.tables[table].has_keys:
        values = nn.functional.pad(torch.from_numpy(module.tables.read_table(table)), (0, 0, 0, 2))
    else:
        rows = Rows(module.tables, table)
        values = rows.read(0, rows.shape[0])
    if isinstance(module, SplitTableBatchedEmbeddingBagsCodegen):
        return values.to(module.current_device), False
    trainer, number = module._trainer, list(module.tables.tables).index(table)
    placeholder = trainer.slots[number].placeholder
    frozen = trainer.groups.frozen[number] or not placeholder.requires_grad
    device = "cpu" if placeholder.is_meta else placeholder.device
    return values.to(device, placeholder.dtype), frozen


class PlainEmbeddings(nn.Module):
    """It takes the batches of `Embeddings`, and names its tables alike."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        tables: list[Table] = list(module.tables.tables.values())
        self.records = tables
        self.pooled, self.bad_ids = module.tables.pooled, module.tables.bad_ids_rule
        self.by_feature = module.tables.by_feature
        #: Each feature's name and table, in the order of a batch.
        self.features = [(name, table) for table in tables for name in table.features]
        if isinstance(module, Embeddings):
            self.output_dtype = module._output_dtype
        else:
            self.output_dtype = getattr(torch, module._dtype)
            self.features.sort(key=lambda feature: int(feature[0]))
        plain = {table.name: _plain_table(module, table) for table in tables}
        add_collections(self, tables, plain)

    def forward(
        self,
        indices: Any,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        *,
        batch_sizes: Sequence[int] | None = None,
    ) -> Any:
        names = [name for name, _ in self.features]
        keys = inverse = None
        if offsets is None:
            batch, keys, batch_sizes = indices, list(indices.keys()), sizes_of(indices)
            indices, offsets, weights = batch.values(), batch.offsets(), batch.weights_or_none()
            inverse = None if batch_sizes is None else batch.inverse_indices_or_none()
        count = len(keys or names)
        sizes = [(offsets.shape[0] - 1) // count] * count if batch_sizes is None else batch_sizes
        firsts = [0, *accumulate(sizes)]
        outputs = []
        for number, (name, table) in enumerate(self.features):
            key = number if keys is None else keys.index(name)
            bounds = offsets[firsts[key] : firsts[key + 1] + 1].long()
            places = torch.arange(indices.shape[0], device=indices.device)
            places = places[(places >= bounds[0]) & (places < bounds[-1])]
            factors = None if weights is None else weights[places]
            if factors is not None and feature_requires_grad is not None:
                factors = torch.where(feature_requires_grad[number] != 0, factors, factors.detach())
            output = self._pool(table, indices[places].long(), bounds - bounds[0], factors)
            outputs.append(
                output.to(self.output_dtype) if output.dtype == torch.float32 else output
            )
        if inverse is not None:
            return expand(outputs, inverse[1][[inverse[0].index(name) for name in names]])
        if self.by_feature or batch_sizes is not None:
            return outputs
        return torch.cat(outputs, dim=1 if self.pooled else 0)

    def split(self, output: Tensor | list[Tensor]) -> dict[str, Tensor]:
        return split_by_feature(output, self.records)

    def _pool(self, record: Table, ids: Tensor, bounds: Tensor, factors: Tensor | None) -> Tensor:
        table = getattr(self, collection_of(record))[record.name]
        ids, counted = self._read(record, ids)
        if counted is not None:
            factors = counted if factors is None else factors * counted
        factors = None if factors is None else factors.to(table.weight.dtype)
        if record.pooling == "none":
            return table(ids) if factors is None else table(ids) * factors[:, None]
        sums = table(ids, bounds[:-1], factors)
        if record.pooling != "mean":
            return sums
        if counted is not None:
            bounds = nn.functional.pad(counted.long().cumsum(0), (1, 0))[bounds]
        return sums / (bounds[1:] - bounds[:-1]).clamp(min=1)[:, None]

    def _read(self, table: Table, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the rows of the ids and, if some may be left out, whether each counts."""
        counted = None if table.padding_id is None else ids != table.padding_id
        if self.bad_ids != "error" and not table.has_keys:
            good = (ids >= 0) & (ids < table.rows)
            ids = torch.where(good, ids, 0)
            if self.bad_ids == "skip" or table.padding_id == 0:
                counted = good if counted is None else counted & good
        return (ids, None) if counted is None else (torch.where(counted, ids, 0), counted)


def _plain_table(module: Any, table: Table) -> nn.Module:
    weight, frozen = _weight(module, table.name)
    if table.pooling == "none":
        plain = nn.Embedding.from_pretrained(weight, frozen)
    else:
        plain = nn.EmbeddingBag.from_pretrained(weight, frozen, mode="sum")
    return _ByKey(plain, module.tables, table.name) if table.has_keys else plain
