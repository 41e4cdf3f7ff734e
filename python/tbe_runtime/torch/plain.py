"""A copy of a model whose tables are PyTorch's own."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..records import Table
from .arrays import Rows
from .fbgemm import SplitTableBatchedEmbeddingBagsCodegen
from .lookup_module import LookupModule
from .module import Embeddings, split_by_feature
from .optimizer import FusedOptimizer
from .replacements import Embedding, EmbeddingBag
from .table import TableDict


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
    if kind is Embedding:
        return nn.Embedding.from_pretrained(*_weight(module, "weight"), module.padding_idx)
    if kind is EmbeddingBag:
        return nn.EmbeddingBag.from_pretrained(
            *_weight(module, "weight"),
            mode=module.mode,
            include_last_offset=module.include_last_offset,
            padding_idx=module.padding_idx,
        )
    return PlainEmbeddings(module)


def _weight(module: Any, table: str) -> tuple[Tensor, bool]:
    """Returns the rows, and whether they are frozen."""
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
    """It takes the batches of `Embeddings`, and has the same keys in its state dict."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        tables: list[Table] = list(module.tables.tables.values())
        self.records = tables
        self.pooled, self.bad_ids = module.tables.pooled, module.tables.bad_ids_rule
        #: Each feature's name, table and pooling, in the order of a batch.
        self.features = [(f, table.name, table.pooling) for table in tables for f in table.features]
        if isinstance(module, Embeddings):
            self.output_dtype = module._output_dtype
        else:
            self.output_dtype = getattr(torch, module._dtype)
            self.features.sort(key=lambda feature: int(feature[0]))
        self.collection = module.tables.collection
        plain = {table.name: self._table(*_weight(module, table.name)) for table in tables}
        self.add_module(self.collection, TableDict(plain))

    def forward(
        self,
        indices: Any,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
    ) -> Tensor:
        keys = None
        if offsets is None:
            batch, keys = indices, list(indices.keys())
            indices, offsets, weights = batch.values(), batch.offsets(), batch.weights_or_none()
        samples = (offsets.shape[0] - 1) // len(self.features if keys is None else keys)
        outputs = []
        for number, (name, table, pooling) in enumerate(self.features):
            first = (number if keys is None else keys.index(name)) * samples
            bounds = offsets[first : first + samples + 1].long()
            places = torch.arange(indices.shape[0], device=indices.device)
            places = places[(places >= bounds[0]) & (places < bounds[-1])]
            factors = None if weights is None else weights[places]
            if factors is not None and feature_requires_grad is not None:
                factors = torch.where(feature_requires_grad[number] != 0, factors, factors.detach())
            outputs.append(
                self._pool(table, pooling, indices[places].long(), bounds - bounds[0], factors)
            )
        output = torch.cat(outputs, dim=1 if self.pooled else 0)
        return output.to(self.output_dtype) if output.dtype == torch.float32 else output

    def split(self, output: Tensor) -> dict[str, Tensor]:
        return split_by_feature(output, self.records)

    def _table(self, weight: Tensor, frozen: bool) -> nn.Module:
        if self.pooled:
            return nn.EmbeddingBag.from_pretrained(weight, frozen, mode="sum")
        return nn.Embedding.from_pretrained(weight, frozen)

    def _pool(
        self, name: str, pooling: str, ids: Tensor, bounds: Tensor, factors: Tensor | None
    ) -> Tensor:
        table = getattr(self, self.collection)[name]
        counted = None
        if self.bad_ids != "error":
            good = (ids >= 0) & (ids < table.num_embeddings)
            ids = torch.where(good, ids, 0)
            counted = good.to(table.weight.dtype) if self.bad_ids == "skip" else None
        if not self.pooled:
            return table(ids) if counted is None else table(ids) * counted[:, None]
        if counted is not None:
            factors = counted if factors is None else factors * counted
        sums = table(ids, bounds[:-1], None if factors is None else factors.to(table.weight.dtype))
        if pooling != "mean":
            return sums
        if counted is not None:
            bounds = nn.functional.pad(counted.long().cumsum(0), (1, 0))[bounds]
        return sums / (bounds[1:] - bounds[:-1]).clamp(min=1)[:, None]
