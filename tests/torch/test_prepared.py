"""Batches that are prepared ahead, against the same batches passed as they are."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torchrec import KeyedJaggedTensor

import tbe_runtime
import tbe_runtime.torch as tbe
from process_ranks import on_ranks
from twins import RUNTIME

TABLES = [
    {"name": "a", "rows": 9, "dim": 4, "sharding": "row", "init_range": 1},
    {"name": "b", "rows": 20, "dim": 3, "ids": "key", "init_range": 1},
]


def make(update="step"):
    config = {"seed": 1, "tables": TABLES, "optimizer": {"type": "adam"}, "runtime": RUNTIME}
    return tbe.Embeddings(config, update=update)


def batch_of(seed):
    draws = torch.Generator().manual_seed(seed)
    ids, weights = torch.randint(9, (7,), generator=draws), torch.rand(7, generator=draws)
    return ids, torch.tensor([0, 2, 2, 6, 7]), weights.requires_grad_()


class Model(nn.Module):
    def __init__(self, update):
        super().__init__()
        torch.manual_seed(0)
        self.tables, self.top = make(update), nn.Linear(7, 1)

    def forward(self, *batch):
        return (self.top(self.tables(*batch)) - 1).square().mean()


WRAPPERS = {
    "plain": lambda model: model,
    "compiled": lambda model: torch.compile(model, backend="aot_eager"),
    "checkpointed": lambda model: lambda *batch: checkpoint(model, *batch, use_reentrant=False),
    "ddp": DistributedDataParallel,
    "fsdp": lambda model: fully_shard(
        model, mp_policy=MixedPrecisionPolicy(torch.bfloat16, cast_forward_inputs=False)
    ),
}


def train(wrapper, update, ahead):
    model = Model(update)
    run = WRAPPERS[wrapper](model)
    rank = dist.get_rank() if dist.is_initialized() else 0
    batches = [batch_of(10 * rank + step) for step in range(4)]
    losses = []
    for batch in [(model.tables.prepare(*each),) for each in batches] if ahead else batches:
        loss = run(*batch)
        loss.backward()
        model.tables.optimizer.step()
        losses.append(loss.item())
    assert len(set(losses)) == 4
    return losses, [weights.grad.tolist() for _, _, weights in batches]


def both_ways(wrapper, update):
    return train(wrapper, update, ahead=True), train(wrapper, update, ahead=False)


@pytest.mark.parametrize("update", ["step", "backward"])
@pytest.mark.parametrize("wrapper", ["plain", "compiled", "checkpointed"])
def test_preparing_all_steps_first_changes_no_bit(wrapper, update):
    prepared, plain = both_ways(wrapper, update)
    assert prepared == plain


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_nor_does_it_on_two_ranks(wrapper):
    for prepared, plain in on_ranks(2, both_ways, wrapper, "step"):
        assert prepared == plain


def test_a_keyed_batch_keeps_its_order_and_its_inverse_indices():
    module = make()
    module(*batch_of(0)).sum().backward()
    module.optimizer.step()
    batch = KeyedJaggedTensor(
        ["b", "a"],
        batch_of(0)[0].flip(0),
        lengths=torch.tensor([3, 1, 3]),
        stride_per_key_per_rank=[[1], [2]],
        inverse_indices=(["b", "a"], torch.tensor([[0, 0, 0], [1, 0, 1]])),
    )
    output = module(module.prepare(batch))
    assert output.shape == (3, 7)
    assert torch.equal(output, module(batch))


def test_its_tensors_may_be_refilled_before_the_forward():
    tables = [{"name": f"t{dim}", "rows": 9, "dim": dim, "pooling": "none"} for dim in (3, 4)]
    module = tbe.Embeddings({"tables": tables, "runtime": RUNTIME})
    ids, offsets, _ = batch_of(0)
    expected, prepared = module(ids, offsets), module.prepare(ids, offsets)
    ids.zero_()
    offsets[1:] = 7
    torch.testing.assert_close(module(prepared), expected, rtol=0, atol=0)


def test_misuse_is_named():
    module, (ids, offsets, _) = make(), batch_of(0)
    with pytest.raises(tbe_runtime.InputError, match="out of range"):
        module.prepare(ids + 9, offsets)
    with pytest.raises(tbe_runtime.InputError, match="already holds"):
        module(module.prepare(ids, offsets), offsets)
    with pytest.raises(tbe_runtime.InputError, match="other Embeddings"):
        module(make().prepare(ids, offsets))


def out_of_step(by_rank):
    module, batches = make(), [batch_of(0), batch_of(1)]
    ready = [module.prepare(*each) for each in batches]
    calls = {
        "prepare": lambda: module.prepare(*batches[0]),
        "plain": lambda: module(*batches[0]),
        "first": lambda: module(ready[0]),
        "second": lambda: module(ready[1]),
    }
    with pytest.raises(tbe_runtime.InputError) as raised:
        calls[by_rank[dist.get_rank()]]()
    return str(raised.value)


@pytest.mark.parametrize(
    ("by_rank", "says"),
    [
        (("prepare", "plain"), "rank 1 called forward while rank 0 called prepare"),
        (("first", "plain"), "rank 1 called forward while rank 0 called forward(ticket)"),
        (("first", "second"), "on another ticket or table than rank 0"),
    ],
)
def test_ranks_that_prepare_differently_are_both_told(by_rank, says):
    first, second = on_ranks(2, out_of_step, by_rank)
    assert says in first
    assert first == second


def under_join():
    module = make()
    early = module.prepare(*batch_of(0))
    with Join([module]):
        for call in (lambda: module.prepare(*batch_of(0)), lambda: module(early)):
            with pytest.raises(RuntimeError, match="under Join"):
                call()
        return len(module(*batch_of(0)))


def test_join_is_refused():
    assert on_ranks(2, under_join) == [2, 2]
