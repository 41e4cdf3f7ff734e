"""One table as a module, whose `weight` shows its rows."""

from typing import Any

import torch
from torch import Tensor

from .arrays import Rows
from .engine import Engine
from .placeholders import Placeholder, Slot, is_sharded
from .state_values import check_value, load_value, state_value
from .views import TableView

NO_GRADIENT_HERE = (
    "a table takes a gradient only through its lookups, not through its weight: look the rows up, "
    "detach the weight, or use the setting weight_decay in place of a penalty"
)


def refuse_gradient(gradient: Tensor | None) -> None:
    if gradient is not None:
        raise RuntimeError(NO_GRADIENT_HERE)


class _Weight(TableView):
    """To freeze it is to freeze the table."""

    slot: Slot

    @property
    def requires_grad(self) -> bool:
        return bool(self.slot.placeholder.requires_grad)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self.slot.placeholder.requires_grad_(mode)
        return Tensor.requires_grad_(self, mode)

    @property
    def grad(self) -> Tensor | None:
        gradient: Tensor | None = self.slot.placeholder.grad
        return gradient

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        check_value(self.array, values, "a table's weight")
        # `weight.data *= 2` ends by assigning the view to itself.
        if getattr(values, "array", None) is not self.array or not values.is_contiguous():
            self.detach().copy_(values.detach())


class Table(torch.nn.Module):
    """Its parameter `weight` is an empty placeholder, and its attribute `weight` shows the rows."""

    def __init__(
        self, tables: Engine, name: str, device: Any = None, dtype: torch.dtype | None = None
    ) -> None:
        # A subclass may also derive from one of PyTorch's tables, which would allocate its own.
        torch.nn.Module.__init__(self)
        self._rows = Rows(tables, name)
        empty = torch.empty(0, self._rows.shape[1], device=device, dtype=dtype)
        self._parameters["weight"] = Placeholder(empty)
        self._slot = Slot(self._parameters["weight"])

    @property
    def weight(self) -> Tensor:
        """Collective to read or write. Under FSDP, which needs that, it is the placeholder."""
        placeholder = self._parameters["weight"]
        if is_sharded(self._slot.placeholder):
            return placeholder
        with torch.inference_mode(False):
            weight = _Weight(self._rows, placeholder)
            weight.slot = self._slot
            if placeholder.requires_grad:
                Tensor.requires_grad_(weight)
                weight.register_hook(refuse_gradient)
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, torch.nn.Parameter) and value.numel() == 0:
            self._replace(value)
        elif getattr(value, "array", None) is not self._rows:
            raise TypeError(
                "a table's weight cannot be replaced or tied: copy into it with "
                "weight.data.copy_(values), or use from_pretrained"
            )

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._slot.adopt(self._parameters["weight"])
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = state_value(self._rows)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        key = prefix + "weight"
        if key in state_dict:
            check_value(self._rows, state_dict[key], key)
            self._rows.meet()
            load_value(self._rows, state_dict[key])
            if (own := self._parameters["weight"]).is_meta:
                self._replace(Placeholder(torch.empty_like(own, device="cpu"), own.requires_grad))
            state_dict = state_dict | {key: self._parameters["weight"]}
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _replace(self, placeholder: Tensor) -> None:
        self._parameters["weight"] = placeholder
        self._slot.adopt(placeholder)


class TableDict(torch.nn.Module):
    """Modules by name. Unlike in a ModuleDict, that may be `items`, `type` or `a.b`."""

    def __init__(self, modules: dict[str, torch.nn.Module]) -> None:
        super().__init__()
        for name, module in modules.items():
            *path, last = name.split(".")
            parent = self
            for part in path:
                parent = parent._modules.setdefault(part, torch.nn.Module())
            if last in parent._modules:
                module._modules.update(parent._modules[last]._modules)
            parent._modules[last] = module

    def __getitem__(self, name: str) -> Any:
        module = self
        for part in name.split("."):
            module = module._modules[part]
        return module
