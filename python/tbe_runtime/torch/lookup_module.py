"""The base of all modules, which takes a batch into autograd, eager or compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor

from .._arrays import VALUES, name_of
from ..errors import ConfigError
from .groups import Groups
from .ops import Eager, Lookups, handle_of


def dtype_name(dtype: Any) -> str:
    if (name := name_of(dtype)) not in VALUES:
        raise ConfigError(f"output_dtype must be one of {', '.join(VALUES)}, not {name}")
    return name


def _refuse_export() -> None:
    raise RuntimeError(
        "an exported graph cannot hold these tables: export tbe_runtime.torch.to_plain(model), "
        "whose tables are PyTorch's own"
    )


_is_exporting = getattr(torch.compiler, "is_exporting", bool)


class _TrainingLookups(Lookups, Protocol):
    groups: Groups
    accumulates: bool


class LookupModule(torch.nn.Module):
    def set_learning_rate(self, lr: float | Tensor) -> None:
        """Sets the rate of the tables without one of their own. A tensor is read at each update."""
        self._training_lookups.groups.shared["lr"] = lr

    @contextmanager
    def accumulating(self) -> Iterator[None]:
        """If backward updates the tables, one in here leaves its update to the next one outside."""
        lookups = self._training_lookups
        before, lookups.accumulates = lookups.accumulates, True
        try:
            yield
        finally:
            lookups.accumulates = before

    def _connect(self, training: _TrainingLookups, frozen: Lookups) -> None:
        """`training` serves the lookups that train the tables, and `frozen` all others."""
        self.tables = training.tables
        self._training_lookups, self._frozen_lookups = training, frozen
        self._handle = handle_of(frozen)
        self._trained_handle = handle_of(training).requires_grad_()
        self._features = len(self.tables.features) if self.tables.pooled else 0
        self._dim = 0 if self.tables.by_feature else self.tables.output_dim

    def _look_up(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        flags: Tensor | None,
        sizes: list[int] | None,
        dtype: str,
        trains: bool,
        placeholders: list[Tensor],
    ) -> Tensor:
        """Unless it `trains`, only `weights` can get a gradient. An output by feature is flat."""
        learns = torch.is_grad_enabled() and (
            trains or (weights is not None and weights.requires_grad)
        )
        if not torch.jit.is_scripting():
            if _is_exporting() or (torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()):
                _refuse_export()
            if not torch.compiler.is_compiling() and not torch.jit.is_tracing():
                lookups = self._training_lookups if trains else self._frozen_lookups
                batch = indices, offsets, weights, flags, sizes
                if not learns:
                    return lookups.forward(batch, dtype, False)[0]
                roots = placeholders or [self._trained_handle]
                return Eager.apply(weights, lookups, batch, dtype, *roots)
        dim = self._dim if sizes is None else 0
        if learns:
            return torch.ops.tbe.forward(
                self._trained_handle if trains else self._handle,
                indices,
                offsets,
                weights,
                flags,
                sizes,
                self._features,
                dim,
                dtype,
                torch.empty(1),
                placeholders,
            )[0]
        if weights is not None:
            weights = weights.detach()
        return torch.ops.tbe.lookup(
            self._handle, indices, offsets, weights, flags, sizes, self._features, dim, dtype
        )
