"""A communicator over the ranks of a process group of torch.distributed."""

import os
from typing import Any

import torch.distributed as dist

from ..communicators import Communicator, direct_communicator


def process_group_communicator(group: Any = None) -> Communicator:
    """It is collective over the group, which by default is the world.

    The ranks use the group only to meet, so their messages never cross those of DDP. Between hosts
    they connect on the interfaces of GLOO_SOCKET_IFNAME, if that is set.
    """
    meeting = group if "cpu:" in dist.get_backend_config(group) else _on_cpus(group)
    size = dist.get_world_size(meeting)

    def all_gather(own: str) -> list[str]:
        texts = [""] * size
        dist.all_gather_object(texts, own, meeting)
        return texts

    interfaces = [name for name in os.environ.get("GLOO_SOCKET_IFNAME", "").split(",") if name]
    return direct_communicator(dist.get_rank(meeting), size, all_gather, interfaces)


def _on_cpus(group: Any) -> Any:
    """NCCL would need each rank to have chosen its GPU."""
    if group is None or group is dist.group.WORLD:
        return dist.new_group(backend="gloo")
    ranks = dist.get_process_group_ranks(group)
    return dist.new_group(ranks, backend="gloo", use_local_synchronization=True)
