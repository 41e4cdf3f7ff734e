"""The tables as an nn.Module."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import embeddings
from .._arrays import VALUES, name_of
from ..communicators import Communicator
from ..errors import ConfigError
from .distributed import process_group_communicator
from .jagged import pick_features
from .ops import Eager, Trainer, handle_of


class TableModule(torch.nn.Module):
    """What both modules share. It has no parameters, so DDP and dense optimizers pass it by."""

    def __init__(
        self, tables: embeddings.Embeddings, output_dtype: Any, warns_of_bad_ids: bool = False
    ) -> None:
        super().__init__()
        self._dtype = name_of(output_dtype)
        if self._dtype not in VALUES:
            raise ConfigError(f"output_dtype must be one of {', '.join(VALUES)}, not {self._dtype}")
        self.tables = tables
        self._trainer = Trainer(tables, warns_of_bad_ids)
        self._handle = handle_of(self._trainer)
        self._trained_handle = self._handle.detach().requires_grad_()
        self._features = len(tables.features) if tables.pooled else 0
        self._dim = tables.output_dim
        self._trains = True

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        self._trains = requires_grad
        return super().requires_grad_(requires_grad)

    def set_learning_rate(self, lr: float | Tensor) -> None:
        """For the tables without a rate of their own. A tensor is read at each backward."""
        self._trainer.optimizer.param_groups[0]["lr"] = lr

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        """A backward in here leaves its update to the next one outside."""
        before, self._trainer.accumulates = self._trainer.accumulates, True
        try:
            yield
        finally:
            self._trainer.accumulates = before

    def save(self, folder: str | os.PathLike[str], keep: int = 1) -> None:
        """Collective. Unlike a `state_dict`, each rank writes its own rows, with their state."""
        self._trainer.optimizer.apply_groups()
        self.tables.save(folder, keep)

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Collective. The optimizer's groups get the saved values."""
        self.tables.load(folder)
        self._trainer.optimizer.read_groups()

    def extra_repr(self) -> str:
        return f"{len(self.tables.tables)} tables, {self.tables.optimizer}, {self.tables.hardware}"

    def _step(
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None, flags: Tensor | None
    ) -> Tensor:
        trains = self.training and self._trains and torch.is_grad_enabled()
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a plain test)
            if not torch.compiler.is_compiling() and not torch.jit.is_tracing():
                if trains:
                    return Eager.apply(
                        self._trained_handle,
                        weights,
                        self._trainer,
                        (indices, offsets, flags, self._dtype),
                    )
                return self._trainer.forward(indices, offsets, weights, flags, self._dtype)[0]
        if trains:
            return torch.ops.tbe.forward(
                self._trained_handle,
                indices,
                offsets,
                weights,
                flags,
                self._features,
                self._dim,
                self._dtype,
                torch.empty(1),
            )[0]
        if weights is not None:
            weights = weights.detach()
        return torch.ops.tbe.lookup(
            self._handle,
            indices,
            offsets,
            weights,
            flags,
            self._features,
            self._dim,
            self._dtype,
        )

    def _key_of(self, table: str) -> str:
        return f"{'embedding_bags' if self.tables.pooled else 'embeddings'}.{table}.weight"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self.tables.tables:
            destination[prefix + self._key_of(name)] = torch.from_numpy(
                self.tables.read_table(name)
            )

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = {prefix + self._key_of(name): table for name, table in self.tables.tables.items()}
        missing_keys += [key for key in keys if key not in state_dict]
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        given = {key: table for key, table in keys.items() if key in state_dict}
        for key, table in given.items():
            value = state_dict[key]
            if type(value) not in (Tensor, torch.nn.Parameter):
                self.tables.refuse(f"{key} must be a whole tensor, not a {type(value).__name__}")
            if value.shape != (table.rows, table.dim):
                self.tables.refuse(
                    f"{key} must have the shape {(table.rows, table.dim)}, not {tuple(value.shape)}"
                )
        for key, table in given.items():
            self.tables.write_table(table.name, state_dict[key])


class Embeddings(TableModule):
    """Tables that their own backward updates. Under `no_grad` or `eval` they only look up.

    `config` is as for `tbe_runtime.Embeddings`, which is at hand as `tables`. They span the
    `communicator`, or a process group given in its place; by default that of torch.distributed if
    there is one, and otherwise the ranks of mpirun.

    Forward, backward, `state_dict` and `load_state_dict` are collective. Gradients are summed over
    the ranks: beside DDP, which averages, set `optimizer.gradient_scale` to 1 / ranks.
    """

    def __init__(
        self,
        config: embeddings.Settings,
        communicator: Any = None,
        output_dtype: torch.dtype = torch.float32,
    ) -> None:
        grouped = communicator is not None or (dist.is_available() and dist.is_initialized())
        if grouped and not isinstance(communicator, Communicator):
            communicator = process_group_communicator(communicator)
        super().__init__(embeddings.Embeddings(config, communicator), output_dtype)
        self.optimizer = self._trainer.optimizer
        self._names = list(self.tables.features)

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
        return self._step(indices, offsets, weights, feature_requires_grad)

    def split(self, output: Tensor) -> dict[str, Tensor]:
        """A pooled output by feature. One that reads several tables is named `feature@table`."""
        if not self._features:
            raise ValueError(
                "without pooling, the output has a row for each id and no columns to split"
            )
        uses = Counter(self._names)
        dims = {
            f"{name}@{table.name}" if uses[name] > 1 else name: table.dim
            for table in self.tables.tables.values()
            for name in table.features
        }
        return dict(zip(dims, output.split(list(dims.values()), dim=1), strict=True))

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
