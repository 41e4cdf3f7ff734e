"""Two ranks beside DDP: over NCCL where PyTorch sees a GPU, even a single one, and else on CPUs."""

import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import tbe_runtime
import tbe_runtime.torch as tbe
from process_ranks import on_ranks

ON_GPU = torch.cuda.is_available()
RUNTIME = {"backend": "cuda" if ON_GPU else "cpu", "timeout_seconds": 60}


def join(start_group, launch_order="1"):
    """Returns this rank's device. NCCL takes the processes for hosts, which may share a GPU."""
    os.environ.update(
        NCCL_HOSTID=str(os.getpid()),
        NCCL_SOCKET_IFNAME="lo",
        NCCL_NET="Socket",
        NCCL_LAUNCH_ORDER_IMPLICIT=launch_order,
    )
    start_group("nccl" if ON_GPU else "gloo")
    if not ON_GPU:
        return "cpu"
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    return "cuda"


class Model(nn.Module):
    """Its per-sample weights are learned, so the tables exchange while DDP reduces its buckets."""

    def __init__(self, library, **settings):
        super().__init__()
        rows = torch.randn(2, 50, 8, generator=torch.Generator().manual_seed(0))
        self.bags = nn.ModuleList(
            library.EmbeddingBag.from_pretrained(each, freeze=False, mode="sum", **settings)
            for each in rows.unbind()
        )
        torch.manual_seed(0)
        self.weigh = nn.Linear(3, 3)
        self.top = nn.Sequential(nn.Linear(16, 300), nn.Tanh(), nn.Linear(300, 1))

    def forward(self, ids, dense):
        weights = self.weigh(dense)
        pooled = [bag(ids, per_sample_weights=weights) for bag in self.bags]
        return self.top(torch.cat(pooled, 1)).square().mean()


def train(model, optimizers, samples, device):
    draws = torch.Generator().manual_seed(1)
    for _ in range(6):
        batch = torch.randint(50, (16, 3), generator=draws), torch.randn(16, 3, generator=draws)
        model(*(each[samples].to(device) for each in batch)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def values_of(model):
    weights = [*(bag.weight for bag in model.bags), model.weigh.weight, model.top[0].weight]
    return [each.detach().clone().cpu().tolist() for each in weights]


def train_beside_ddp(start_group, launch_order, update):
    device = join(start_group, launch_order)
    model = Model(tbe, optimizer={"learning_rate": 0.05}, runtime=RUNTIME, update=update).to(device)
    optimizers = torch.optim.SGD(model.parameters(), 0.05), tbe.tables_optimizer(model)
    ddp = DistributedDataParallel(model, bucket_cap_mb=0.001)
    train(ddp, optimizers, slice(dist.get_rank(), None, 2), device)
    return values_of(model), model.bags[0].tables.hardware


train_beside_ddp.starts_group_itself = True


@pytest.mark.parametrize(("launch_order", "update"), [("1", "step"), ("0", "backward")])
def test_two_ranks_train_as_one_process_of_pytorch(launch_order, update):
    expected = Model(nn)
    train(expected, [torch.optim.SGD(expected.parameters(), 0.05)], slice(None), "cpu")
    for values, hardware in on_ranks(2, train_beside_ddp, launch_order, update, seconds=90):
        assert ("over NCCL" in hardware) == ON_GPU
        torch.testing.assert_close(values, values_of(expected), rtol=0, atol=1e-4)


def outlive_a_peer(start_group):
    device = join(start_group)
    table = tbe.Embedding(50, 8, runtime=RUNTIME | {"timeout_seconds": 1000})
    ids = torch.arange(50, device=device)
    for is_last in (False, False, True):
        loss = table(ids).sum()
        if is_last and ON_GPU and dist.get_rank() == 1:
            torch.cuda._sleep(10**10)  # its GPU then never gets to the exchange
        loss.backward()
        table.optimizer.step()
    if dist.get_rank() == 1:
        table.tables.abort("bye")
    loss.item()
    with pytest.raises(tbe_runtime.CommunicationError):
        table(ids)


outlive_a_peer.starts_group_itself = True


def test_a_peers_abort_ends_the_wait_for_a_loss():
    assert on_ranks(2, outlive_a_peer, seconds=90) == [None, None]
