"""How the ranks of a job reach each other."""

import os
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


def transport_communicator(rank: int, size: int, transport: Transport) -> Communicator:
    made = _native.transport_communicator(rank, size, transport)
    if size > 1:
        # A child that gets a copy of os.environ must learn of the claim too.
        os.environ[_native.RANK_OWNER_VARIABLE] = _native.claim_rank()
    return made
