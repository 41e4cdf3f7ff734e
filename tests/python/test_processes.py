"""Forked children and Ctrl-C. Each case is a program of its own."""

import subprocess
import sys

import pytest

from programs import on_ranks, run

START = """
import os, signal, sys, threading, time
import numpy as np
import tbe_runtime as tbe

def tables(placement="resident", communicator=None):
    table = {"name": "t", "rows": 5000, "dim": 4, "placement": placement}
    return tbe.Embeddings({"tables": [table], "runtime": {"threads": 2}}, communicator)

def learn(emb, ids):
    out, ticket = emb.forward(ids, np.arange(len(ids) + 1))
    emb.backward(ticket, np.ones_like(out))
"""

FORK = """
emb = tables(sys.argv[1])
learn(emb, np.arange(1000))
reading, writing = os.pipe()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os.read(reading, 1)
    try:
        learn(emb, np.arange(5000))
        print("served")
    except tbe.InputError as error:
        print(error)
    del emb
    sys.exit()
learn(emb, np.arange(1000))
emb.reset_cache()
before = emb.read_table("t")
os.write(writing, b"x")
assert os.waitpid(child, 0)[1] == 0
emb.reset_cache()
np.testing.assert_array_equal(emb.read_table("t"), before)
"""


@pytest.mark.parametrize(
    ("placement", "ranks", "says"),
    [
        ("resident", 1, "served"),
        ("cached", 1, "make the call in the parent"),
        ("offloaded", 1, "make the call in the parent"),
        ("resident", 2, "its place among the ranks"),
    ],
)
def test_a_forked_child_leaves_its_parent_alone(placement, ranks, says):
    assert says in run(*on_ranks(ranks), sys.executable, "-c", START + FORK, placement).stdout


INTERRUPT = """
def interrupted(emb, call):
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        call(emb)
    except KeyboardInterrupt:
        os.write(1, b"KeyboardInterrupt\\n")

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(60)  # far below the timeout
if sys.argv[1] == "threads":
    own, other = tbe.in_process_communicators(2)
    made = []
    thread = threading.Thread(target=lambda: made.append(tables(communicator=other)))
    thread.start()
    emb = tables(communicator=own)
    thread.join()
    interrupted(emb, lambda emb: learn(emb, [1]))
    absent = made[0]
else:
    absent = tables()
    if absent.rank == 0:
        interrupted(absent, lambda emb: learn(emb, [1]))
        open(sys.argv[2], "w").close()
        time.sleep(60)
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.01)
try:
    while True:
        learn(absent, [1])
except tbe.CommunicationError as error:
    os.write(1, f"{error}\\n".encode())
sys.exit(3)
"""


@pytest.mark.parametrize("kind", ["threads", "mpi"])
def test_ctrl_c_ends_a_wait_for_a_peer_and_the_peer_is_told(tmp_path, kind):
    command = [sys.executable, "-c", START + INTERRUPT, kind, tmp_path / "done"]
    printed = run(*on_ranks(2 if kind == "mpi" else 1), *command, status=3).stdout
    assert sorted(printed.splitlines()) == ["KeyboardInterrupt", "rank 0 was interrupted"]


def test_a_question_to_a_transport_does_not_abort_the_exit():
    program = """
import time, tbe_runtime
class Transport:
    all_to_all = abort = print
    peer_failure = staticmethod(lambda: time.sleep(0.01) or "")
communicator = tbe_runtime.transport_communicator(0, 2, Transport())
communicator.failure()
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
