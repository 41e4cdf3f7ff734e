"""Jobs on two hosts, which are network namespaces with a cable between them."""

import json
import re

import pytest

from live import ENDLESS, LONG, events, launching, processes_with, running, wait_for
from programs import MPIRUN, errors, history, run, summary, training
from scraping import targets
from two_hosts import FIRST, SECOND, two_hosts


@pytest.fixture
def hosts(tmp_path):
    with two_hosts(tmp_path) as hosts:
        if hosts is None:
            pytest.skip("network namespaces need iproute2 and the right to make them")
        yield hosts


def on_both(hosts, job, out, *flags):
    flags = ["--hosts", f"{FIRST}:2,{SECOND}:2", *flags, "--", *hosts.flags]
    settings = [*LONG, "train.epochs=8", "runtime.timeout_seconds=5"]
    return running(launching(job, out, *settings, ranks=4, flags=flags), out, hosts.inside)


def test_a_host_that_is_cut_off_is_named_and_the_job_finishes_on_the_other(hosts, job, out):
    with on_both(hosts, job, out, "--min-ranks", 2) as live:
        status = live.hold_past_a_checkpoint()
        assert [each["host"] for each in status["ranks"]] == ["first"] * 2 + ["second"] * 2
        live.tbe("resume")
        hosts.cut()
        printed = live.ends()
        assert re.search(
            "rank 2 on second fell silent .*; rank 3 on second fell silent", errors(printed)[0]
        )
        assert f"host {SECOND} is lost" in printed
        assert not live.leftovers()
    assert (summary(out)["world_size"], summary(out)["samples"]) == (2, 32000)
    assert [line["step"] for line in history(out)] == list(range(20, 2001, 20))
    assert len(events(out, "load")) == 1


def test_without_min_ranks_the_job_waits_for_all_hosts_and_then_gives_up(hosts, job, out):
    with on_both(hosts, job, out, "--max-restarts", 1) as live:
        live.hold()
        hosts.cut()
        assert "have 2 slots, and the job needs 4; --min-ranks" in errors(live.ends(status=1))[-1]
        assert not live.leftovers()


def test_plain_mpirun_takes_commands_and_a_host_that_is_cut_off_stops_by_itself(hosts, job, out):
    mpirun = [*MPIRUN, "--bind-to", "none", "--host", f"{FIRST}:1,{SECOND}:1", *hosts.flags]
    with running(
        mpirun + training(job, out, *ENDLESS, "runtime.timeout_seconds=4"), out, hosts.inside
    ) as live:
        far = live.hold()["ranks"][1]["pid"]
        assert json.loads((out / "control.json").read_text())["addresses"] == [FIRST]
        live.tbe("checkpoint")
        hosts.cut()
        wait_for(lambda: "rank 1 on second fell silent" in live.log.read_text())
        wait_for(lambda: far not in processes_with(live.scratch))


@pytest.mark.parametrize("address", ["0.0.0.0", "127.0.0.1"])
def test_the_targets_are_those_that_the_first_host_can_reach(hosts, job, out, address):
    mpirun = [*MPIRUN, "--bind-to", "none", "--host", f"{FIRST}:1,{SECOND}:2", *hosts.flags]
    settings = [*ENDLESS, "monitoring.port=19400", f"monitoring.address={address}"]
    with running(mpirun + training(job, out, *settings), out, hosts.inside) as live:
        live.hold()
        if address == "0.0.0.0":
            assert targets(out) == {"0": "first:19400", "1": "second:19400", "2": "second:19401"}
        else:
            assert targets(out) == {"0": "127.0.0.1:19400"}
            wait_for(lambda: "targets.json lacks them" in live.log.read_text())


FORWARDED = ["NCCL_DEBUG=WARN", "CUDA_VISIBLE_DEVICES=", "UCX_TLS=tcp", "FI_LOG_LEVEL=warn"]
FORWARDED += ["LD_LIBRARY_PATH=/opt/a b"]
DEVICES = "CUDA_VISIBLE_DEVICES=1"


@pytest.mark.parametrize(
    ("own", "flags", "expected"),
    [
        ([*FORWARDED, "NCCL_HOSTID=first", "PASSWORD=secret"], [], FORWARDED),
        (["NCCL_DEBUG=WARN", "SLURM_JOB_ID=7", DEVICES], [], ["NCCL_DEBUG=WARN"]),
        (["NCCL_DEBUG=WARN", "CUDA_VISIBLE_DEVICES=GPU-12ab"], [], ["NCCL_DEBUG=WARN"]),
        (["NCCL_DEBUG=WARN", DEVICES], ["-x", "NCCL_DEBUG=INFO"], ["NCCL_DEBUG=INFO", DEVICES]),
        ([DEVICES], ["--mca", "mca_base_env_list", "A=b"], [DEVICES, "A=b"]),
        ([DEVICES, "OMPI_MCA_mca_base_env_list=A=b"], [], [DEVICES, "A=b"]),
        ([DEVICES, "OMPI_MCA_mca_base_param_files={folder}/site.conf"], [], [DEVICES, "A=b:c"]),
    ],
)
def test_the_launcher_forwards_the_variables_that_hold_on_any_host(
    hosts, job, out, tmp_path, own, flags, expected
):
    (worker := tmp_path / "worker").write_text(f"#!/bin/sh\nenv > '{tmp_path}'/$(hostname)\n")
    worker.chmod(0o755)
    (tmp_path / "site.conf").write_text("mca_base_env_list = A=b:c\n")
    own = [each.format(folder=tmp_path) for each in own]
    # A job's number alone makes mpirun look for the rest of Slurm.
    flags = ["--", "--mca", "ras", "^slurm", "--mca", "plm", "rsh", *hosts.flags, *flags]
    flags = ["--hosts", f"{FIRST},{SECOND}", "--worker", worker, *flags]
    run(*hosts.inside, "env", *own, *launching(job, out, flags=flags))
    names = {each.split("=")[0] for each in [*own, *expected] if not each.startswith("OMPI_")}
    theirs = (tmp_path / "second").read_text().splitlines()
    assert {each for each in theirs if each.split("=")[0] in names} == set(expected)
