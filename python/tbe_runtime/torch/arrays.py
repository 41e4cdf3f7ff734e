"""The arrays that the tables keep, read and written by ranges of rows wherever those lie."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from .._native import RowPart
from .engine import Engine

#: The number of values that are read or written at a time.
_CHUNK = 1 << 22
#: A random fill of up to this many values draws what PyTorch would. Every rank then draws them all.
_MOST_DRAWN_ALIKE = 1 << 28

#: Fills a tensor from a generator, or from the default one.
Draw = Callable[[Tensor, torch.Generator | None], object]


class Array(ABC):
    shape: tuple[int, ...]
    dtype = torch.float32

    def __init__(self, tables: Engine, name: str) -> None:
        self.tables = tables
        self.name = name

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return math.prod(self.shape[1:])

    @abstractmethod
    def read(self, first: int, end: int) -> Tensor:
        """Collective. Each rank may ask for other rows. They come in host memory."""

    @abstractmethod
    def write(self, first: int, values: Tensor) -> None:
        """Not collective. This rank stores the rows that it owns, and ignores the others."""

    def version(self) -> object:
        """Returns a token that changes whenever the values may have changed."""
        return self.tables.updates_and_loads

    def barrier(self) -> None:
        """Collective. It comes before a write that all ranks must make."""
        self.tables.gather("a write", None)

    def chunks(self, first: int = 0, end: int | None = None) -> list[tuple[int, int]]:
        """Splits the rows into ranges. The last has at least 16, and the others a multiple of 16.

        That is because PyTorch draws normal values 16 at a time.
        """
        end = self.shape[0] if end is None else end
        rows = 16 * (1 + _CHUNK // 16 // max(self.width, 1))
        starts = range(first, max(end - 15, first + 1), rows)
        return [(a, b) for a, b in pairwise([*starts, end]) if a < b]

    def draw(self, first: int, end: int, fill: Draw, generator: torch.Generator | None) -> None:
        """Collective. Fills rows with random values: by default, those that rank 0 would draw."""
        tables = self.tables
        if generator is None:
            own = torch.get_rng_state().numpy().tobytes().hex()
            if (of_first := tables.gather("a random fill", own)[0]) != own:
                generator = torch.Generator()
                generator.set_state(torch.tensor(list(bytes.fromhex(of_first)), dtype=torch.uint8))
        device = "cpu" if generator is None else generator.device
        for start, stop in self.chunks(first, end):
            values = torch.empty(stop - start, *self.shape[1:], dtype=self.dtype, device=device)
            fill(values, generator)
            self.write(start, values)


class Rows(Array):
    def __init__(self, tables: Engine, name: str, part: RowPart = RowPart.SAVED_WEIGHTS) -> None:
        super().__init__(tables, name)
        table = tables.tables[name]
        widths = {RowPart.STATE: table.state_width, RowPart.DECAYING: 1}
        self.part = part
        self.shape = table.rows, widths.get(part, table.dim)

    def read(self, first: int, end: int) -> Tensor:
        values = torch.empty(end - first, self.width, dtype=torch.float32, device="cpu")
        self.tables.read_range(self.name, self.part, first, values)
        return values

    def write(self, first: int, values: Tensor) -> None:
        self.tables.write_range(self.name, self.part, first, values)

    def version(self) -> object:
        return super().version(), self.tables.writes[self.name, self.part]

    def draw(self, first: int, end: int, fill: Draw, generator: torch.Generator | None) -> None:
        """The ranks share out a large fill, in chunks that each have a seed of their own."""
        if self.part == RowPart.STATE or (end - first) * self.width <= _MOST_DRAWN_ALIKE:
            return super().draw(first, end, fill, generator)
        tables = self.tables
        device = "cpu" if generator is None else generator.device
        own = int(torch.randint(2**31, (), generator=generator, device=device))
        seed = tables.gather("a random fill", own)[0]
        chunks = self.chunks(first, end)
        for number in range(tables.rank, len(chunks) + tables.rank, tables.world_size):
            start, stop = chunks[number] if number < len(chunks) else (0, 0)
            values = torch.empty(stop - start, self.width, dtype=torch.float32, device="cpu")
            fill(values, torch.Generator().manual_seed(seed + number))
            tables.write_rows(self.name, torch.arange(start, stop, device="cpu"), values)
        return None


class Steps(Array):
    """The number of updates of one table or, without a name, of all tables."""

    shape = (1,)
    dtype = torch.int64

    def __init__(self, tables: Engine, name: str = "") -> None:
        super().__init__(tables, name)

    def read(self, first: int, end: int) -> Tensor:
        steps = dict(zip(self.tables.tables, self.tables.table_steps, strict=True))
        return torch.tensor([steps.get(self.name, self.tables.steps)], device="cpu")[first:end]

    def write(self, first: int, values: Tensor) -> None:
        steps = zip(self.tables.tables, self.tables.table_steps, strict=True)
        self.tables.table_steps = [int(values) if self.name in ("", n) else own for n, own in steps]
