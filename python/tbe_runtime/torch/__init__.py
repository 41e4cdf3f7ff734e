"""The tables as PyTorch modules, whose backward runs the fused update."""

from .distributed import process_group_communicator
from .fbgemm import SplitTableBatchedEmbeddingBagsCodegen
from .fbgemm_settings import (
    BoundsCheckMode,
    CacheAlgorithm,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    GlobalWeightDecayDefinition,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from .module import Embeddings
from .optimizer import FusedOptimizer

__all__ = [
    "BoundsCheckMode",
    "CacheAlgorithm",
    "ComputeDevice",
    "EmbOptimType",
    "EmbeddingLocation",
    "Embeddings",
    "FusedOptimizer",
    "GlobalWeightDecayDefinition",
    "OptimType",
    "PoolingMode",
    "SparseType",
    "SplitTableBatchedEmbeddingBagsCodegen",
    "WeightDecayMode",
    "process_group_communicator",
]
