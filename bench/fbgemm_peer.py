"""FBGEMM's table-batched embedding bags on the CPU."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import ComputeDevice, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    SplitTableBatchedEmbeddingBagsCodegen,
)

from peer import Peer
from recording import Recording

OPTIMIZERS = {
    "rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
    "sgd": EmbOptimType.EXACT_SGD,
    "adagrad": EmbOptimType.EXACT_ADAGRAD,
}


class Fbgemm(Peer):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        settings = recording.settings
        self.tables = SplitTableBatchedEmbeddingBagsCodegen(
            [
                (rows, dim, EmbeddingLocation.HOST, ComputeDevice.CPU)
                for rows, dim in zip(settings["rows"], settings["dims"], strict=True)
            ],
            optimizer=OPTIMIZERS[settings["optimizer"]],
            learning_rate=settings["learning_rate"],
            weights_precision=SparseType(settings["precision"]),
        )
        self.tables.init_embedding_weights_uniform(-0.01, 0.01)  # this touches every page

    def look_up(self, step: int) -> torch.Tensor:
        return self.tables(self.indices[step], self.offsets[step])
