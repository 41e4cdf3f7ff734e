"""What FBGEMM keeps in another form than these tables do."""

import torch
from torch import Tensor

from .._native import RowPart
from .arrays import Array, Rows
from .engine import Engine

#: The size of an int8 row's scale and bias together.
_SCALE_BIAS_BYTES = 8


class Int8Rows(Array):
    """The bytes of int8 rows. FBGEMM's end in the scale and the bias, and ours begin with them."""

    dtype = torch.uint8

    def __init__(self, tables: Engine, name: str) -> None:
        super().__init__(tables, name)
        self.shape = tables.tables[name].rows, tables.tables[name].dim + _SCALE_BIAS_BYTES

    def read(self, first: int, end: int) -> Tensor:
        return self.stored()[first:end].roll(-_SCALE_BIAS_BYTES, 1).cpu()

    def write(self, first: int, values: Tensor) -> None:
        self.stored()[first : first + len(values)].copy_(values.roll(_SCALE_BIAS_BYTES, 1))

    def stored(self) -> Tensor:
        return torch.from_dlpack(self.tables.view(self.name).weights)


class SettledIterations(Rows):
    """`prev_iter` for weights with no pending decay: the present step, or 0 for untouched rows."""

    def __init__(self, tables: Engine, name: str) -> None:
        super().__init__(tables, name, RowPart.DECAYING)
        self.shape = self.shape[:1]

    def read(self, first: int, end: int) -> Tensor:
        return super().read(first, end)[:, 0] * self.tables.steps


class PreviousIterations:
    """A writable `prev_iter`. The next batch applies it, so weights and `iter` may be set later."""

    def __init__(self, tables: Engine) -> None:
        self.tables = tables
        #: For each table, the tensor that the caller got, and a copy that reveals writes to it.
        self.shown: dict[str, tuple[Tensor, Tensor]] = {}

    def of(self, name: str, device: torch.device) -> Tensor:
        if name not in self.shown:
            array = SettledIterations(self.tables, name)
            values = array.read(0, array.shape[0]).to(device)
            self.shown[name] = values, values.clone()
        return self.shown[name][0]

    def apply(self) -> None:
        shown, self.shown = self.shown, {}
        for name, (values, before) in shown.items():
            if not torch.equal(values, before):
                self._decay(name, values.cpu())

    def _decay(self, name: str, previous: Tensor) -> None:
        """Decays each row for the steps since `previous`, at the present rate, as FBGEMM does."""
        rule = self.tables.hyperparameters()
        gaps = (self.tables.steps - previous.double()).clamp(min=0) * (previous != 0)
        factors = (1 - rule["learning_rate"] * rule["weight_decay"]) ** gaps
        factors = factors.clamp(min=rule["decay_lower_bound"])[:, None]
        rows = Rows(self.tables, name)
        for first, end in rows.chunks():
            rows.write(first, rows.read(first, end) * factors[first:end])
        SettledIterations(self.tables, name).write(0, previous)
