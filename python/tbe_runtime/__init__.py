"""Embedding tables of recommendation models, sharded over ranks and trained in place.

`tbe_runtime.torch` has them as PyTorch modules, `tbe_runtime.torchrec` as sharders for TorchRec,
and `tbe_runtime.functional` has the optimizers alone. `Predictor` scores with the model of a run.
"""

import importlib
from types import ModuleType

from . import _native, functional
from .communicators import (
    Communicator,
    Transport,
    direct_communicator,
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
from .predictor import OnnxInputs, Predictor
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
    "OnnxInputs",
    "PlanError",
    "Predictor",
    "ResourceError",
    "ShardView",
    "Skips",
    "Table",
    "Ticket",
    "Transport",
    "direct_communicator",
    "functional",
    "hash_ids",
    "in_process_communicators",
    "mpi_communicator",
    "transport_communicator",
    "world_communicator",
]


def __getattr__(name: str) -> ModuleType:
    """Imports the parts that need PyTorch when they are first used."""
    if name not in ("torch", "torchrec"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
