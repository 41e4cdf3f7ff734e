"""Python programs under a real mpirun."""

import shutil
import subprocess
import sys

import pytest

from programs import BUILD, ROOT, TBE, WORKER, run, summary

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


LOADS = """
import sys, tbe_runtime as tbe
emb = tbe.Embeddings({"tables": [{"name": "t", "rows": 4, "dim": 1}]})
emb.load(sys.argv[1])
open(sys.argv[1] + ".loaded", "w").write(f"{emb.world_size} {emb.read_table('t').sum()}")
"""
IN_A_FORK = "p = multiprocessing.Process(target=exec, args=[LOADS, {}]); p.start(); p.join()"


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(child, check=True)",
        "subprocess.run(child, check=True, env={**os.environ, 'MORE': '1'})",
        "os.system('(sleep 0.2; exec ' + shlex.join(child) + ') &')",
        f"sys.argv[1] = folder; {IN_A_FORK}",
    ],
)
def test_a_script_that_a_rank_starts_runs_alone(tmp_path, start):
    done = mpirun(f"""
import multiprocessing, os, shlex, subprocess
LOADS, folder = {LOADS!r}, {str(tmp_path / "saved")!r}
child = [sys.executable, "-c", LOADS, folder]
emb.write_table("t", [[1], [2], [3], [4]])
emb.save(folder)
if emb.rank == 0:
    {start}
    while not (os.path.exists(folder + ".loaded") and os.path.getsize(folder + ".loaded")):
        time.sleep(0.01)
emb.lookup([0], [0, 1])
""")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "saved.loaded").read_text() == "1 10.0"


def test_a_rank_that_uses_mpi_without_tbe_can_start_the_programs(tmp_path):
    run(BUILD / "examples/demo-clicks", tmp_path / "clicks.csv", 2000)
    job, out = shutil.copy(ROOT / "examples/demo/job.toml", tmp_path), tmp_path / "run"
    launch = [TBE, "launch", "-n", 2, "--config", job, "--out", out]
    predict = [WORKER, "predict", out, "--out", tmp_path / "scores.csv"]
    program = f"""
import ctypes, os, subprocess
mpi = ctypes.CDLL("libmpi.so", ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
    for command in {[list(map(str, each)) for each in (launch, predict)]}:
        subprocess.run(command, check=True)
mpi.MPI_Finalize()
"""
    run(*MPIRUN, sys.executable, "-c", program)
    assert summary(out)["world_size"] == 2
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1 + 400


def test_a_script_that_only_wraps_the_rank_leaves_its_place_to_it():
    wrapper = "import subprocess, sys, tbe_runtime; subprocess.run(sys.argv[1:], check=True)"
    rank = [sys.executable, "-c", START + "print(emb.world_size)", 60]
    assert run(*MPIRUN, sys.executable, "-c", wrapper, *rank).stdout.count("2") == 2
