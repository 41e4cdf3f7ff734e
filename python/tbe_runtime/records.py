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
    """Writable DLPack arrays. Their row i is row `first_row + i * row_step` of the table."""

    weights: Array
    state: Array
    first_row: int
    row_step: int
