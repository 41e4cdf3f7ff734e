"""The records in which the tables describe themselves."""

from typing import NamedTuple

from ._arrays import Array


class Table(NamedTuple):
    name: str
    rows: int
    dim: int
    features: tuple[str, ...]
    pooling: str
    precision: str
    placement: str
    #: The number of floats of optimizer state for a row.
    state_width: int
    frozen: bool
    optimizer: str
    padding_id: int | None
    #: What the planner has chosen, and the ranks that hold some of the table.
    sharding: str
    ranks: tuple[int, ...]
    #: Where this rank's columns start, which is 0 unless the table is split by columns.
    first_column: int


class Skips(NamedTuple):
    """Updates that did not take place, because a gradient was not finite."""

    updates: int
    latest: str


class CacheCounts(NamedTuple):
    hits: int
    misses: int
    evictions: int


class Metric(NamedTuple):
    """A metric's value as Prometheus would scrape it."""

    name: str
    labels: dict[str, str]
    value: float


class ShardView(NamedTuple):
    """Writable DLPack arrays. Their row i is row `first_row + i * row_step` of the table.

    Of a table that is split by columns, they have this rank's, from the table's `first_column` on.
    """

    weights: Array
    state: Array
    first_row: int
    row_step: int
