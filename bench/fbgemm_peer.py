"""FBGEMM's table-batched embedding bags on the CPU, taking the steps of a recording."""

import statistics
import time

import numpy as np
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import ComputeDevice, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    SplitTableBatchedEmbeddingBagsCodegen,
)

from recording import Recording

OPTIMIZERS = {
    "rowwise_adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
    "sgd": EmbOptimType.EXACT_SGD,
    "adagrad": EmbOptimType.EXACT_ADAGRAD,
}


class Fbgemm:
    def __init__(self, recording: Recording) -> None:
        settings = recording.settings
        self.recording = recording
        self.tables = SplitTableBatchedEmbeddingBagsCodegen(
            [
                (rows, settings["dim"], EmbeddingLocation.HOST, ComputeDevice.CPU)
                for rows in settings["rows"]
            ],
            optimizer=OPTIMIZERS[settings["optimizer"]],
            learning_rate=settings["learning_rate"],
        )
        self.tables.init_embedding_weights_uniform(-0.01, 0.01)  # this touches every page
        self.batches = list(
            zip(torch.tensor(recording.indices), torch.tensor(recording.offsets), strict=True)
        )
        self.gradient = torch.tensor(recording.gradient)

    def step_ms(self, threads: int) -> float:
        """Takes all steps, and returns the median of those after the warm-up."""
        torch.set_num_threads(threads)
        seconds = []
        for indices, offsets in self.batches:
            start = time.perf_counter()
            self.tables(indices, offsets).backward(self.gradient)
            seconds.append(time.perf_counter() - start)
        return 1e3 * statistics.median(seconds[self.recording.settings["warmup"] :])

    def disagreement(self) -> float:
        """How far its first pass over the steps is from tbe's, as a share of the largest change.

        The two start from different weights, but with a fixed gradient and no decay both must
        change them by the same amount.
        """
        before = self.tables(*self.batches[0]).detach().numpy()
        self.step_ms(1)
        change = self.tables(*self.batches[0]).detach().numpy() - before
        return float(np.abs(change - self.recording.change).max() / np.abs(change).max())
