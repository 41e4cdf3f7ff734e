"""How the ranks of a job reach each other."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from . import _native
from ._native import Communicator as Communicator


class Transport(Protocol):
    """A program's own means of sending bytes to its peers.

    It may also have a method `peer_failure()`, which returns the reason that a peer has given to
    `abort`, or "". Another thread calls that method when a GPU has waited for a long time.
    """

    def all_to_all(self, to: list[memoryview], received: list[memoryview], seconds: float) -> None:
        """Sends `to[r]` to each rank r and fills `received[r]` from it; many are empty.

        It raises if a peer is lost or later than `seconds`, and keeps none of the views.
        """

    def abort(self, reason: str) -> None:
        """Makes the peers' calls fail before their deadline, if it can."""


def world_communicator(timeout_seconds: float = 300) -> Communicator:
    """Collective. Spans the ranks that mpirun started or, without it, this process alone."""
    return _native.world_communicator(timeout_seconds)


def mpi_communicator(comm: Any, timeout_seconds: float = 300) -> Communicator:
    """Collective. Spans the ranks of a communicator of mpi4py, which must use the same MPI."""
    return _native.mpi_communicator(comm.py2f(), timeout_seconds)


def in_process_communicators(size: int) -> list[Communicator]:
    """Makes ranks inside this process. Each needs a thread of its own."""
    return _native.in_process_communicators(size)


def direct_communicator(
    rank: int, size: int, all_gather: Callable[[str], list[str]], interfaces: Sequence[str] = ()
) -> Communicator:
    """Collective. The ranks use shared memory within a host, and TCP between hosts.

    They meet through `all_gather`, which returns each rank's text. `interfaces` names the network
    interfaces by which other hosts may reach this one; by default, all of them.
    """
    return _claiming(_native.direct_communicator(rank, size, all_gather, list(interfaces)))


def transport_communicator(rank: int, size: int, transport: Transport) -> Communicator:
    return _claiming(_native.transport_communicator(rank, size, transport))


def _claiming(made: Communicator) -> Communicator:
    if made.size > 1:
        # A child that gets a copy of os.environ must learn of the claim too.
        os.environ[_native.RANK_OWNER_VARIABLE] = _native.claim_rank()
    return made
