"""The tables, with PyTorch's defaults and the calls that only its modules need."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._arrays import (
    FLOAT32,
    empty,
    pytorch_cuda,
    release_cached_gpu_memory,
    result_device,
    split,
    take,
)
from .._native import RowPart
from ..communicators import Communicator
from ..embeddings import Embeddings, Settings
from ..errors import ConfigError, InputError
from ..records import Table
from ..steps import Ticket

#: Indices or their ticket, offsets, per-sample weights, `feature_requires_grad` and `batch_sizes`.
Batch = tuple[Tensor | Ticket, Tensor, Tensor | None, Tensor | None, list[int] | None]
#: A lookup's ticket, the gradient of its output, a factor for each table, and its empty bags.
BatchGradient = tuple[Ticket, Tensor, list[float], Tensor | None]

BUILT_TOO_EARLY = (
    "these tables were built before torch.distributed.init_process_group, so each rank would train "
    "its own: build them after it. For tables that are meant to be local, pass "
    "communicator=tbe_runtime.in_process_communicators(1)[0]"
)

_IDS = (torch.int64, torch.int32)
_NO_FLAGS = np.empty(0, np.uint8)
#: The number of values that a rank reads at a time.
_CHUNK = 1 << 20


def _is_plain(ids: Tensor) -> bool:
    return bool(ids.is_cpu and ids.dtype in _IDS and ids.layout is torch.strided)


def _single(weights: Tensor | None) -> Tensor | None:
    return weights.float() if weights is not None and weights.dtype == torch.float64 else weights


def collection_of(table: Table) -> str:
    """Returns the name under which a module's state dict has the table, as in TorchRec."""
    return "embeddings" if table.pooling == "none" else "embedding_bags"


class Engine(Embeddings):
    """Without `seed`, and without one in the settings, it draws one from PyTorch's generator."""

    def __init__(
        self, config: Settings, communicator: Communicator | None, seed: int | None = None
    ) -> None:
        self._seed = seed
        # The planner takes the GPU's free memory for its budget.
        release_cached_gpu_memory()
        super().__init__(config, communicator)
        facts = self._native.describe()
        self.bad_ids_rule: str = facts["bad_ids"]
        self.spares_untouched_rows: bool = facts["spares_untouched_rows"]
        #: The tables whose `gradient_scale` was set after start-up. None stands for all.
        self.rescaled: set[str | None] = set()
        #: These counters tell whether rows may have changed. Writes are counted by table and part.
        self.updates_and_loads = 0
        self.writes: Counter[tuple[str, RowPart]] = Counter()
        #: By key table: the keys and the optimizer's state that were loaded since the last update.
        self.loaded_key_states: dict[str, tuple[Tensor, Tensor]] = {}
        self._has_warned_of_bad_ids = False

    def warn_of_bad_ids(self) -> None:
        """It warns once, when there has been one."""
        if not self._has_warned_of_bad_ids and self.bad_ids:
            self._has_warned_of_bad_ids = True
            warnings.warn("an id lay outside its table, and was read as row 0", stacklevel=3)

    def has_gradient_scale(self, table: str) -> bool:
        return not (
            self.rescaled.isdisjoint((None, table))
            and self._given.isdisjoint(
                ("optimizer.gradient_scale", f"tables.{table}.gradient_scale")
            )
        )

    def set_hyperparameters(self, table: str | None = None, **values: SupportsFloat) -> None:
        super().set_hyperparameters(table, **values)
        if "gradient_scale" in values:
            self.rescaled.add(table)

    def load(self, folder: str | os.PathLike[str]) -> None:
        super().load(folder)
        self.loaded_key_states.clear()
        self.updates_and_loads += 1
        self.writes.update((table, RowPart.SAVED_WEIGHTS) for table in self.tables)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Calls `prepare`. The result has the ticket in place of the ids."""
        indices, offsets, weights, flags, sizes = batch
        ticket = self.prepare(
            indices, offsets, _single(weights), feature_requires_grad=flags, batch_sizes=sizes
        )
        return ticket, offsets, weights, flags, sizes

    def look_up(self, batch: Batch, dtype: str) -> tuple[Tensor, Ticket]:
        """Calls `forward`, and puts the output on the device of the ids. By feature, it is flat."""
        indices, offsets, weights, flags, sizes = batch
        if isinstance(indices, Ticket):
            return self.forward(indices, dtype=dtype)[0].to(offsets.device), indices
        # On a CPU, NumPy's views are the quickest way in and out.
        direct = dtype == "float32" and _is_plain(indices) and _is_plain(offsets)
        bags = (indices.numpy(), offsets.numpy()) if direct else (indices, offsets)
        output, ticket = self.forward(
            *bags, _single(weights), feature_requires_grad=flags, batch_sizes=sizes, dtype=dtype
        )
        return torch.from_numpy(output) if direct else output.to(indices.device), ticket

    def empty_bags(self, batch: Batch) -> Tensor | None:
        """Returns a flag for each bag, or None if no bag is known to be empty."""
        offsets = batch[1]
        if not (self.pooled or self.by_feature):
            return None
        if not _is_plain(offsets):
            return offsets[1:] == offsets[:-1]
        # PyTorch's threads would go on spinning, on the cores that the tables need next.
        ends = offsets.numpy()
        flags = ends[1:] == ends[:-1]
        return torch.from_numpy(flags) if flags.any() else None

    def update(self, gradients: Sequence[BatchGradient], resting: Sequence[bool]) -> None:
        self._native.update(self._taken(gradients), [int(rests) for rests in resting])
        self.loaded_key_states.clear()
        self.updates_and_loads += 1

    def gradient_norms(self, gradients: Sequence[BatchGradient]) -> list[float]:
        return self._native.gradient_norms(self._taken(gradients))

    def weight_gradient(self, ticket: Ticket, gradient: Tensor) -> Tensor:
        result: Tensor = empty(result_device(gradient, self.gpu), (ticket._native.ids,), "float32")
        written = take(result, FLOAT32, "the result", self.gpu, written=True)[0]
        [(native, values, _, _)] = self._taken([(ticket, gradient, [], None)])
        self._native.weight_gradient(native, values, written)
        return result

    def zero_gradient(self, ticket: Ticket) -> Tensor:
        return torch.zeros(self._shape_of(ticket), dtype=torch.float32, device="cpu")

    def by_features(self, values: Tensor, ticket: Ticket) -> list[Tensor]:
        """Returns a matrix for each feature, of any array that is shaped like the output."""
        if self.pooled and not ticket._native.by_feature:
            return list(values.split(self._dims, dim=1))
        return split(values.reshape(-1), self._feature_shapes(ticket))

    def read_range(self, table: str, part: RowPart, first: int, into: Tensor) -> None:
        """Collective. Each rank may ask for other rows, and for none."""
        step = 1 + _CHUNK // max(into.shape[1], 1)
        self._follow_stream()
        for start in range(0, max(self.gather("read", len(into))), step):
            chunk = into[start : start + step]
            values = self._native.read_range(table, part, first + min(start, len(into)), len(chunk))
            chunk.copy_(torch.from_numpy(values).view(chunk.shape))

    def write_range(self, table: str, part: RowPart, first: int, values: Tensor) -> None:
        """Not collective. This rank stores the rows that it owns, and ignores the others."""
        taken = take(values.float(), FLOAT32, f"the values for {table!r}", -1)[0]
        self._follow_stream()
        self._native.write_range(table, part, first, taken)
        self.writes[table, part] += 1

    def write_state_columns(self, table: str, first: int, column: int, values: Tensor) -> None:
        """Works as `write_range` does, on the state's columns from `column` on."""
        taken = take(values.float(), FLOAT32, f"the values for {table!r}", -1)[0]
        self._follow_stream()
        self._native.write_state_columns(table, first, column, values.shape[1], taken)

    @property
    def table_steps(self) -> list[int]:
        return self._native.table_steps()

    @table_steps.setter
    def table_steps(self, steps: list[int]) -> None:
        self._native.set_table_steps(steps)

    def gather(self, call: str, value: Any) -> list[Any]:
        """Collective. Returns each rank's value, which JSON must be able to hold."""
        if self.world_size == 1:
            return [value]
        texts = self._native.gather(call, json.dumps(value))
        values = {text: json.loads(text) for text in set(texts)}
        return [values[text] for text in texts]

    def _results(self, out: Any, ticket: Ticket) -> Any:
        """Autograd takes one tensor, which the modules split."""
        return out

    def _write(self, table: str, state: bool, rows: Any, *ids: Any) -> None:
        super()._write(table, state, rows, *ids)
        self.writes[table, RowPart.STATE if state else RowPart.SAVED_WEIGHTS] += 1

    def _taken(self, gradients: Sequence[BatchGradient]) -> list[Any]:
        try:
            taken = [
                (ticket._native, self._gradient(ticket, gradient)[1], factors, self._flags(flags))
                for ticket, gradient, factors, flags in gradients
            ]
        except InputError as error:
            self.refuse(str(error))
        self._follow_stream(gradients[0][1])
        for _, *arrays in gradients:
            for each in arrays:
                if isinstance(each, Tensor) and each.is_cuda:
                    # It may have been allocated on another stream.
                    each.record_stream(torch.cuda.current_stream(each.device))
        return taken

    def _flags(self, flags: Tensor | None) -> Any:
        if flags is None:
            return _NO_FLAGS
        flags = flags.view(torch.uint8)
        return flags if flags.is_cuda and flags.device.index == self.gpu else flags.cpu().numpy()

    def _defaults(self, settings: tuple[bytes, bool]) -> tuple[int | None, int | None]:
        self._given = _native.given_keys(*settings)
        seed = self._seed
        if seed is None:
            seed = 0 if "seed" in self._given else int(torch.randint(2**53, (), device="cpu"))
        # Until a program has chosen, every rank's current device is 0.
        cuda = pytorch_cuda()
        return seed, cuda.current_device() if cuda else None

    def _report_missing_ranks(self) -> None:
        raise ConfigError(BUILT_TOO_EARLY)
