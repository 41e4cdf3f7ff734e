"""The ranks of a torch.distributed process group."""

import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ..communicators import Communicator, transport_communicator


def process_group_communicator(group: Any = None) -> Communicator:
    """Collective over the group, by default the world.

    It makes a Gloo group of its own, so its messages never cross those of DDP. Tables on GPUs use
    that only to start NCCL and to agree on errors.
    """
    if group is None or group is dist.group.WORLD:
        own = dist.new_group(backend="gloo")
    else:
        ranks = dist.get_process_group_ranks(group)
        own = dist.new_group(ranks, backend="gloo", use_local_synchronization=True)
    return transport_communicator(own.rank(), own.size(), _Gloo(own))


class _Gloo:
    def __init__(self, group: Any) -> None:
        self.group = group

    def all_to_all(self, to: list[memoryview], received: list[memoryview], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        transfers = []
        peer = 0
        try:
            for start, views in ((self.group.recv, received), (self.group.send, to)):
                for peer, view in enumerate(views):
                    if view:
                        transfers.append(
                            (peer, start([torch.frombuffer(view, dtype=torch.uint8)], peer, 0))
                        )
            while transfers:
                peer, transfer = transfers.pop(0)
                transfer.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        except RuntimeError as error:
            if time.monotonic() < deadline:
                raise RuntimeError(f"it lost rank {peer}: {error}") from None
            raise RuntimeError(
                f"it waited {seconds:g} s for rank {peer}; if that is only slow, raise "
                "runtime.timeout_seconds"
            ) from None

    def abort(self, reason: str) -> None:
        """The peers see their connections close."""
        group, self.group = self.group, None
        if dist.is_initialized():
            dist.destroy_process_group(group)
