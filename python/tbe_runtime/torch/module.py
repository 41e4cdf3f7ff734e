"""Any number of tables as one nn.Module."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .. import embeddings, records
from .arrays import Rows
from .engine import Engine
from .jagged import pick_features
from .lookup_module import dtype_name
from .state_values import check_value
from .table import Table, TableDict
from .trained_module import TrainedModule, communicator_of, updates_in_backward


def split_by_feature(output: Tensor, tables: Iterable[records.Table]) -> dict[str, Tensor]:
    features = [(name, table) for table in tables for name in table.features]
    uses = Counter(name for name, _ in features)
    dims = {
        f"{name}@{table.name}" if uses[name] > 1 else name: table.dim for name, table in features
    }
    return dict(zip(dims, output.split(list(dims.values()), dim=1), strict=True))


class Embeddings(TrainedModule):
    """Sharded tables that train as `nn.EmbeddingBag(sparse=True)` would, under `self.optimizer`.

    `config` is as for `tbe_runtime.Embeddings`, which is at hand as `tables`. They span the
    `communicator`, or a process group given in its place; by default that of torch.distributed if
    there is one, and otherwise the ranks of mpirun. With `update="backward"`, each backward pass
    ends with an update, and no step is needed.

    Forward, the update, `state_dict` and `load_state_dict` are collective. Gradients are averaged
    over the ranks, unless a `gradient_scale` is given, which multiplies their sum.
    """

    def __init__(
        self,
        config: embeddings.Settings,
        communicator: Any = None,
        output_dtype: torch.dtype = torch.float32,
        *,
        update: str = "step",
    ) -> None:
        super().__init__()
        in_backward, dtype = updates_in_backward(update), getattr(torch, dtype_name(output_dtype))
        tables = Engine(config, communicator_of(communicator))
        holders = {name: Table(tables, name) for name in tables.tables}
        self._start(tables, list(holders.values()), communicator, in_backward)
        self._output_dtype = dtype
        self._names = list(tables.features)
        self.add_module(tables.collection, TableDict(holders))

    def forward(
        self,
        indices: Any,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
    ) -> Tensor:
        """Takes a batch as `tbe_runtime.Embeddings` does, or a KeyedJaggedTensor of TorchRec."""
        if offsets is None and weights is None and hasattr(indices, "weights_or_none"):
            indices, offsets, weights = self._unpack(indices)
        if not isinstance(indices, Tensor) or not isinstance(offsets, Tensor):
            self.tables.refuse(
                "forward takes tensors of indices and offsets, or a KeyedJaggedTensor"
            )
        return self._pool(indices, offsets, weights, feature_requires_grad)

    def extra_repr(self) -> str:
        return f"{len(self.tables.tables)} tables, {self.tables.optimizer}, {self.tables.hardware}"

    def split(self, output: Tensor) -> dict[str, Tensor]:
        """Splits a pooled output by feature. One that reads several tables is `feature@table`."""
        if not self._features:
            raise ValueError(
                "without pooling, the output has a row for each id and no columns to split"
            )
        return split_by_feature(output, self.tables.tables.values())

    def _unpack(self, batch: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        keys = list(batch.keys())
        if batch.variable_stride_per_key():
            self.tables.refuse("all features of a batch must have the same number of samples")
        indices, offsets, weights = batch.values(), batch.offsets(), batch.weights_or_none()
        if keys == self._names:
            return indices, offsets, weights
        if missing := [name for name in self._names if name not in keys]:
            self.tables.refuse(f"the batch has no feature {missing[0]!r}, only {keys}")
        order = [keys.index(name) for name in self._names]
        places, offsets = pick_features(self._handle, (indices, offsets, weights), len(keys), order)
        return indices[places], offsets, None if weights is None else weights[places]

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """Checks every table before the first is written."""
        for name in self.tables.tables:
            if (key := f"{prefix}{self.tables.collection}.{name}.weight") in state_dict:
                check_value(Rows(self.tables, name), state_dict[key], key)
        super()._load_from_state_dict(state_dict, prefix, *others)
