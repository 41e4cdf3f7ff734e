"""A communicator over a process group of torch.distributed."""

import queue
import secrets
import threading
import time
import weakref
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ..communicators import Communicator, transport_communicator


def process_group_communicator(group: Any = None) -> Communicator:
    """It is collective over the group, which by default is the world.

    It makes a Gloo group of its own, so its messages never cross those of DDP. Tables on GPUs use
    that only to start NCCL and to agree on errors.
    """
    if group is None or group is dist.group.WORLD:
        own = dist.new_group(backend="gloo")
    else:
        ranks = dist.get_process_group_ranks(group)
        own = dist.new_group(ranks, backend="gloo", use_local_synchronization=True)
    return transport_communicator(own.rank(), own.size(), _Gloo(own))


#: A peer, and the work of a send to it or a receive from it.
_Transfer = tuple[int, Any]


def _begin(start: Any, view: memoryview, peer: int) -> Any:
    try:
        return start([torch.frombuffer(view, dtype=torch.uint8)], peer, 0)
    except RuntimeError as error:
        raise RuntimeError(f"it lost rank {peer}: {error}") from None


def _wait_for(transfers: list[_Transfer], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for peer, transfer in transfers:
        try:
            transfer.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
        except RuntimeError as error:
            if time.monotonic() < deadline:
                raise RuntimeError(f"it lost rank {peer}: {error}") from None
            raise RuntimeError(
                f"it waited {seconds:g} s for rank {peer}; if that is only slow, raise "
                "runtime.timeout_seconds"
            ) from None


class _Waiter:
    """Waits on a thread of its own, since Ctrl-C interrupts a queue's wait but not Gloo's."""

    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[tuple[list[_Transfer], float] | None] = queue.SimpleQueue()
        self.failures: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(
            target=self._serve, args=(self.requests, self.failures), daemon=True
        ).start()
        weakref.finalize(self, self.requests.put, None)

    @staticmethod
    def _serve(requests: Any, failures: Any) -> None:
        while request := requests.get():
            failure = ""
            try:
                _wait_for(*request)
            except RuntimeError as error:
                failure = str(error)
            del request  # the transfers would keep the group alive
            failures.put(failure)

    def wait_for(self, transfers: list[_Transfer], seconds: float) -> None:
        self.requests.put((transfers, seconds))
        if failure := self.failures.get():
            raise RuntimeError(failure)


class _Gloo:
    def __init__(self, group: Any) -> None:
        self.group = group
        self.waiter = _Waiter()
        # A store outlives the workers that torchrun restarts, so each group has a key of its own.
        number = torch.tensor([secrets.randbits(63)], device="cpu")
        group.broadcast(number, 0).wait()
        self.store = dist.distributed_c10d._get_process_group_store(group)
        self.key = f"tbe/abort/{int(number)}"

    def all_to_all(self, to: list[memoryview], received: list[memoryview], seconds: float) -> None:
        transfers = []
        try:
            for start, views in ((self.group.recv, received), (self.group.send, to)):
                for peer, view in enumerate(views):
                    if view:
                        transfers.append((peer, _begin(start, view, peer)))
            self.waiter.wait_for(transfers, seconds)
        except RuntimeError:
            raise
        except BaseException:
            self._close_connections()
            raise

    def _close_connections(self) -> None:
        """No transfer may outlive its views. Gloo fails them all when any wait times out."""
        peer = (self.group.rank() + 1) % self.group.size()
        with suppress(RuntimeError):
            self.group.recv([torch.empty(1)], peer, 1).wait(timedelta(milliseconds=1))
        with suppress(queue.Empty):
            self.waiter.failures.get(timeout=0.5)

    def abort(self, reason: str) -> None:
        """Peers that wait on the host see their connections close. The others ask the store."""
        with suppress(RuntimeError):
            self.store.append(self.key, reason + "\0")
        group, self.group = self.group, None
        if dist.is_initialized():
            dist.destroy_process_group(group)

    def peer_failure(self) -> str:
        """Returns the first reason, since later ones may only follow from it."""
        if not self.store.check([self.key]):
            return ""
        return str(self.store.get(self.key).decode().partition("\0")[0])
