"""What all modules share: the way from a batch into autograd, eager or compiled."""

from typing import Any

import torch
from torch import Tensor

from .._arrays import VALUES, name_of
from ..errors import ConfigError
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


class LookupModule(torch.nn.Module):
    def _connect(self, training: Lookups, frozen: Lookups) -> None:
        """The first serves the lookups that train the tables, and the second all others."""
        self.tables = training.tables
        self._training_lookups, self._frozen_lookups = training, frozen
        self._handle = handle_of(frozen)
        self._trained_handle = handle_of(training).requires_grad_()
        self._features = len(self.tables.features) if self.tables.pooled else 0
        self._dim = self.tables.output_dim

    def _look_up(
        self,
        indices: Tensor,
        offsets: Tensor,
        weights: Tensor | None,
        flags: Tensor | None,
        dtype: str,
        trains: bool,
        placeholders: list[Tensor],
    ) -> Tensor:
        """Unless it `trains` the tables, only `weights` can get a gradient."""
        learns = torch.is_grad_enabled() and (
            trains or (weights is not None and weights.requires_grad)
        )
        if not torch.jit.is_scripting():
            if _is_exporting() or (torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()):
                _refuse_export()
            if not torch.compiler.is_compiling() and not torch.jit.is_tracing():
                lookups = self._training_lookups if trains else self._frozen_lookups
                if not learns:
                    return lookups.forward((indices, offsets, weights, flags), dtype, False)[0]
                roots = placeholders or [self._trained_handle]
                return Eager.apply(weights, lookups, (indices, offsets, flags, dtype), *roots)
        if learns:
            return torch.ops.tbe.forward(
                self._trained_handle if trains else self._handle,
                indices,
                offsets,
                weights,
                flags,
                self._features,
                self._dim,
                dtype,
                torch.empty(1),
                placeholders,
            )[0]
        if weights is not None:
            weights = weights.detach()
        return torch.ops.tbe.lookup(
            self._handle, indices, offsets, weights, flags, self._features, self._dim, dtype
        )
