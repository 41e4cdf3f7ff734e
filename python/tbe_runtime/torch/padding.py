"""A table with PyTorch's `padding_idx`. That id never travels, and so never touches its row."""

from typing import Any

import torch
from torch import Tensor

from .._native import RowPart
from ..embeddings import Ticket
from .engine import Batch, Engine
from .jagged import problem_of


class _PaddedTicket(Ticket):
    #: For each id of the batch, True unless it is padding.
    __slots__ = ("kept", "offsets")
    kept: Tensor
    #: The offsets of the bags after the padding is removed.
    offsets: Tensor


class PaddedEngine(Engine):
    """An engine for one table. If it `shows_row`, each bag is one id, and padding reads its row."""

    def __init__(self, *arguments: Any, padding: int, shows_row: bool) -> None:
        super().__init__(*arguments)
        self._padding, self._shows_row = padding, shows_row
        (self._table,) = self.tables
        #: The count of writes at which the row was last found to be zeros.
        self._zeros_at = -1

    def look_up(self, batch: Batch, dtype: str) -> tuple[Tensor, Ticket]:
        indices, offsets, weights, flags = batch
        kept = indices != self._padding
        count = len(indices if weights is None else weights)
        if not self._shows_row and (problem := problem_of(offsets, 1, len(indices), count)):
            self.refuse(problem)
        ends = torch.nn.functional.pad(kept.cumsum(0), (1, 0))
        offsets = ends if self._shows_row else ends[offsets]
        weights = None if weights is None else weights[kept]
        output, plain = super().look_up((indices[kept], offsets, weights, flags), dtype)
        if self._shows_row and (row := self._padding_row()) is not None:
            output[~kept] = row.to(output)
        ticket = _PaddedTicket(plain._native, plain._device)
        ticket.kept, ticket.offsets = kept, offsets
        return output, ticket

    def empty_bags(self, offsets: Tensor, ticket: Ticket) -> Tensor | None:
        assert isinstance(ticket, _PaddedTicket)
        return super().empty_bags(ticket.offsets, ticket)

    def weight_gradient(self, ticket: Ticket, gradient: Tensor) -> Tensor:
        assert isinstance(ticket, _PaddedTicket)
        of_kept = super().weight_gradient(ticket, gradient).to(ticket.kept.device)
        return of_kept.new_zeros(len(ticket.kept)).masked_scatter_(ticket.kept, of_kept)

    def _padding_row(self) -> Tensor | None:
        """Returns None if the row is all zeros, which only a write can change."""
        writes = self.writes[self._table, RowPart.SAVED_WEIGHTS]
        if writes == self._zeros_at:
            return None
        row = torch.from_numpy(self.read_rows(self._table, [self._padding]))
        if row.any():
            return row
        self._zeros_at = writes
        return None
