"""`tbe launch --hosts` over a real sshd, and the worker under MPICH's launcher."""

import json

import pytest

from cluster import SAME_BLAS, cluster, start_sshd
from live import ENDLESS, LONG, events, exported, launching, saved_steps, wait_for
from programs import TBE, errors, run, training

HOSTS = ["--hosts", "first:1,second:1"]


@pytest.fixture
def machines(tmp_path):
    with cluster(tmp_path) as machines:
        start_sshd(machines)
        yield machines


def far_rank_in_mid_run(first, launcher, out):
    wait_for(lambda: saved_steps(out) or launcher.poll() is not None)
    first.run(TBE, "pause", out)
    rank = json.loads(first.run(TBE, "status", out, "--json").stdout)["ranks"][1]
    assert rank["host"] == "second"
    return rank["pid"]


def test_a_job_that_loses_its_far_rank_ends_with_the_same_weights(machines, job, out, tmp_path):
    first, second = machines
    run(*SAME_BLAS, *launching(job, tmp_path / "whole", *LONG))
    launcher = first.start("launch", *launching(job, out, *LONG, flags=HOSTS))
    pid = far_rank_in_mid_run(first, launcher, out)
    first.run(TBE, "resume", out)
    second.run("sh", "-c", f"kill -KILL {pid}")
    assert launcher.wait(240) == 0
    assert "rank 1 on second died" in events(out, "failure")[0]["text"]
    assert exported(out) == exported(tmp_path / "whole")


def test_the_far_rank_has_the_launchers_settings(machines, job, out):
    first, second = machines
    settings = ["NCCL_DEBUG=WARN", "UCX_TLS=tcp,self", "LD_LIBRARY_PATH=/opt/a b:/opt/$c"]
    command = launching(job, out, *ENDLESS, "checkpoint.every_steps=200", flags=HOSTS)
    launcher = first.start("launch", *settings, "PASSWORD=secret", *command)
    pid = far_rank_in_mid_run(first, launcher, out)
    theirs = second.run("cat", f"/proc/{pid}/environ").stdout.split("\0")
    assert set(settings) <= set(theirs)
    assert "PASSWORD=secret" not in theirs
    first.run(TBE, "stop", out)
    assert launcher.wait(60) == 0


def test_the_launcher_of_another_mpi_is_refused_with_the_remedy(machines, job, out):
    done = machines[0].run("mpiexec.hydra", "-n", 2, *training(job, out), status=2)
    assert "started 2 processes, but MPI joins only 1" in errors(done.stderr)[0]
    assert not saved_steps(out)
