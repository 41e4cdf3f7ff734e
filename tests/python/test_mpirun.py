"""Python programs under a real mpirun."""

import subprocess
import sys

import pytest

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
START = """
import sys, time, tbe_runtime as tbe
table = {"name": "t", "rows": 4, "dim": 1, "init_range": 0, "sharding": "row"}
runtime = {"backend": "cpu", "timeout_seconds": int(sys.argv[1])}
emb = tbe.Embeddings({"tables": [table], "optimizer": {"learning_rate": 1}, "runtime": runtime})
"""


def mpirun(program, timeout_seconds=200):
    command = [*MPIRUN, sys.executable, "-c", START + program, str(timeout_seconds)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def test_two_instances_span_the_ranks():
    done = mpirun("""
other = tbe.Embeddings({"tables": [table | {"rows": 9}], "runtime": runtime})
out, ticket = emb.forward([emb.rank, 3], [0, 2])
assert other.lookup([8], [0, 1]).tolist() == [[0]]
emb.backward(ticket, [[1 + emb.rank]])
sys.stdout.write(f"{emb.rank} of {emb.world_size}: {emb.read_table('t').ravel().tolist()}\\n")
""")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [
        f"{r} of 2: [-1.0, -2.0, 0.0, -3.0]" for r in (0, 1)
    ]


@pytest.mark.parametrize(
    ("fault", "timeout_seconds", "says"),
    [("1 / 0", 200, "ZeroDivisionError"), ("time.sleep(600)", 3, "waited 3 s for rank 1")],
)
def test_a_rank_that_fails_or_stalls_ends_the_others(fault, timeout_seconds, says):
    done = mpirun(f"if emb.rank == 1: {fault}\nemb.lookup([0], [0, 1])", timeout_seconds)
    assert done.returncode != 0
    assert says in done.stderr


def test_a_rank_that_outlasts_the_others_deadline_is_told_why_it_ends():
    done = mpirun("time.sleep(600 * emb.rank)", 2)
    assert "waited 2 s for the others to exit" in done.stderr


def test_a_daemon_thread_in_a_call_does_not_abort_the_exit():
    program = """
import threading
def work():
    while True:
        emb.read_table("t")
threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
"""
    for _ in range(3):
        subprocess.run([sys.executable, "-c", START + program, "9"], check=True, timeout=100)
