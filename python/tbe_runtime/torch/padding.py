"""What PyTorch's `padding_idx` needs beyond a table's `padding_id`."""

from typing import Any, cast

import torch
from torch import Tensor

from .._native import RowPart
from ..steps import Ticket
from .engine import Batch, Engine


class PaddedEngine(Engine):
    """An engine for one table. If it `shows_row`, each bag is one id, and padding reads its row."""

    def __init__(self, *arguments: Any, shows_row: bool) -> None:
        super().__init__(*arguments)
        ((self._table, table),) = self.tables.items()
        self._padding, self._shows_row = table.padding_id, shows_row
        #: The count of writes at which the row was last found to be zeros.
        self._zeros_at = -1

    def look_up(self, batch: Batch, dtype: str) -> tuple[Tensor, Ticket]:
        output, ticket = super().look_up(batch, dtype)
        if self._shows_row and (row := self._padding_row()) is not None:
            output[batch[0] == self._padding] = row.to(output)
        return output, ticket

    def empty_bags(self, batch: Batch) -> Tensor | None:
        """A bag that holds only padding counts as empty."""
        # The modules that use this class take no tickets.
        indices, offsets = cast(Tensor, batch[0]), batch[1]
        ends = torch.nn.functional.pad(indices.ne(self._padding).cumsum(0), (1, 0))
        return super().empty_bags((indices, ends[offsets], None, None, None))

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
