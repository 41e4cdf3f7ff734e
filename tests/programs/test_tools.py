import json
import re

import pytest

from programs import BUILD, ROOT, SHAMPOO, TBE, WORKER, errors, on_ranks, run, train

SMALL = ["--tables", 3, "--rows", 1000, "--dim", 8, "--bag", 2, "--batch", 64, "--steps", 3]


@pytest.mark.parametrize("program", [WORKER, TBE])
def test_help_and_version(program):
    assert "Usage:" in run(program, "--help").stdout
    assert re.fullmatch(rf"{program.name} \d+\.\d+\.\d+\n", run(program, "--version").stdout)


def test_the_printed_plan_is_the_one_that_training_uses(job, out):
    settings = ["runtime.memory_budget=1GiB", "runtime.threads=1"]
    command = [TBE, "plan", "--config", job, "-n", 2, *(f"--set={each}" for each in settings)]
    train(job, out, *settings, ranks=2)
    assert run(*command, "--json").stdout == (out / "plan.json").read_text()
    line = r"user +262144 +16 +fp32 +resident +row +0-1 .*exchanged: "
    assert re.search(line, run(*command).stdout, re.DOTALL)


def test_a_plan_for_h100s_needs_none_and_predicts_its_step(job):
    command = [TBE, "plan", "--config", job, "-n", 16, "--set=hardware.preset=h100"]
    plan = json.loads(run(*command, "--set=hardware.network_bandwidth=1MB", "--json").stdout)
    parts = plan["predicted_seconds"]
    assert parts.pop("total") == pytest.approx(sum(parts.values()))
    assert (plan["budget_bytes"], plan["bottleneck"]) == (76 << 30, max(parts, key=parts.get))
    assert re.search(r"predicted: .* latency\n.*8 ranks a host", run(*command).stdout, re.DOTALL)


def test_a_plan_warns_of_a_setting_that_it_leaves_idle(job):
    command = [TBE, "plan", "--config", job, "-n", 2, "--set=runtime.deduplicate_ids=true"]
    assert "deduplicate_ids" in run(*command, "--set=tables.*.sharding=replicated").stderr
    assert "deduplicate_ids" not in run(*command, "--set=tables.*.sharding=row").stderr


def test_the_model_stage_learns_the_same_with_and_without_the_pipeline():
    command = [*on_ranks(2), WORKER, "bench", "--stage", "model", *SMALL, "--bottom", 8, "--top", 8]
    results = [
        json.loads(run(*command, "--json", *flag).stdout) for flag in ([], ["--no-pipeline"])
    ]
    assert results[0]["loss"] == results[1]["loss"] == pytest.approx(0.69, abs=0.1)
    assert results[0]["sent_bytes"] == pytest.approx(results[0]["predicted_sent_bytes"], rel=0.05)
    assert "samples a second" in run(*command).stdout


def test_a_plan_that_cannot_fit_is_refused(job):
    done = run(TBE, "plan", "--config", job, "-n", 2, "--set=runtime.memory_budget=20MB", status=2)
    assert "does not fit" in errors(done.stderr)[0]


@pytest.mark.parametrize("ranks", [1, 2])
def test_bench_reports_figures_that_belong_together(ranks):
    result = json.loads(run(*on_ranks(ranks), WORKER, "bench", *SMALL, "--json").stdout)
    assert (result["world_size"], result["rows"], result["dims"]) == (ranks, [1000] * 3, [8] * 3)
    assert result["ids_per_second"] * result["step_ms"] / 1000 == pytest.approx(3 * 2 * 64)


def test_bench_prints_a_table():
    heading, line = run(WORKER, "bench", *SMALL).stdout.splitlines()[-2:]
    assert "GB/s" in heading
    assert re.fullmatch(r"uniform\* +resident( +[\d.]+){6}", line)


def test_bench_runs_each_placement_and_reports_the_misses_of_a_cache():
    storage = ["--placement", "resident", "mixed", "cached", "--precision", "int8", "--dim", 8, 20]
    sizes = ["--tables", 3, "--rows", 100_000, "--bag", 1, "--batch", 1000, "--steps", 10]
    command = [WORKER, "bench", *storage, *sizes, "--reuse", 0.75, "--cache-fraction", 0.02]
    results = list(map(json.loads, run(*on_ranks(2), *command, "--json").stdout.splitlines()))
    assert [each["placement"] for each in results] == ["resident", "mixed", "cached"]
    assert results[0]["dims"] == [8, 20, 8]
    assert [each["miss_rate"] for each in results] == [None, None, pytest.approx(0.25, abs=0.02)]
    assert 0 == results[0]["offloaded_bytes"] < results[1]["offloaded_bytes"]
    assert re.search(r"prefetch [\d.]+ ms, 2\d\.\d% misses", run(*command).stdout)


@pytest.mark.parametrize(
    "flags", [["--cache-fraction", 0.5], ["--offload-folder", "."], ["--no-stochastic-rounding"]]
)
def test_bench_warns_of_a_flag_that_has_no_effect(flags):
    assert "has no effect" in run(WORKER, "bench", *SMALL, *flags).stderr


def test_the_optimizer_stage_times_shampoos_steps_apart_and_shares_its_state_out(job):
    def results(ranks, *arguments):
        command = [WORKER, "bench", "--stage", "optimizer", "--steps", 3, "--json", *arguments]
        return list(map(json.loads, run(*on_ranks(ranks), *command).stdout.splitlines()))

    own = ["--config", job, *(f"--set={each}" for each in SHAMPOO)]
    [one], [three] = results(1, *own), results(3, *own)
    assert three["amortized_ms"] == pytest.approx(
        (three["root_step_ms"] + 3 * three["step_ms"]) / 4
    )
    assert sum(three["state_bytes"]) == one["state_bytes"][0] < 3.3 * min(three["state_bytes"])
    assert (
        "no step to time"
        in run(
            WORKER,
            "bench",
            "--stage",
            "optimizer",
            *own,
            "--set=dense_optimizer.learning_rate=0",
            status=2,
        ).stderr
    )
    [adam] = results(1, "--optimizer", "adam")
    assert adam["state_bytes"] == [8 * adam["parameters"]]
    assert [1024, 1024] in adam["shapes"]
    assert "shampoo" in run(WORKER, "bench", *SMALL, "--optimizer", "shampoo", status=2).stderr


def test_a_baseline_fails_only_what_is_slower_by_more_than_the_tolerance(tmp_path):
    file = tmp_path / "baseline.json"
    result = json.loads(run(WORKER, "bench", *SMALL, "--json").stdout)

    def compared(changes, *flags, status=0):
        ages = {key: 1e9 for key in result if key.endswith("_ms")}
        file.write_text(json.dumps(result | ages | changes, indent=1))
        return run(WORKER, "bench", *SMALL, "--baseline", file, *flags, status=status).stderr

    assert "step_ms from 1e+09" in compared({})
    [message] = errors(compared({"step_ms": 1e-6}, status=1))
    assert "slower than the baseline: step_ms of" in message
    compared({"step_ms": 1e-6}, "--tolerance", 1e12)
    assert "batch is 64, and in the baseline 3" in compared({"batch": 3})
    assert "has no result for" in compared({"optimizer": "lamb"}, status=2)
    file.write_text("step 3 ms")
    assert "is not what" in run(WORKER, "bench", *SMALL, "--baseline", file, status=2).stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_selftest_passes_and_prints_bandwidths(ranks):
    output = run(*on_ranks(ranks), WORKER, "selftest", "--seeds", 4, "--mebibytes", 4).stdout
    assert "ok      random steps agree" in output
    assert ("all-to-all:" in output) == (ranks > 1)


def test_the_gpu_bundle_runs_on_its_own_libraries(tmp_path):
    bundle = tmp_path / "a bundle"
    run(ROOT / "scripts/gpu-bundle", BUILD, bundle)
    loaded = run("env", "LD_DEBUG=libs", bundle / "tbe-worker", "--version").stderr
    assert f"calling init: {bundle}/lib/libopenblas" in loaded
    # No GPU is visible, so a step fails unless it is told to take the CPU.
    run(bundle / "run", "cpu", "nccl")
    run(bundle / "run", "selftest", status=1)
    results = (bundle / "results.txt").read_text()
    assert re.findall(r"^(\w+) +\d+ s  (\w+)", results, re.MULTILINE) == [
        ("nccl", "ok"),
        ("selftest", "FAILED"),
    ]
    assert "3 processes on cpu" in results
    assert "there is no step" in run(bundle / "run", "nickel", status=2).stderr


def test_the_launcher_links_no_blas():
    assert "blas" in run("readelf", "--dynamic", WORKER).stdout
    assert "blas" not in run("readelf", "--dynamic", TBE).stdout


def test_the_build_refuses_an_include_of_a_later_folder(tmp_path):
    for folder, other in (("low", "high"), ("high", "low")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.h").write_text(f'#include "{other}/a.h"\n')
    script = ["cmake", "-DLAYERS=low;high", "-P", ROOT / "cmake/layers.cmake"]
    printed = run("env", f"--chdir={tmp_path}", *script, status=1).stderr
    assert re.findall(r"/(\w+)/a\.h\s+has", printed) == ["low"]


@pytest.mark.parametrize(("typed", "meant"), [("trian", "train"), ("predcit", "predict")])
def test_a_mistyped_command_gets_a_suggestion(typed, meant):
    assert f'did you mean "{meant}"' in run(TBE, typed, "--out", "x", status=2).stderr
