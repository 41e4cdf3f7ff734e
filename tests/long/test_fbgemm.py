"""Our class beside the real one, with FBGEMM's own enums."""

import random

import pytest
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import (
    ComputeDevice,
    EmbeddingLocation,
    PoolingMode,
)
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    SplitTableBatchedEmbeddingBagsCodegen as Theirs,
)

from tbe_runtime.torch import SplitTableBatchedEmbeddingBagsCodegen as Ours

OPTIMIZERS = [
    EmbOptimType.EXACT_SGD,
    EmbOptimType.EXACT_ADAGRAD,
    EmbOptimType.EXACT_ROWWISE_ADAGRAD,
]


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("pooling", list(PoolingMode))
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_random_steps_agree(optimizer, pooling, seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    dims = [4 * dice.randint(1, 40) for _ in range(dice.randint(1, 4))]
    if pooling == PoolingMode.NONE:
        dims = dims[:1] * len(dims)
    specs = [
        (dice.choice([1, 7, 300]), dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for dim in dims
    ]
    # On a CPU, FBGEMM sums a table's gradients over neighbouring features only.
    features = sorted([*range(len(dims)), *dice.choices(range(len(dims)), k=seed % 3)])
    arguments = {"optimizer": optimizer, "pooling_mode": pooling, "learning_rate": 0.1, "eps": 0.01}
    ours, theirs = (kind(specs, features, **arguments) for kind in (Ours, Theirs))
    theirs.init_embedding_weights_uniform(-1, 1)
    for to, given in zip(
        ours.split_embedding_weights(), theirs.split_embedding_weights(), strict=True
    ):
        to.copy_(given)

    for step in range(4):
        samples = dice.randint(1, 30)
        lengths = torch.randint(6, (len(features), samples))
        lengths[0, 0] = 1
        ids = torch.cat(
            [
                torch.randint(specs[t][0], (int(row.sum()),))
                for t, row in zip(features, lengths, strict=True)
            ]
        )
        offsets = torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0)])
        # FBGEMM's weighted mean lacks 1 / length in backward.
        weighted = pooling == PoolingMode.SUM and step % 2 == 1
        factors = torch.randn(len(ids))
        flags = (
            torch.randint(2, (len(features),), dtype=torch.int32)
            if step == 3 and weighted
            else None
        )
        width = torch.int32 if step == 2 else torch.int64
        results = []
        for module in (ours, theirs):
            weights = factors.clone().requires_grad_() if weighted else None
            output = module(ids.to(width), offsets.to(width), weights, flags)
            output.backward(
                torch.randn(output.shape, generator=torch.Generator().manual_seed(step))
            )
            results.append((output, weights.grad) if weighted else output)
        close(*results)
    close(ours.split_embedding_weights(), theirs.split_embedding_weights())
    close(ours.split_optimizer_states(), theirs.split_optimizer_states())
    close(ours.get_optimizer_state(), theirs.get_optimizer_state())


@pytest.mark.parametrize("seed", range(10))
def test_variable_batches_agree(seed):
    torch.manual_seed(seed)
    specs = [(30, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for dim in (4, 12)]
    ours, theirs = (kind(specs, [0, 0, 1], learning_rate=0.1) for kind in (Ours, Theirs))
    theirs.init_embedding_weights_uniform(-1, 1)
    for to, given in zip(
        ours.split_embedding_weights(), theirs.split_embedding_weights(), strict=True
    ):
        to.copy_(given)
    by_rank = torch.randint(1, 5, (3, 1 + seed % 3))
    offsets = torch.nn.functional.pad(torch.randint(4, (int(by_rank.sum()),)).cumsum(0), (1, 0))
    ids = torch.randint(30, (int(offsets[-1]),))
    outputs = [
        module(ids, offsets, batch_size_per_feature_per_rank=by_rank.tolist())
        for module in (ours, theirs)
    ]
    close(*outputs)
    torch.autograd.backward(outputs, 2 * [torch.randn(outputs[0].shape)])
    close(ours.split_embedding_weights(), theirs.split_embedding_weights())
