"""Tells a loop that never steps the tables' optimizer from one that accumulates gradients."""

import warnings
import weakref
from typing import Any

from torch.optim.optimizer import register_optimizer_step_pre_hook

REMEDIES = (
    "Call module.optimizer.step() after backward, or build the module with "
    'update="backward" to have each backward pass update the tables'
)
_MOST_PASSES = 1000


def _never_stepped(evidence: str) -> str:
    return (
        f"the tables are not being trained: {evidence}, and their optimizer has never stepped. "
        f"{REMEDIES}. If the loop is meant to be so, call step() once before it"
    )


class MissingSteps:
    """Counts the backward passes until the tables' first step."""

    def __init__(self, watches: bool) -> None:
        # The count is in a list, so that the finalizer sees it change.
        self._passes = [0]
        self._at_steps_of: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._finalizer = weakref.finalize(self, _warn_at_the_end, self._passes)
        if watches:
            _watching.add(self)

    def note_step(self) -> None:
        _watching.discard(self)
        self._passes[0] = 0

    def count_pass(self) -> None:
        if self in _watching:
            self._passes[0] += 1
        if self._passes[0] > _MOST_PASSES:
            self._fail(f"there have been {self._passes[0]} backward passes")

    def check_before_saving(self) -> None:
        if self._passes[0] > 1:
            self._fail(f"their state is asked for after {self._passes[0]} backward passes")

    def note_step_of(self, other: Any) -> None:
        passes, before = self._passes[0], self._at_steps_of.get(other, 0)
        if 0 < before < passes:
            self._fail(f"{type(other).__name__} steps a second time")
        self._at_steps_of[other] = passes

    def _fail(self, evidence: str) -> None:
        self._finalizer.detach()
        raise RuntimeError(_never_stepped(evidence))


_watching: weakref.WeakSet[MissingSteps] = weakref.WeakSet()


def _warn_at_the_end(passes: list[int]) -> None:
    if passes[0] > 1:
        warnings.warn(_never_stepped(f"they end after {passes[0]} backward passes"), stacklevel=1)


def _before_any_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if _watching and not getattr(optimizer, "is_for_tables", False):
        for each in _watching.copy():
            each.note_step_of(optimizer)


register_optimizer_step_pre_hook(_before_any_step)
