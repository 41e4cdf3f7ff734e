"""Jobs under a real Slurm with two nodes."""

import json
import re

import pytest

from cluster import SAME_BLAS, cluster, start_slurm
from live import LONG, events, exported, launching, saved_steps, wait_for
from programs import BUILD, ROOT, TBE, errors, run, summary, training

PYTHON = ["env", f"PYTHONPATH={BUILD}/python", ROOT / ".venv-peer/bin/python"]
SRUN = ["srun", "--nodes=2", "--ntasks=2"]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The machine on which commands are typed."""
    with cluster(tmp_path_factory.mktemp("slurm")) as machines:
        start_slurm(machines)
        yield machines[0]


@pytest.fixture
def unbroken(job, tmp_path):
    """The weights of the same job on two ranks of this host."""
    run(*SAME_BLAS, *launching(job, tmp_path / "whole", *LONG))
    return exported(tmp_path / "whole")


def submit(slurm, job, out, *options):
    """The example script, for the size of this cluster. Returns the job's number."""
    size = ["--nodes=2", "--ntasks-per-node=1", "--gpus-per-node=1", f"--output={out}.log"]
    script = [ROOT / "examples/slurm/train.sbatch", job, out, *(f"--set={s}" for s in LONG)]
    return slurm.run("sbatch", "--parsable", *size, *options, *script).stdout.strip()


def pause_in_mid_run(slurm, out):
    wait_for(lambda: saved_steps(out))
    slurm.run(TBE, "pause", out)
    return json.loads(slurm.run(TBE, "status", out, "--json").stdout)


def final_state(slurm, number):
    def state():
        shown = dict(
            re.findall(r"(\w+)=(\S+)", slurm.run("scontrol", "show", "job", number).stdout)
        )
        return shown["JobState"] not in ("PENDING", "RUNNING", "COMPLETING") and shown

    return wait_for(state, 400)


def test_the_script_outlasts_a_time_limit_by_a_requeue(slurm, job, out, unbroken):
    number = submit(slurm, job, out, "--time=2", "--signal=B:USR1@45")
    status = pause_in_mid_run(slurm, out)
    assert [rank["host"] for rank in status["ranks"]] == ["first", "second"]
    state = final_state(slurm, number)
    assert (state["JobState"], state["Restarts"]) == ("COMPLETED", "1")
    assert [event["step"] for event in events(out, "load")] == [status["step"]]
    assert not events(out, "failure")
    assert exported(out) == unbroken


def test_a_cancelled_script_stays_cancelled(slurm, job, out):
    number = submit(slurm, job, out)
    pause_in_mid_run(slurm, out)
    slurm.run("scancel", number)
    state = final_state(slurm, number)
    assert (state["JobState"], state["Restarts"]) == ("CANCELLED", "0")


def test_sigterm_to_the_script_saves_and_a_new_job_resumes(slurm, job, out, unbroken):
    number = submit(slurm, job, out)
    status = pause_in_mid_run(slurm, out)
    slurm.run("scancel", "--batch", "--signal=TERM", number)
    state = final_state(slurm, number)
    assert (state["JobState"], state["Restarts"]) == ("COMPLETED", "0")
    assert saved_steps(out)[-1] == status["step"]
    assert final_state(slurm, submit(slurm, job, out))["JobState"] == "COMPLETED"
    assert exported(out) == unbroken


def test_a_script_whose_job_file_is_bad_fails_with_the_launchers_status(slurm, job, out):
    job.write_text("no such key = 1")
    state = final_state(slurm, submit(slurm, job, out))
    assert (state["JobState"], state["ExitCode"]) == ("FAILED", "2:0")


def test_srun_with_pmix_trains_the_same_weights(slurm, job, out, unbroken):
    done = slurm.run(*SRUN, "--mpi=pmix", *training(job, out, *LONG))
    assert "2 ranks" in done.stdout
    assert exported(out) == unbroken


def test_plain_srun_is_refused_with_the_remedy(slurm, job, out):
    done = slurm.run(*SRUN, *training(job, out), status=2)
    assert ["--mpi=pmix" in each for each in errors(done.stderr)] == [True, True]
    assert not out.exists()


def test_tasks_that_are_meant_to_work_alone_can_say_so(slurm, job, out):
    script = 'TBE_SINGLE_RANK=1 exec tbe-worker --config "$0" --out "$1-$SLURM_PROCID"'
    slurm.run(*SRUN, "sh", "-c", script, job, out)
    assert [summary(out.with_name(f"run-{task}"))["world_size"] for task in (0, 1)] == [1, 1]


RANKS = """
import subprocess, sys, torch, tbe_runtime, tbe_runtime.torch
config = {"tables": [{"name": "t", "rows": 9, "dim": 1}], "runtime": {"timeout_seconds": 30}}
if sys.argv[1:]:
    sys.exit(print(f"child of {tbe_runtime.torch.Embeddings(config).tables.world_size}"))
try:
    tbe_runtime.torch.Embeddings(config)
except tbe_runtime.ConfigError as error:
    print(f"early: {'init_process_group' in str(error)}", flush=True)
torch.distributed.init_process_group("gloo")
module = tbe_runtime.torch.Embeddings(config)
if module.tables.rank == 0:
    subprocess.run([sys.executable, __file__, "child"], check=True)
module(torch.tensor([0]), torch.tensor([0, 1]))
print(f"rank of {module.tables.world_size}", flush=True)
torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_srun_torchrun_is_one_job_whose_ranks_can_start_programs(slurm, tmp_path, plugin):
    (script := tmp_path / "ranks.py").write_text(RANKS)
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=first:29400", f"--rdzv-id={plugin}"]
    printed = slurm.run(*SRUN, f"--mpi={plugin}", *PYTHON, *torchrun, script).stdout
    counts = [printed.count(text) for text in ("early: True", "rank of 4", "child of 1")]
    assert counts == [4, 4, 1]
