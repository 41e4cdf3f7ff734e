"""Any number of tables as one nn.Module."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .. import embeddings, records
from .engine import Batch, Engine, collection_of
from .jagged import expand, pick_features, pick_inverse, sizes_of
from .lookup_module import dtype_name
from .table import Table, TableDict
from .trained_module import TrainedModule, communicator_of, updates_in_backward


def split_by_feature(
    output: Tensor | list[Tensor], tables: Iterable[records.Table]
) -> dict[str, Tensor]:
    features = [(name, table) for table in tables for name in table.features]
    uses = Counter(name for name, _ in features)
    names = [f"{name}@{table.name}" if uses[name] > 1 else name for name, table in features]
    if isinstance(output, Tensor):
        if any(table.pooling == "none" for _, table in features):
            raise ValueError(
                "without pooling, the output has a row for each id and no columns to split"
            )
        output = list(output.split([table.dim for _, table in features], dim=1))
    return dict(zip(names, output, strict=True))


def add_collections(
    module: torch.nn.Module, tables: Iterable[records.Table], holders: Mapping[str, Any]
) -> None:
    collections: dict[str, dict[str, Any]] = {}
    for table in tables:
        collections.setdefault(collection_of(table), {})[table.name] = holders[table.name]
    for name, members in collections.items():
        module.add_module(name, TableDict(members))


class Prepared:
    """A batch whose features are in the tables' order, and whose ids have reached their owners.

    It is no dataclass, since FSDP would copy one and cast its tensors.
    """

    def __init__(self, tables: Engine, batch: Batch, inverse: Tensor | None) -> None:
        self._ids: Any = batch[0]
        self._batch = tables.prepare_batch(batch)
        #: If the features have their own numbers of bags: for each feature and sample, its bag.
        self._inverse = inverse

    def _record_stream(self, stream: Any = None) -> None:
        """Its tensors may have been allocated on another stream than this one, or the current."""
        for each in (*self._batch, self._ids, self._inverse):
            if isinstance(each, Tensor) and each.is_cuda:
                each.record_stream(stream or torch.cuda.current_stream(each.device))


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
        #: Each feature's dim, and whether it is pooled.
        self._kinds = [
            (table.dim, table.pooling != "none")
            for table in tables.tables.values()
            for _ in table.features
        ]
        add_collections(self, tables.tables.values(), holders)

    def forward(
        self,
        indices: Any,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        *,
        batch_sizes: Sequence[int] | Tensor | None = None,
    ) -> Any:
        """Takes a batch as `tbe_runtime.Embeddings` does, a KeyedJaggedTensor, or a `Prepared`."""
        rest = offsets, weights, feature_requires_grad, batch_sizes
        if not isinstance(indices, Prepared):
            return self._outputs(*self._batch_of(indices, *rest))
        if any(each is not None for each in rest):
            self.tables.refuse("a prepared batch already holds its offsets and weights")
        return self._outputs_of_prepared(indices)

    @torch.compiler.disable
    def prepare(
        self,
        indices: Any,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        *,
        batch_sizes: Sequence[int] | Tensor | None = None,
    ) -> Prepared:
        """Collective. Sends a later forward's ids to their owners, and fills the caches."""
        self._check_not_under_join()
        (ids, offsets, weights, flags, sizes), inverse = self._batch_of(
            indices, offsets, weights, feature_requires_grad, batch_sizes
        )
        # Forward reads the offsets again, and by then a loader may have refilled its tensor.
        return Prepared(self.tables, (ids, offsets.clone(), weights, flags, sizes), inverse)

    def extra_repr(self) -> str:
        return f"{len(self.tables.tables)} tables, {self.tables.optimizer}, {self.tables.hardware}"

    def split(self, output: Tensor | list[Tensor]) -> dict[str, Tensor]:
        """Names each feature's output. One that reads several tables is `feature@table`."""
        return split_by_feature(output, self.tables.tables.values())

    def _batch_of(
        self,
        indices: Any,
        offsets: Tensor | None,
        weights: Tensor | None,
        flags: Tensor | None,
        batch_sizes: Any,
    ) -> tuple[Batch, Tensor | None]:
        """Returns the batch, and its inverse indices."""
        sizes = self._listed(batch_sizes)
        if offsets is None and weights is None and hasattr(indices, "weights_or_none"):
            if sizes is not None:
                self.tables.refuse("a KeyedJaggedTensor already holds its batch sizes")
            batch, inverse = self._keyed_batch(indices, flags)
            if inverse is not None and not self._features:
                self.tables.refuse("inverse indices name bags, and so need tables with pooling")
            return batch, inverse
        if not isinstance(indices, Tensor) or not isinstance(offsets, Tensor):
            self.tables.refuse("a batch is tensors of indices and offsets, or a KeyedJaggedTensor")
        return (indices, offsets, weights, flags, sizes), None

    def _keyed_batch(
        self, features: Any, flags: Tensor | None = None, is_weighted: bool = True
    ) -> tuple[Batch, Tensor | None]:
        """Returns a KeyedJaggedTensor's batch, and its inverse indices."""
        ids, offsets, weights, sizes = self._unpack(features)
        inverse = None if sizes is None else self._inverse_of(features, sizes)
        return (ids, offsets, weights if is_weighted else None, flags, sizes), inverse

    def _outputs(self, batch: Batch, inverse: Tensor | None) -> Any:
        output, (_, offsets, _, _, sizes) = self._pool(*batch), batch
        if sizes is None and self._dim:
            return output
        outputs = self._by_feature(output, offsets, sizes)
        return outputs if inverse is None else expand(outputs, inverse)

    @torch.compiler.disable
    def _outputs_of_prepared(self, prepared: Prepared) -> Any:
        self._check_not_under_join()
        prepared._record_stream()
        return self._outputs(prepared._batch, prepared._inverse)

    def _check_not_under_join(self) -> None:
        if self._trainer.announcer is not None:
            raise RuntimeError(
                "under Join, a rank that has run out of batches has none to prepare: pass each "
                "batch to the module itself"
            )

    def _listed(self, sizes: Any) -> list[int] | None:
        if sizes is None or isinstance(sizes, list | tuple):
            return None if sizes is None else list(sizes)
        if not hasattr(sizes, "tolist") or sizes.ndim != 1:
            self.tables.refuse("batch_sizes must be a list with a number for each feature")
        return list(sizes.tolist())

    def _by_feature(self, output: Tensor, offsets: Tensor, sizes: list[int] | None) -> list[Tensor]:
        bags = sizes or [(offsets.shape[0] - 1) // len(self._names)] * len(self._names)
        ids = bags if self._features else offsets[[0, *accumulate(bags)]].diff().tolist()
        shapes = [
            (bags[f] if pooled else ids[f], dim) for f, (dim, pooled) in enumerate(self._kinds)
        ]
        # Unlike those of split, these parts may be changed in place.
        parts = output.view(-1).unsafe_split_with_sizes([rows * dim for rows, dim in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def _inverse_of(self, batch: Any, sizes: list[int]) -> Tensor | None:
        if (inverse := batch.inverse_indices_or_none()) is None:
            return None
        keys, bags = inverse
        self._check_keys(keys, "the batch's inverse indices have")
        return pick_inverse(self._handle, bags, [keys.index(name) for name in self._names], sizes)

    def _check_keys(self, keys: list[str], subject: str) -> None:
        if missing := [name for name in self._names if name not in keys]:
            self.tables.refuse(f"{subject} no feature {missing[0]!r}, only {keys}")

    def _unpack(self, batch: Any) -> tuple[Tensor, Tensor, Tensor | None, list[int] | None]:
        keys, sizes = list(batch.keys()), sizes_of(batch)
        indices, offsets, weights = batch.values(), batch.offsets(), batch.weights_or_none()
        if keys == self._names:
            return indices, offsets, weights, sizes
        self._check_keys(keys, "the batch has")
        order = [keys.index(name) for name in self._names]
        places, offsets = pick_features(
            self._handle, (indices, offsets, weights), len(keys), order, sizes
        )
        weights = None if weights is None else weights[places]
        return (
            indices[places],
            offsets,
            weights,
            None if sizes is None else [sizes[f] for f in order],
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        """Checks every table before the first is written."""
        for name, table in self.tables.tables.items():
            own = f"{prefix}{collection_of(table)}.{name}."
            # `tbe export` gives every table these keys, pooled or not.
            for part in ("weight", "keys"):
                if (exported := f"{prefix}embedding_bags.{name}.{part}") in state_dict:
                    state_dict.setdefault(own + part, state_dict.pop(exported))
            getattr(self, collection_of(table))[name]._check_state(state_dict, own)
        super()._load_from_state_dict(state_dict, prefix, *others)
