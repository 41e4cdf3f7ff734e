"""Embedding tables of recommendation models, sharded over ranks and trained in place.

`tbe_runtime.torch` has them as PyTorch modules, and `tbe_runtime.functional` the optimizers alone.
"""

from . import _native, functional
from .communicators import (
    Communicator,
    Transport,
    in_process_communicators,
    mpi_communicator,
    transport_communicator,
    world_communicator,
)
from .embeddings import Embeddings
from .errors import (
    CommunicationError,
    ConfigError,
    Error,
    InputError,
    NumericError,
    PlanError,
    ResourceError,
)
from .ids import hash_ids
from .records import CacheCounts, KeyCounts, KeyHistory, Metric, ShardView, Skips, Table
from .steps import Ticket

__version__: str = _native.version
__all__ = [
    "CacheCounts",
    "CommunicationError",
    "Communicator",
    "ConfigError",
    "Embeddings",
    "Error",
    "InputError",
    "KeyCounts",
    "KeyHistory",
    "Metric",
    "NumericError",
    "PlanError",
    "ResourceError",
    "ShardView",
    "Skips",
    "Table",
    "Ticket",
    "Transport",
    "functional",
    "hash_ids",
    "in_process_communicators",
    "mpi_communicator",
    "transport_communicator",
    "world_communicator",
]
