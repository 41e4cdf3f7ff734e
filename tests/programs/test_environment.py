"""What the programs take from their surroundings: launchers' variables, cgroups and NUMA nodes."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from live import ENDLESS, launching, running
from programs import BUILD, TBE, WORKER, errors, on_ranks, run, summary, training

SHORT = "train.max_steps=3"
TORCHRUN = "TORCHELASTIC_RUN_ID=none WORLD_SIZE=4 LOCAL_WORLD_SIZE=2"


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ("SLURM_STEP_NUM_TASKS=4", "srun started 4 processes"),
        ("SLURM_STEP_NUM_TASKS=4 WORLD_SIZE=4", "use srun --mpi=pmix"),
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1", "srun started 4 processes"),
        ("PMI_SIZE=4 PMI_RANK=0", "use the mpirun of the MPI that tbe was built with"),
        (TORCHRUN, "torchrun started 4 processes"),
        (f"{TORCHRUN} PMIX_RANK=0 SLURM_STEP_NUM_TASKS=2", "torchrun started 4 processes"),
    ],
)
def test_processes_that_mpi_cannot_join_are_refused(job, out, variables, says):
    for command in (training(job, out, SHORT), [WORKER, "bench"]):
        wrapped = ["setsid", "--wait", "env", *variables.split(), "sh", "-c", '"$@" && true', "sh"]
        [message] = errors(run(*wrapped, *command, status=2).stderr)
        assert says in message
    assert not (out / "checkpoints").exists()


@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_JOB_ID=7 SLURM_NTASKS=4",
        "SLURM_STEP_NUM_TASKS=4 PMIX_RANK=3 TBE_SINGLE_RANK=1",
        "SLURM_STEP_NUM_TASKS=4 TORCHELASTIC_RUN_ID=none WORLD_SIZE=1",
    ],
)
def test_a_process_that_is_meant_to_be_alone_trains(job, out, variables):
    run("env", *variables.split(), *training(job, out, SHORT))
    assert summary(out)["world_size"] == 1


def test_a_program_that_a_worker_of_torchrun_starts_trains(job, out):
    worker = [sys.executable, "-c", "import os, shlex, sys; os.system(shlex.join(sys.argv[1:]))"]
    run("env", *TORCHRUN.split(), *worker, *training(job, out, SHORT))
    assert summary(out)["world_size"] == 1


def test_what_is_typed_into_a_shell_of_srun_trains(job, out):
    terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    shell = ["env", "SLURM_STEP_NUM_TASKS=4", "SLURM_PTY_PORT=1"]
    run("sh", "-c", '"$@" </dev/null', "sh", *shell, *terminal, *training(job, out, SHORT))
    assert summary(out)["world_size"] == 1


@pytest.mark.parametrize("variables", ["PMIX_RANK=0", "PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=2"])
def test_a_launcher_inside_a_job_keeps_only_the_users_settings(job, out, tmp_path, variables):
    (worker := tmp_path / "worker").write_text(
        f'#!/bin/sh\n[ "$OMPI_MCA_btl_tcp_if_include" = lo ] && exec {WORKER} "$@"\n'
    )
    worker.chmod(0o755)
    settings = [*variables.split(), "OMPI_MCA_btl_tcp_if_include=lo", "TBE_SINGLE_RANK=1"]
    run("env", *settings, *launching(job, out, SHORT, flags=["--worker", worker]))
    assert summary(out)["world_size"] == 2


def with_files(folder, mount_point, files):
    """Goes before a command that is to see these files, and no others, at the mount point."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("other files under /sys take the right to mount")
    mount = shlex.join(["mount", "--bind", str(folder), mount_point])
    return ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]


MB = 10**6
CACHE = f"active_file {30 * MB}\ninactive_file {70 * MB}"


@pytest.mark.parametrize(
    ("files", "megabytes"),
    [
        ({"memory.max": 900 * MB, "memory.high": "max", "memory.current": 300 * MB}, 600),
        ({"memory.max": "max", "memory.high": 500 * MB, "memory.current": 0}, 500),
        ({"memory.max": 900 * MB, "memory.current": 300 * MB, "memory.stat": CACHE}, 700),
        (
            {
                "memory.limit_in_bytes": 900 * MB,
                "memory.usage_in_bytes": 300 * MB,
                "memory.stat": f"{CACHE}\ntotal_active_file 0\ntotal_inactive_file {200 * MB}",
            },
            800,
        ),
    ],
)
def test_the_budget_is_what_a_cgroup_has_left(job, tmp_path, files, megabytes):
    inside = with_files(tmp_path / "cgroup", "/sys/fs/cgroup", files)
    plan = json.loads(run(*inside, TBE, "plan", "--config", job, "--json").stdout)
    assert plan["budget_bytes"] == megabytes * MB


def test_a_rank_is_bound_to_the_cores_near_its_gpu(job, out, tmp_path):
    emulated, cores = BUILD / "tests/tbe-worker-emulated", sorted(os.sched_getaffinity(0))
    if not emulated.exists() or len(cores) < 2:
        pytest.skip("this needs the emulated GPU and two cores")
    first, last = cores[0], cores[-1]
    near = {"0000:a0:00.0/local_cpulist": f"{last}-{last + 3}", "0000:a1:00.0/local_cpulist": first}
    inside = with_files(tmp_path / "pci", "/sys/bus/pci/devices", near)
    worker = [*inside, "env", "TBE_EMULATED_GPUS=2", emulated, "--bind"]
    with running([*on_ranks(2), *worker, *training(job, out, *ENDLESS)[1:]], out) as live:
        masks = [os.sched_getaffinity(rank["pid"]) for rank in live.hold()["ranks"]]
    assert masks == [{last}, {first}]
