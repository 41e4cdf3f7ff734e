"""What the tables need to know of a running backward pass. PyTorch has no public calls for it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def has_named_inputs() -> bool:
    """It is False for a plain `backward()`, which adds to every parameter's `grad`."""
    return not torch.autograd._is_checkpoint_valid()


def accumulates_into(parameters: Sequence[Tensor]) -> list[bool]:
    """Tells for each whether this pass adds to its `grad`. `autograd.grad` adds to none."""
    # Inside a custom op, autograd is switched off.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        return [each.requires_grad and _is_an_input(each) for each in parameters]


def _is_an_input(parameter: Tensor) -> bool:
    node = torch.autograd.graph.get_gradient_edge(parameter).node
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # `autograd.grad` has named it
        return False


def is_in_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def after_pass(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def after_outer_pass(callback: Callable[[], None]) -> bool:
    """Defers `callback` to the outer pass of a reentrant checkpoint, or returns False if none.

    Call it only from a callback of `after_pass`.
    """
    outer = torch._C._current_autograd_node()
    if outer is not None:
        outer.register_hook(lambda *_: after_pass(callback))
    return outer is not None


def has_sole_use_of_memory(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    # Memory that PyTorch cannot resize has another owner, such as NumPy or a CUDA graph. The two
    # uses are the tensor and `storage`.
    return bool(
        storage.resizable()
        and storage.nbytes() == tensor.nbytes
        and torch._C._storage_Use_Count(storage._cdata) == 2
    )
