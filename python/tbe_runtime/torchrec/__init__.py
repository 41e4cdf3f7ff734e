"""Sharders that put TorchRec's collections on tbe's tables.

`DistributedModelParallel(model, sharders=tbe_runtime.torchrec.sharders())`
"""

from .collections import ShardedEmbeddingBagCollection, ShardedEmbeddingCollection
from .planning import sharders

__all__ = ["ShardedEmbeddingBagCollection", "ShardedEmbeddingCollection", "sharders"]
