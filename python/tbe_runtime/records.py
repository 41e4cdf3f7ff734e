"""The records in which the tables describe themselves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import Array


class Table(NamedTuple):
    name: str
    #: For a key table, the most keys that it holds, or 0 if it has no such limit.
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
    has_keys: bool


class Skips(NamedTuple):
    """Updates that did not take place, because a gradient was not finite."""

    updates: int
    latest: str


class CacheCounts(NamedTuple):
    hits: int
    misses: int
    evictions: int


class KeyCounts(NamedTuple):
    """Of a whole key table. All but `held` count since the tables were made."""

    held: int
    made: int
    evicted: int
    expired: int
    #: A new key that found no room counts once in each update.
    dropped: int
    #: The ids that were looked up, and those of them that had no row.
    lookups: int
    missed: int


class KeyHistory(NamedTuple):
    """All that decides which keys a key table will admit, evict and expire."""

    keys: NDArray[np.int64]
    #: By key: the updates since one touched it, and how many have. Only LFU counts those.
    ages: NDArray[np.int32]
    uses: NDArray[np.int32]
    #: The `count_memory` bytes of a table whose `min_count` is above 1.
    counters: NDArray[np.uint8]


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
