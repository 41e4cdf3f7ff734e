"""The worker on the emulated GPU, and the real one on a machine where it can see none."""

import json
import re
from collections import Counter

import pytest

from live import Log, exported, exported_keys
from programs import (
    BUILD,
    SHAMPOO,
    TBE,
    WORKER,
    errors,
    eval_figures,
    history,
    on_ranks,
    run,
    summary,
    train,
    training,
)

EMULATED = BUILD / "tests/tbe-worker-emulated"
SHORT = ["tables.*.rows=2000", "train.batch_size=300", "train.max_steps=12", "data.holdout=0.05"]


def emulated(gpus, ranks, *arguments, status=0):
    command = [*on_ranks(ranks), "env", f"TBE_EMULATED_GPUS={gpus}", EMULATED, *arguments]
    return run(*command, status=status)


@pytest.mark.parametrize(
    ("gpus", "ranks", "setting", "says"),
    [
        (1, 1, "runtime.backend=auto", "1 rank on cuda (emulated GPU 0, sm_80)\n"),
        (1, 1, "runtime.graph_ids=2000", "1 rank on cuda"),
        (1, 1, "train.micro_batches=3", "1 rank on cuda"),
        (2, 1, "runtime.gpu=1", "emulated GPU 1"),
        (2, 2, "tables.*.placement=cached", "over NCCL"),
        (2, 2, "tables.*.sharding=table", "over NCCL"),
        (3, 3, "tables.*.sharding=row", "over NCCL"),
        (2, 3, "tables.*.sharding=row", "through host memory, which is slow: ranks share a GPU"),
    ],
)
def test_a_training_run_matches_the_cpus(job, tmp_path, gpus, ranks, setting, says):
    cpu, gpu = tmp_path / "cpu", tmp_path / "gpu"
    train(job, cpu, *SHORT, "runtime.backend=cpu")
    done = emulated(gpus, ranks, *training(job, gpu, *SHORT, setting)[1:])
    assert says in done.stdout + done.stderr
    assert summary(gpu)["backend"] == "cuda"
    assert summary(gpu)["graph_replays"] == (2 * 12 + 1 if "graph" in setting else 0)
    losses = [[line["loss"] for line in history(out)] for out in (cpu, gpu)]
    assert losses[1] == pytest.approx(losses[0], abs=2e-5)
    assert eval_figures(gpu) == pytest.approx(eval_figures(cpu), abs=5e-4)


def test_dcnv2_keeps_its_auc_on_the_tensor_cores(job, tmp_path):
    model = ["model.type=dcnv2", "model.cross_layers=2", "model.cross_rank=8"]
    settings = ["tables.*.rows=2000", "train.batch_size=200", *model]
    train(job, tmp_path / "cpu", *settings)
    exact = summary(tmp_path / "cpu")
    assert exact["eval"]["auc"] > 0.6
    for precision, ranks, margin in [("fp32", 2, 5e-4), ("tf32", 1, 3e-3), ("bf16", 1, 3e-3)]:
        out = tmp_path / precision
        emulated(2, ranks, *training(job, out, *settings, f"model.precision={precision}")[1:])
        assert summary(out)["eval"]["auc"] == pytest.approx(exact["eval"]["auc"], abs=margin)
    assert summary(tmp_path / "bf16")["loss"] != pytest.approx(exact["loss"], abs=1e-6)


def test_key_tables_hold_the_cpus_keys_and_resume_to_the_same_bits(job, tmp_path):
    # Its tags are hot rows, whose sums must not depend on the slots that a load gives them.
    settings = [
        *SHORT,
        "tables.*.ids=key",
        "tables.user.rows=600",
        "dense_optimizer.schedule=constant",
    ]
    cpu, whole, resumed = (tmp_path / name for name in ("cpu", "whole", "resumed"))
    train(job, cpu, *settings)
    emulated(2, 2, *training(job, whole, *settings)[1:])
    for steps in (5, 12):
        emulated(2, 2, *training(job, resumed, *settings, f"train.max_steps={steps}")[1:])
    assert exported(resumed) == exported(whole)
    assert exported_keys(whole) == exported_keys(cpu)
    assert eval_figures(whole) == pytest.approx(eval_figures(cpu), abs=5e-4)


def test_a_job_that_follows_has_the_cpus_running_figures(job, tmp_path, monkeypatch):
    monkeypatch.chdir(job.parent)
    for number in range(3):
        Log(job).write(f"{number}.csv", 250 * number, 250)
    settings = [*Log.SETTINGS, "tables.user.ids=key", "checkpoint.every_steps=2"]
    train(job, tmp_path / "cpu", *settings, "train.max_steps=9")
    for steps in (5, 9):
        emulated(2, 2, *training(job, tmp_path / "gpu", *settings, f"train.max_steps={steps}")[1:])
    assert eval_figures(tmp_path / "gpu") == pytest.approx(eval_figures(tmp_path / "cpu"), abs=5e-4)


def test_a_trace_has_each_span_on_its_stream(job, out):
    file = out.with_name("trace.json")
    # The last steps of a job have no batch to read ahead.
    settings = [*SHORT, "train.batch_size=50", "train.max_steps=22"]
    emulated(2, 2, *training(job, out, *settings)[1:], "--trace", file)
    spans = [each for each in json.loads(file.read_text())["traceEvents"] if each["ph"] == "X"]
    counts = Counter((span["name"], span["tid"]) for span in spans if span["pid"] == 1)
    assert counts["update", 0] == counts["input_wait", 2] == 10
    assert counts["id_exchange", 1] == 30
    assert counts["peer_wait", 1] == 20  # at the start and the end of the ids
    assert min(min(span["ts"], span["dur"]) for span in spans) >= 0


def test_one_rank_without_a_gpu_puts_all_on_the_cpu(job, out):
    script = 'TBE_EMULATED_GPUS=$((1 - OMPI_COMM_WORLD_RANK)) exec "$@"'
    done = run(*on_ranks(2), "sh", "-c", script, "sh", EMULATED, *training(job, out, *SHORT)[1:])
    assert re.search(r"2 ranks on cpu .*, since no GPU is visible \(on rank 1\)", done.stdout)


def test_a_malformed_row_ends_all_gpu_ranks_with_one_message(job, out):
    data = job.parent / "clicks.csv"
    lines = data.read_text().splitlines()
    data.write_text("\n".join([*lines[:500], "broken", *lines[500:]]))
    [message] = errors(emulated(2, 2, *training(job, out, *SHORT)[1:], status=2).stderr)
    assert "clicks.csv:501" in message


@pytest.mark.parametrize(("ranks", "checks"), [(1, 12), (2, 8)])
def test_the_selftest_passes(ranks, checks):
    output = emulated(ranks, ranks, "selftest", "--seeds", 2, "--mebibytes", 1).stdout
    assert len(re.findall("^ok ", output, re.MULTILINE)) == checks


def test_the_real_worker_says_why_it_has_no_gpu(job, out):
    reason = "there is no NVIDIA driver|no GPU is visible|the NVIDIA driver is for"
    assert re.search(f"on cpu .*, since ({reason})", train(job, out, *SHORT).stdout)
    for setting in ["runtime.backend=cuda", "runtime.graph_ids=9", "runtime.gpu=0"]:
        assert re.search(reason, errors(train(job, out, setting, status=2).stderr)[0])


def test_the_real_worker_holds_device_code_and_links_no_library_of_nvidia():
    assert ".nv_fatbin" in run("readelf", "--wide", "--sections", WORKER).stdout
    assert ".nv_fatbin" not in run("readelf", "--wide", "--sections", EMULATED).stdout
    assert not re.search("libcu|libnccl", run("readelf", "--dynamic", WORKER).stdout)


def test_a_plan_for_gpus_needs_none(job):
    def buffers(backend):
        settings = [f"runtime.backend={backend}", "runtime.memory_budget=1GiB", "runtime.threads=1"]
        settings += ["train.batch_size=65536", "data.train=[]", "data.holdout=0"]
        plan = run(TBE, "plan", "--json", "--config", job, *(f"--set={each}" for each in settings))
        return json.loads(plan.stdout)["ranks"][0]["buffer_bytes"]

    assert buffers("cuda") > buffers("cpu")


@pytest.mark.parametrize("optimizer", [[], SHAMPOO])
def test_a_run_moves_between_gpus_and_the_cpu(job, tmp_path, out, optimizer):
    settings = [
        *SHORT,
        *optimizer,
        "dense_optimizer.total_steps=12",
        "tables.item.placement=cached",
    ]
    train(job, tmp_path / "cpu", *settings)
    emulated(2, 2, *training(job, out, *settings, "train.max_steps=4")[1:])
    train(job, out, *settings, "train.max_steps=8", ranks=3)
    assert (
        "from the checkpoint of step 8" in emulated(1, 1, *training(job, out, *settings)[1:]).stdout
    )
    losses = [[line["loss"] for line in history(each)] for each in (out, tmp_path / "cpu")]
    assert losses[0] == pytest.approx(losses[1], abs=2e-5)


@pytest.mark.parametrize(("nccl", "ranks"), [("2.28.9", []), ("2.21.5", [2])])
def test_the_selftest_runs_nccl_between_processes_on_one_gpu(monkeypatch, nccl, ranks):
    monkeypatch.setenv("TBE_EMULATED_NCCL", "{}{}0{}".format(*nccl.split(".")))
    output = emulated(1, 1, "selftest", "--seeds", 4, "--processes", *ranks).stdout
    for count in ranks or [2, 3]:
        assert f"{count} processes on cuda (emulated GPU 0, sm_80) over NCCL {nccl}\n" in output
    assert len(re.findall("^ok ", output, re.MULTILINE)) == 12 * len(ranks or [2, 3])
