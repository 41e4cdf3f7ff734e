"""What stands in a placeholder's `grad`, so that PyTorch's clipping and scaling reach the table."""

from typing import Any, Protocol

import torch
from torch import Tensor

_NORMS = ("norm", "linalg_vector_norm", "linalg_norm", "_foreach_norm")
_PRODUCTS = ("mul_", "__imul__", "_foreach_mul_")
_QUOTIENTS = ("div_", "__idiv__", "__itruediv__", "_foreach_div_")
_ZEROS = ("zero_", "_foreach_zero_")
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_HARMLESS = ("requires_grad_", "detach_")
_WRITES = ("all_reduce", "all_reduce_coalesced", "__iadd__", "__isub__", "__setitem__")


class GradientOwner(Protocol):
    """Its tables go by number."""

    def norms(self) -> list[float]: ...
    def scale(self, table: int, factor: float) -> None: ...
    def drop(self, table: int) -> None: ...
    def check_finite(self, found_inf: Tensor) -> None: ...


class TableGradient(Tensor):
    """A placeholder's `grad`. It is empty, but passes norms and scaling on to the table."""

    owner: GradientOwner
    table: int

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "detach" or func == Tensor.data.__get__:
            return args[0]
        listed = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
        ours = [each for each in listed if isinstance(each, cls)]
        in_place = name.endswith("_") and not name.endswith("__") and name not in _HARMLESS
        if name in _PRODUCTS or name in _QUOTIENTS:
            for each in ours:
                factor = float(args[1])
                each.owner.scale(each.table, factor if name in _PRODUCTS else 1 / factor)
        elif name in _ZEROS:
            for each in ours:
                each.owner.drop(each.table)
        elif name == _UNSCALE:
            _unscale(ours, *args[1:])
        elif ours and (in_place or name in _WRITES):
            raise RuntimeError(
                f"{name} cannot change a table's gradient, which is no array and is averaged over "
                "the ranks already: leave out the parameters whose numel() is 0. The setting "
                "max_gradient clips its values"
            )
        elif ours and name in _NORMS:
            _check_order(args[1] if len(args) > 1 else kwargs.get("ord", kwargs.get("p")))
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
            if name in _NORMS:
                norms = result if isinstance(result, list | tuple) else [result]
                for each, norm in zip(listed, norms, strict=False):
                    if isinstance(each, cls):
                        norm.fill_(each.owner.norms()[each.table])
        return result


def _check_order(order: Any) -> None:
    if order not in (None, 2, "fro"):
        raise ValueError(f"a table's gradient has only the Euclidean norm, not that of {order}")


def _unscale(gradients: list[TableGradient], found_inf: Tensor, inverse_scale: Tensor) -> None:
    factor = float(inverse_scale)
    for owner in {id(each.owner): each.owner for each in gradients}.values():
        owner.check_finite(found_inf)
    for each in gradients:
        each.owner.scale(each.table, factor)
