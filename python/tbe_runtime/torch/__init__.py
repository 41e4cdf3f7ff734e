"""The tables as PyTorch modules, with a fused optimizer of their own."""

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
from .module import Embeddings, Prepared
from .optimizer import FusedOptimizer
from .plain import to_plain
from .replacements import Embedding, EmbeddingBag
from .whole_model import clip_grad_norm_, tables_optimizer

__all__ = [
    "BoundsCheckMode",
    "CacheAlgorithm",
    "ComputeDevice",
    "EmbOptimType",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingLocation",
    "Embeddings",
    "FusedOptimizer",
    "GlobalWeightDecayDefinition",
    "OptimType",
    "PoolingMode",
    "Prepared",
    "SparseType",
    "SplitTableBatchedEmbeddingBagsCodegen",
    "WeightDecayMode",
    "clip_grad_norm_",
    "process_group_communicator",
    "tables_optimizer",
    "to_plain",
]
