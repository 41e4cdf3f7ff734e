"""PyTorch's way to train the tables: backward adds to a gradient, and a step applies it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any
from weakref import ref

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import ConfigError, InputError
from . import autograd
from .engine import BUILT_TOO_EARLY, Batch, BatchGradient, Engine
from .gradients import Gradient, Lookup, WaitingGradients
from .groups import Groups
from .join import Announcer, announced
from .loss_scale import NEEDS_STEP, is_scaled_pass
from .missing_steps import MissingSteps
from .placeholders import Slot

#: A rank keeps this many spare lookups for its peers before the ranks compare which they need.
_SPARE_LOOKUPS = 4


@dataclass
class _Saved:
    """The part of a lookup that an autograd graph holds."""

    lookup: Lookup
    #: For each table, whether it required a gradient when it was looked up.
    trained: list[bool]


@dataclass
class GradientSummary:
    """A summary of the gradients that wait on all ranks."""

    #: The numbers of their lookups, each as often as any rank has a gradient for it.
    lookups: list[int]
    #: For each table, whether any rank has a gradient for it.
    tables: list[bool]
    overflowed: bool
    #: The reasons for which the ranks asked for this summary.
    purposes: set[str | None]


class Trainer:
    """A lookup's rows lie on all ranks, so each keeps its ticket while any may need it."""

    def __init__(self, tables: Engine, slots: list[Slot], in_backward: bool) -> None:
        self.tables = tables
        self.slots = slots
        self.groups = Groups(tables, slots)
        self.in_backward = in_backward
        #: Whether the module is inside `accumulating()`, and whether it is under `eval()`. Both
        #: matter only if `in_backward`.
        self.accumulates = False
        self.evaluates = False
        #: Whether the gradients of tables without a `gradient_scale` are divided by the ranks.
        self.averages = True
        #: True if the tables span one rank by default, so they may predate the process group.
        self.may_be_too_early = False
        self.waiting = WaitingGradients(len(slots))
        self.missing_steps = MissingSteps(not in_backward)
        self.announcer: Announcer | None = None
        self._lookups: dict[int, Lookup] = {}
        self._guarded = [slot for slot in slots if slot.guarded]
        self._count = 0
        self._most_lookups = _SPARE_LOOKUPS
        self._in_pass = False
        self._norms: list[float] | None = None
        #: A GradScaler's overflow flag, and whether this rank has set it.
        self._found_inf: Tensor | None = None
        self._overflowed = False

    def forward(self, batch: Batch, dtype: str, trains: bool) -> tuple[Tensor, Any]:
        if self.may_be_too_early and dist.is_initialized() and dist.get_world_size() > 1:
            raise ConfigError(BUILT_TOO_EARLY)
        self.check_placeholders()
        if self._in_pass and not autograd.is_in_pass():
            self._end_failed_pass()
        if self.announcer is not None:
            self.announcer.begin_lookup()
        if len(self._lookups) >= self._most_lookups:
            self.summarize("forward")
        output, lookup = self._look_up(trains, batch=batch, dtype=dtype)
        if not trains:
            return output, None
        rests = self.in_backward and self.evaluates
        saved = _Saved(
            lookup,
            [
                slot.placeholder.requires_grad and not (frozen or rests)
                for slot, frozen in zip(self.slots, self.groups.frozen, strict=True)
            ],
        )
        lookup.graph = ref(saved)
        if self.tables.world_size > 1 and not self.in_backward:
            for table, trained in enumerate(saved.trained):
                if trained:
                    self.slots[table].expect_gradient(self, table)
        return output, saved

    def backward(
        self, saved: _Saved, gradient: Tensor, weights: Tensor | None, reused: bool
    ) -> Tensor | None:
        tables = saved.trained
        if autograd.has_named_inputs():
            asked = autograd.accumulates_into([slot.placeholder for slot in self.slots])
            tables = [trained and adds for trained, adds in zip(tables, asked, strict=True)]
        if any(tables):
            self._notice_zero_grad()
            self.waiting.add(saved.lookup, gradient, tables, reused)
            self._norms = None
            self._in_pass = True
            self._show_gradients()
            autograd.after_pass(self._end_pass)
        if weights is None:
            return None
        number = saved.lookup.number
        return self._weight_gradient(number, lookup=saved.lookup, gradient=gradient).to(weights)

    def summarize(self, purpose: str) -> GradientSummary:
        """Collective. A rank that asks for norms while the others go on gets them first."""
        self._notice_zero_grad()
        while True:
            summary: GradientSummary = self._gather_summary(purpose=purpose)
            if "norms" not in summary.purposes:
                return summary
            self._norms = self._find_norms(summary.lookups)
            if purpose == "norms":
                return summary

    def step(self, summary: GradientSummary, skips: bool) -> None:
        """Collective. If it `skips` the update, it tells the GradScaler of a peer's overflow."""
        if skips and self._found_inf is not None:
            self._found_inf.fill_(1)
        for table, changes in self.groups.changes():
            self._set_hyperparameters(table, changes)
        self._update([] if skips else summary.lookups, [not held for held in summary.tables])

    def zero_grad(self) -> None:
        self.waiting.clear()
        self._norms = self._found_inf = None
        self._overflowed = False
        if not self.in_backward:
            for slot in self.slots:
                slot.clear_gradient()

    def check_placeholders(self) -> None:
        for slot in self._guarded:
            slot.check_unwritten()

    def scale_all(self, factor: float) -> None:
        for table in range(len(self.slots)):
            self.scale(table, factor)

    def has_waiting(self) -> bool:
        self._notice_zero_grad()
        return bool(self.waiting.all)

    # PyTorch's own tools call the next four methods through a placeholder's `grad`.

    def norms(self) -> list[float]:
        """It is collective, unless the gradients are unchanged since the last call."""
        self._notice_zero_grad()
        if self._norms is None:
            self.summarize("norms")
        assert self._norms is not None
        return self._norms

    def scale(self, table: int, factor: float) -> None:
        self.waiting.scale(table, factor)
        self._norms = None

    def drop(self, table: int) -> None:
        self.waiting.drop(table)
        self._norms = None

    def check_finite(self, found_inf: Tensor) -> None:
        self._found_inf = found_inf
        self._overflowed = not self.waiting.are_finite(self.tables)
        if self._overflowed:
            found_inf.fill_(1)

    # A rank that has run out of batches under `Join` makes the next six calls when its peers do,
    # without their keyword arguments.

    @announced
    def _look_up(
        self, trains: bool, *, batch: Batch | None = None, dtype: str = "float32"
    ) -> tuple[Tensor, Lookup]:
        if batch is None:
            zero = torch.zeros(1, dtype=torch.long, device="cpu")
            batch = zero[:0], zero, None, None, None
        output, ticket = self.tables.look_up(batch, dtype)
        self._count += 1
        empty_bags = self.tables.empty_bags(batch) if trains else None
        lookup = Lookup(self._count, ticket, empty_bags)
        if trains and self.tables.world_size > 1:
            self._lookups[lookup.number] = lookup
        return output, lookup

    @announced
    def _weight_gradient(
        self, number: int, *, lookup: Lookup | None = None, gradient: Tensor | None = None
    ) -> Tensor:
        ticket = (lookup or self._lookups[number]).ticket
        if gradient is None:
            gradient = self.tables.zero_gradient(ticket)
        return self.tables.weight_gradient(ticket, gradient)

    @announced
    def _gather_summary(self, *, purpose: str | None = None) -> GradientSummary:
        added = sorted(each.lookup.number for each in self.waiting.all)
        needed = [n for n, lookup in self._lookups.items() if lookup.graph and lookup.graph()]
        own = list(self._lookups), added, needed, self.waiting.held, self._overflowed, purpose
        if self.tables.world_size == 1:
            return GradientSummary(added, self.waiting.held, self._overflowed, {purpose})
        known, all_added, all_needed, held, overflowed, purposes = zip(
            *self.tables.gather("the tables' optimizer", own), strict=True
        )
        most: Counter[int] = reduce(or_, map(Counter, all_added))
        lookups = sorted(most.elements())
        everywhere = set(self._lookups).intersection(*known)
        kept = everywhere & set(lookups).union(*all_needed)
        self._lookups = {n: lookup for n, lookup in self._lookups.items() if n in kept}
        self._most_lookups = 2 * len(kept) + _SPARE_LOOKUPS
        if not everywhere.issuperset(lookups):
            self.zero_grad()
            raise InputError(
                "a lookup has a gradient on one rank, and was made under no_grad or with frozen "
                "tables on another, whose rows it cannot reach: make it alike on all ranks",
                True,
            )
        tables = [any(each) for each in zip(*held, strict=True)]
        return GradientSummary(lookups, tables, any(overflowed), set(purposes))

    @announced
    def _find_norms(self, lookups: list[int]) -> list[float]:
        if not lookups:
            return [0.0] * len(self.slots)
        return self.tables.gradient_norms(self._gradients(lookups))

    @announced
    def _set_hyperparameters(self, table: str | None, values: dict[str, float]) -> None:
        self.groups.apply(table, values)

    @announced
    def _update(self, lookups: list[int], resting: list[bool]) -> None:
        try:
            if lookups:
                self.tables.update(self._gradients(lookups), resting)
        finally:
            self.zero_grad()
            if self.tables.world_size > 1:
                for slot in self.slots:
                    slot.expect_no_gradient()

    def _gradients(self, lookups: list[int]) -> list[BatchGradient]:
        """Returns the lookups' gradients, with zeros for those that only other ranks have."""
        own: dict[int, list[Gradient]] = defaultdict(list)
        for each in reversed(self.waiting.all):
            own[each.lookup.number].append(each)
        ranks = self.tables.world_size if self.announcer is None else self.announcer.divisor()
        divides = ranks > 1 and self.averages
        shares = [
            1 / ranks if divides and not self.tables.has_gradient_scale(name) else 1
            for name in self.tables.tables
        ]
        gradients: list[BatchGradient] = []
        for number in lookups:
            if own[number]:
                each = own[number].pop()
                factors = [a * b for a, b in zip(each.factors, shares, strict=True)]
                gradients.append((each.lookup.ticket, each.values, factors, each.lookup.empty_bags))
            else:
                ticket = self._lookups[number].ticket
                gradients.append((ticket, self.tables.zero_gradient(ticket), [], None))
        return gradients

    def _end_pass(self) -> None:
        if not self._in_pass or autograd.after_outer_pass(self._end_pass):
            return
        self._in_pass = False
        updates = self.in_backward and not self.accumulates
        self.waiting.stop_borrowing(keeps=not updates)
        if updates:
            self._refuse_loss_scale()
            self.step(self.summarize("step"), skips=False)
        else:
            self.missing_steps.count_pass()

    def _end_failed_pass(self) -> None:
        """Drops a partial gradient, which a loop that has no `zero_grad` would go on to apply."""
        self._in_pass = False
        if self.in_backward:
            self.zero_grad()

    def _refuse_loss_scale(self) -> None:
        if is_scaled_pass() and not all(map(self.tables.has_gradient_scale, self.tables.tables)):
            self.zero_grad()
            raise RuntimeError(NEEDS_STEP)

    def _show_gradients(self) -> None:
        if not self.in_backward:
            for table, held in enumerate(self.waiting.held):
                if held:
                    self.slots[table].show_gradient(self, table)

    def _notice_zero_grad(self) -> None:
        """A module's `zero_grad` only clears each placeholder's `grad`, and does not call us."""
        if self.waiting.all and not self.in_backward:
            for table, held in enumerate(self.waiting.held):
                if held and not self.slots[table].shows_gradient():
                    self.drop(table)
