"""FBGEMM's way to train the tables: the backward of each lookup updates them."""

from collections import deque

from torch import Tensor

from ..steps import Ticket
from .engine import Batch, Engine
from .fbgemm_state import PreviousIterations
from .groups import Groups

_MOST_PREFETCHED = 100


class UpdatingLookups:
    def __init__(self, tables: Engine, warns_of_bad_ids: bool) -> None:
        self.tables = tables
        self.groups = Groups(tables)
        self.previous = PreviousIterations(tables)
        self.accumulates = False
        self.warns_of_bad_ids = warns_of_bad_ids
        #: Each ticket pins the rows of a coming batch in the cache, until a forward.
        self.prefetched: deque[Ticket] = deque(maxlen=_MOST_PREFETCHED)

    def apply_pending(self) -> None:
        """Gives the tables what the caller has set since the last update."""
        self.groups.apply_changes()
        self.previous.apply()

    def forward(self, batch: Batch, dtype: str, trains: bool) -> tuple[Tensor, Ticket]:
        if self.previous.shown:
            self.apply_pending()
        output, ticket = self.tables.look_up(batch, dtype)
        if self.prefetched:
            self.prefetched.popleft()
        if self.warns_of_bad_ids:
            self.tables.warn_of_bad_ids()
        return output, ticket

    def backward(
        self, saved: Ticket, gradient: Tensor, weights: Tensor | None, reused: bool
    ) -> Tensor | None:
        self.apply_pending()
        result = self.tables.backward(
            saved, gradient, not self.accumulates, weight_gradient=weights is not None
        )
        self.tables.updates_and_loads += 1
        return None if weights is None else result.to(weights)


class FrozenLookups:
    """Lookups whose backward only computes the gradient of the per-sample weights."""

    def __init__(self, updating: UpdatingLookups) -> None:
        self.tables = updating.tables
        self._updating = updating

    def forward(self, batch: Batch, dtype: str, trains: bool) -> tuple[Tensor, Ticket]:
        return self._updating.forward(batch, dtype, trains)

    def backward(
        self, saved: Ticket, gradient: Tensor, weights: Tensor | None, reused: bool
    ) -> Tensor | None:
        return None if weights is None else self.tables.weight_gradient(saved, gradient).to(weights)
