"""A stand-in for a table's `grad`, through which PyTorch's clipping and scaling reach the table."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_NORMS = ("norm", "linalg_vector_norm", "linalg_norm", "_foreach_norm")
_PRODUCTS = ("mul_", "__imul__", "_foreach_mul_")
_QUOTIENTS = ("div_", "__idiv__", "__itruediv__", "_foreach_div_")
_ZEROS = ("zero_", "_foreach_zero_")
_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
#: These give the gradient itself.
_ALIASES = ("contiguous", "detach", "detach_", "flatten", "requires_grad_", "reshape", "view")
#: Hand-written norms and checks for NaN begin with these. They get a tensor of one value, the norm.
_TOWARD_NORMS = (
    *("cat", "clone", "cpu", "double", "float", "to"),
    *("__pow__", "pow", "square", "isfinite", "isinf", "isnan"),
)
#: These do not depend on its values.
_SHAPES = ("__get__", "empty_like", "zeros_like")
_WRITES = ("all_reduce", "all_reduce_coalesced", "__set__", "__setitem__")


def refusal(what: str) -> RuntimeError:
    return RuntimeError(
        f"{what} cannot be used on a table's gradient, which is no array and is averaged over the "
        "ranks already: leave out the parameters whose numel() is 0. It has a norm, and can be "
        "scaled or zeroed; the setting max_gradient clips its values"
    )


class GradientOwner(Protocol):
    """Holds the gradients of several tables, and takes a table by its index."""

    def norms(self) -> list[float]: ...
    def scale(self, table: int, factor: float) -> None: ...
    def drop(self, table: int) -> None: ...
    def check_finite(self, found_inf: Tensor) -> None: ...


class TableGradient(Tensor):
    """A placeholder's `grad`. It is empty, but passes norms and scaling on to the table."""

    owner: GradientOwner
    table: int

    @classmethod
    @torch.compiler.disable
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        listed = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
        ours = [each for each in listed if isinstance(each, cls)]
        if ours and (name in _ALIASES or func == Tensor.data.__get__):
            return args[0]
        if name in _NORMS:
            check_order(args[1] if len(args) > 1 else kwargs.get("ord", kwargs.get("p")))
        if name in _NORMS or name in _TOWARD_NORMS:
            return func(*tree_map_only(cls, _as_its_norm, args), **kwargs)
        passed_on = bool(ours) and _pass_on(name, ours, args[1:])
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
        if not passed_on and (
            name in _WRITES or (isinstance(result, Tensor) and name not in _SHAPES)
        ):
            raise refusal(name)
        return result


def _as_its_norm(gradient: TableGradient) -> Tensor:
    norm = gradient.owner.norms()[gradient.table]
    return torch.tensor([norm], dtype=torch.float64).to(gradient.device, gradient.dtype)


def check_order(order: Any) -> None:
    if order not in (None, 2, "fro"):
        raise ValueError(f"a table's gradient has only the Euclidean norm, not that of {order}")


def _pass_on(name: str, gradients: list[TableGradient], others: tuple[Any, ...]) -> bool:
    """Applies the operation to the tables' gradients if they support it, and tells if it did."""
    if name in _ZEROS:
        for each in gradients:
            each.owner.drop(each.table)
        return True
    if name == _UNSCALE:
        found_inf, others = others[0], others[1:]
        for owner in {id(each.owner): each.owner for each in gradients}.values():
            owner.check_finite(found_inf)
    elif name not in _PRODUCTS + _QUOTIENTS:
        if name.startswith("_foreach_") and name.endswith("_"):
            raise refusal(name)
        return False
    if not others or torch.as_tensor(others[0]).numel() != 1:
        raise refusal(f"{name} with more than one number")
    factor = float(others[0])
    for each in gradients:
        each.owner.scale(each.table, 1 / factor if name in _QUOTIENTS else factor)
    return True
