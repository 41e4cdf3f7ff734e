"""Several ranks, under mpirun and under torchrun."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from two_hosts import FIRST, two_hosts

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launch(launcher, *program):
    port = free_port()
    mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2"
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}"
    command = {
        "alone": [sys.executable],
        "mpirun": [
            *mpirun.split(),
            "-x",
            f"MASTER_PORT={port}",
            "-x",
            "MASTER_ADDR=127.0.0.1",
            sys.executable,
        ],
        "torchrun": [sys.executable, *torchrun.split(), "--master-addr", "127.0.0.1"],
    }[launcher]
    return subprocess.run(
        [*command, *map(str, program)], capture_output=True, text=True, timeout=200
    )


def losses_in(printed):
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]


def losses_of(launcher, example, *flags):
    done = launch(launcher, EXAMPLES / example, *flags)
    assert done.returncode == 0, done.stderr
    return losses_in(done.stdout)


def test_the_sequence_model_has_the_losses_that_it_has_on_pytorchs_table():
    expected = losses_of("alone", "next_item.py", "--pytorch")
    assert expected[-1] < expected[0] / 2
    for launcher in ["alone", "torchrun"]:
        assert losses_of(launcher, "next_item.py") == pytest.approx(expected, abs=2e-5)


def test_the_two_towers_have_the_same_loss_on_one_rank_and_on_two():
    losses = [losses_of(launcher, "two_tower.py") for launcher in ["alone", "mpirun", "torchrun"]]
    assert losses[0][-1] < 0.1 < losses[0][0]
    assert losses[1] == pytest.approx(losses[0], abs=2e-5)
    assert losses[2] == pytest.approx(losses[0], abs=2e-5)


def test_torchrecs_dlrm_learns_alike_on_one_host_and_between_two(tmp_path):
    expected = losses_of("torchrun", "torchrec_dlrm.py")
    assert expected[-1] < 0.1 < expected[0]
    with two_hosts(tmp_path) as hosts:
        if hosts is None:
            pytest.skip("network namespaces need iproute2 and the right to make them")
        job = os.environ | {"MASTER_ADDR": FIRST, "MASTER_PORT": "29500", "WORLD_SIZE": "2"}
        ranks = [
            subprocess.Popen(
                ["ip", "netns", "exec", name, sys.executable, EXAMPLES / "torchrec_dlrm.py"],
                env=job | {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "cable"},
                stdout=subprocess.PIPE,
                text=True,
            )
            for rank, name in enumerate(hosts.names)
        ]
        try:
            printed = [rank.communicate(timeout=200)[0] for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()
    assert losses_in(printed[0]) == pytest.approx(expected, abs=1e-3)


FAULTY = """
import sys, time, torch, tbe_runtime, tbe_runtime.torch
torch.distributed.init_process_group("gloo")
runtime = {"backend": "cpu", "timeout_seconds": int(sys.argv[2])}
config = {"tables": [{"name": "t", "rows": 2, "dim": 1}], "runtime": runtime}
module = tbe_runtime.torch.Embeddings(config)
rank, offsets = module.tables.rank, torch.tensor([0, 1])
try:
    module(torch.tensor([2 * rank]), offsets)
except tbe_runtime.InputError as error:
    sys.stdout.write(f"refused: {error}\\n")
    sys.stdout.flush()
if rank == 1:
    exec(sys.argv[1])
    time.sleep(600)
module(torch.tensor([0]), offsets)
"""


@pytest.mark.parametrize(
    ("fault", "timeout_seconds", "says"),
    [
        ("1 / 0", 300, "ZeroDivisionError"),
        ("module.tables.abort('bye')", 300, "rank 1 failed: bye"),
        ("pass", 5, "waited 5 s for rank 1"),
    ],
)
def test_a_fault_on_one_rank_ends_the_other_under_torchrun(tmp_path, fault, timeout_seconds, says):
    (tmp_path / "faulty.py").write_text(FAULTY)
    done = launch("torchrun", tmp_path / "faulty.py", fault, timeout_seconds)
    assert done.returncode != 0
    assert says in done.stderr
    assert done.stdout.count("refused: ") == 2


INTERRUPTED = """
import os, signal, sys, threading, time, torch, tbe_runtime, tbe_runtime.torch
torch.distributed.init_process_group("gloo")
config = {"tables": [{"name": "t", "rows": 2, "dim": 1}], "runtime": {"backend": "cpu"}}
module = tbe_runtime.torch.Embeddings(config)
signal.signal(signal.SIGINT, signal.default_int_handler)
if module.tables.rank == 0:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
while module.tables.rank == 1 and not os.path.exists(sys.argv[1]):
    time.sleep(0.01)
try:
    module(torch.tensor([0]), torch.tensor([0, 1]))
except (KeyboardInterrupt, tbe_runtime.CommunicationError) as error:
    print(type(error).__name__, flush=True)
    open(sys.argv[1], "w").close()
"""


def test_ctrl_c_ends_a_wait_for_a_peer_under_torchrun(tmp_path):
    (tmp_path / "waits.py").write_text(INTERRUPTED)
    done = launch("torchrun", tmp_path / "waits.py", tmp_path / "interrupted")
    assert done.stdout.split() == ["KeyboardInterrupt", "CommunicationError"], done.stderr
    assert done.returncode == 0


HEARS = """
import os, subprocess, sys, time, torch, tbe_runtime, tbe_runtime.torch
config = {"tables": [{"name": "t", "rows": 2, "dim": 1}], "runtime": {"backend": "cpu"}}
if sys.argv[1] == "child":
    sys.exit(print(f"child of {tbe_runtime.torch.Embeddings(config).tables.world_size}"))
torch.distributed.init_process_group("gloo")
communicator = tbe_runtime.torch.process_group_communicator()
module = tbe_runtime.torch.Embeddings(config, communicator)
if sys.argv[1] == "starts":
    subprocess.run([sys.executable, __file__, "child"], check=True, env=dict(os.environ))
elif communicator.rank == 1:
    module.tables.abort("bye")
else:
    while not communicator.failure():
        time.sleep(0.01)
    print(communicator.failure())
torch.distributed.barrier()
"""


def test_a_rank_that_makes_no_call_can_hear_of_an_abort_under_torchrun(tmp_path):
    """That is how the watchdog releases a GPU, which tests/cuda/nccl_test.cc shows."""
    (tmp_path / "hears.py").write_text(HEARS)
    done = launch("torchrun", tmp_path / "hears.py", "aborts")
    assert (done.returncode, done.stdout) == (0, "rank 1 failed: bye\n"), done.stderr


def test_a_script_that_a_rank_starts_runs_alone_under_torchrun(tmp_path):
    (tmp_path / "starts.py").write_text(HEARS)
    done = launch("torchrun", tmp_path / "starts.py", "starts")
    assert done.stdout.count("child of 1") == 2, done.stderr
