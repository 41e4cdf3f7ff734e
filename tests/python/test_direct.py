"""Processes that are linked directly, when one of them dies or freezes."""

import os
import signal
import subprocess
import sys

import pytest

RANK = """
import os, sys, time
from pathlib import Path
import numpy as np, tbe_runtime as tbe

rank, folder, rounds = int(sys.argv[1]), Path(sys.argv[2]), iter(range(9))

def all_gather(own):
    files = [folder / f"{number}-{r}" for number in [next(rounds)] for r in range(3)]
    (folder / str(rank)).write_text(own)
    (folder / str(rank)).rename(files[rank])
    while not all(file.exists() for file in files):
        time.sleep(0.01)
    return [file.read_text() for file in files]

table = {"name": "t", "rows": 1000, "dim": 64, "sharding": "row"}
config = {"tables": [table], "runtime": {"backend": "cpu", "timeout_seconds": int(sys.argv[3])}}
emb = tbe.Embeddings(config, tbe.direct_communicator(rank, 3, all_gather))
assert "libmpi" not in Path("/proc/self/maps").read_text()
print("training", flush=True)
try:
    while True:
        out, ticket = emb.forward(np.arange(20_000) % 1000, np.arange(20_001))
        emb.backward(ticket, out)
except tbe.CommunicationError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("fault", "timeout_seconds", "says"),
    [(signal.SIGKILL, 300, "lost rank 1"), (signal.SIGSTOP, 3, "waited 3 s for rank 1 and")],
)
def test_the_others_name_it_and_no_shared_memory_is_left(tmp_path, fault, timeout_seconds, says):
    command = [sys.executable, "-c", RANK]
    ranks = [
        subprocess.Popen(
            [*command, str(r), tmp_path, str(timeout_seconds)], stdout=subprocess.PIPE, text=True
        )
        for r in range(3)
    ]
    try:
        assert [rank.stdout.readline() for rank in ranks] == ["training\n"] * 3
        with open(f"/proc/{ranks[1].pid}/maps") as maps:
            shared = {line.split(maxsplit=5)[-1].strip() for line in maps if " rw-s " in line}
        # Memory without a name goes with its last user.
        assert shared == {"/memfd:tbe-ring (deleted)"}
        os.kill(ranks[1].pid, fault)
        for rank in (ranks[0], ranks[2]):
            assert says in rank.communicate(timeout=60)[0]
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
