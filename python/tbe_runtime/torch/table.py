"""One table as a module, whose `weight` shows its rows."""

import sys
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import key_state
from .arrays import Array, Rows
from .engine import Engine
from .ops import custom_op, handle_of, target_of
from .placeholders import Placeholder, Slot, refuse_gradient
from .state_values import check_value, load_value, state_value
from .views import TableView


@custom_op("rows", "(Tensor table, Tensor placeholder, int rows, int dim) -> Tensor")
def _rows(table: Tensor, placeholder: Tensor, rows: int, dim: int) -> Tensor:
    """Reads `weight` in a compiled function. It does not run if only the shape or dtype is used."""
    values: Tensor = target_of(table).read(0, rows).to(placeholder)
    return values


_rows.register_fake(lambda table, placeholder, rows, dim: placeholder.new_empty(rows, dim))
_rows.register_autograd(lambda ctx, gradient: refuse_gradient(gradient))


class _Weight(TableView):
    """A table's `weight`. Freezing it freezes the table."""

    slot: Slot

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.autograd.backward:
            raise RuntimeError(
                "a table's weight is in no graph, so backward's inputs cannot name it: name the "
                "module's parameters() instead"
            )
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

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

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        self.slot.placeholder.grad = value

    def register_hook(self, hook: Any) -> NoReturn:
        raise RuntimeError(
            "a table's gradient is no array, so its weight takes no hook: put one on the output of "
            "the lookup"
        )

    register_post_accumulate_grad_hook = register_hook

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
        self,
        tables: Engine,
        name: str,
        device: Any = None,
        dtype: torch.dtype | None = None,
        guarded: bool = False,
    ) -> None:
        # A subclass may also derive from one of PyTorch's tables, which would allocate its own.
        torch.nn.Module.__init__(self)
        self._has_keys = tables.tables[name].has_keys
        self._rows: Array = (key_state.NoMatrix if self._has_keys else Rows)(tables, name)
        self._shape, self._rows_handle = self._rows.shape, handle_of(self._rows)
        # DDP's PowerSGD hook cannot take a parameter without rows.
        self._parameters["weight"] = Placeholder(torch.empty(1, 0, device=device, dtype=dtype))
        self._slot = Slot(self._parameters["weight"], guarded)

    @property
    def weight(self) -> Tensor:
        """Reading or writing its values is collective."""
        placeholder = self._parameters["weight"]
        if torch.compiler.is_compiling():
            return torch.ops.tbe.rows(self._rows_handle, placeholder, *self._shape)
        # FSDP finds its own parameter as this attribute.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("torch.distributed.fsdp"):
            return placeholder
        with torch.inference_mode(False):
            weight = _Weight(self._rows, placeholder)
            weight.slot = self._slot
            if placeholder.requires_grad:
                Tensor.requires_grad_(weight)
                Tensor.register_hook(weight, refuse_gradient)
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
        with self._slot.gradient_hidden():
            super()._apply(fn, recurse)
            self._slot.adopt(self._parameters["weight"])
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._has_keys:
            saved = key_state.saved_rows(self._rows.tables, self._rows.name)
            destination.update({prefix + part: value for part, value in saved.items()})
        else:
            destination[prefix + "weight"] = state_value(self._rows)

    def _check_state(self, state_dict: Any, prefix: str) -> None:
        key = prefix + "weight"
        if key not in state_dict:
            return
        if self._has_keys:
            keys, dim = state_dict.get(prefix + "keys"), self._shape[1]
            key_state.check_rows(self._rows.tables, keys, state_dict[key], dim, key)
        else:
            check_value(self._rows, state_dict[key], key)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        key = prefix + "weight"
        self._check_state(state_dict, prefix)
        if key in state_dict:
            state_dict = dict(state_dict)
            self._load_rows(state_dict, prefix)
            if (own := self._parameters["weight"]).is_meta:
                self._replace(Placeholder(torch.empty_like(own, device="cpu"), own.requires_grad))
            state_dict[key] = self._parameters["weight"]
        super()._load_from_state_dict(state_dict, prefix, *others)
        if key in state_dict:
            self._slot.forget_writes()

    def _load_rows(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Takes what it loads out of the dict."""
        if self._has_keys:
            parts = [p for p in ("keys", "weight", *key_state.HISTORY) if prefix + p in state_dict]
            saved = {part: state_dict.pop(prefix + part) for part in parts}
            key_state.load_rows(self._rows.tables, self._rows.name, saved)
        else:
            self._rows.barrier()
            load_value(self._rows, state_dict.pop(prefix + "weight"))

    def _replace(self, placeholder: Tensor) -> None:
        self._parameters["weight"] = placeholder
        self._slot.adopt(placeholder)


class TableDict(torch.nn.Module):
    """Holds modules by name. Unlike in a ModuleDict, a name may be `items`, `type` or `a.b`."""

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
