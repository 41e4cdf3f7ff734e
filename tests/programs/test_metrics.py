"""Live jobs under a real Prometheus, and the files that come with it."""

import csv
import json
import math
import os
import re
import signal
import socket
import subprocess
import urllib.error
from itertools import groupby
from pathlib import Path

import pytest

from live import ENDLESS, launching, running, wait_for
from programs import WORKER, errors, on_ranks, run, train, training
from scraping import (
    MONITORING,
    ODD,
    PROMTOOL,
    dashboard_queries,
    documented,
    families_in,
    free_ports,
    get,
    name_a_table,
    prometheus,
    targets,
)


def listening(pid):
    own = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
    sockets = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    return {each[1] for each in sockets if each[3] == "0A" and f"socket:[{each[9]}]" in own}


def known_work(clicks, steps):
    """Of batches of 16: the tags in them, and their distinct users and tags."""
    with clicks.open() as file:
        samples = list(csv.DictReader(file))[:4000]
    batches = [samples[16 * (step % 250) :][:16] for step in range(steps)]
    tags = [[t for sample in batch for t in sample["tags"].split("|") if t] for batch in batches]
    users = sum(len({sample["user"] for sample in batch}) for batch in batches)
    return sum(map(len, tags)), users, sum(len(set(each)) for each in tags)


def test_prometheus_finds_a_job_counts_its_work_and_follows_a_restart(job, clicks, tmp_path):
    out, port = tmp_path / "runs/first", free_ports()
    out.mkdir(parents=True)
    name_a_table(job, ODD)
    # With so many rows, no two ids of a batch share one.
    settings = [*ENDLESS, "tables.tags.placement=cached", "tables.tags.sharding=row"]
    settings += ["tables.user.rows=1000003", "tables.tags.rows=100003", "tables.*.dim=4"]
    settings += ["tables.1.ids=key", "data.group=user"]
    settings += ["cache.fraction=0.0001", "train.eval_every_steps=300", f"monitoring.port={port}"]
    with running(launching(job, out, *settings), out) as live, prometheus(tmp_path) as server:
        live.hold()
        assert list(targets(out).items())[:2] == [(f"{r}", f"127.0.0.1:{port + r}") for r in (0, 1)]
        wait_for(lambda: server.query("count_over_time(tbe_paused[1m]) > 1").keys() == {"0", "1"})
        live.tbe("resume")
        # Phase metrics appear with the first step, and a rate needs two scrapes that differ.
        # So pause for one scrape before the remaining steps, which may all fit between two.
        early = live.hold(lambda now: now["step"] > 0)["step"]
        updates = 'tbe_phase_seconds_count{phase="update"}'
        wait_for(lambda: server.query(updates) == {"0": early, "1": early})
        live.tbe("resume")
        status = live.hold(lambda now: now["step"] > early + 300)
        live.tbe("checkpoint")
        steps, evaluations = status["step"], status["step"] // 300
        wait_for(lambda: server.query("tbe_checkpoint_duration_seconds_count") == {"0": 1, "1": 1})

        assert server.query('tbe_steps_total{run="first"}') == {"0": steps, "1": steps}
        assert server.query("tbe_samples_total") == {"0": 8 * steps, "1": 8 * steps}
        assert server.query("tbe_paused") == {"0": 1, "1": 1}
        assert server.query("tbe_loss") == pytest.approx(dict.fromkeys("01", status["loss"]))
        phases = server.query("sum by (phase) (tbe_phase_seconds_count)", "phase")
        assert phases.pop("input_wait") == 2 * (steps + 2)  # two more batches have been read
        assert phases.pop("id_exchange") in (2 * (steps + 1), 2 * (steps + 2))
        assert list(phases.values()) == [2 * steps] * 5

        tags, distinct_users, distinct_tags = known_work(clicks, steps)
        held_out = clicks.read_text().splitlines()[4001:]
        tags += evaluations * "".join(held_out).count("tag")
        each = 16 * steps + 1000 * evaluations
        lookups = server.query("sum by (table) (tbe_table_lookups_total)", "table")
        assert lookups == {"user": each, ODD: each, "tags": tags}
        rows = server.query("sum by (table) (tbe_table_updated_rows_total)", "table")
        assert (rows["user"], rows["tags"]) == (distinct_users, distinct_tags)
        assert server.query("tbe_launcher_ranks_alive") == {None: 2}
        used = server.query('tbe_memory_bytes{tier="main"} / tbe_memory_planned_bytes')
        assert 0.4 < min(used.values()) <= max(used.values()) < 1.1

        for panel, query in dashboard_queries().items():
            found = server.ask("query", query=query)["result"]
            assert found, panel
            assert not any(math.isnan(float(each["value"][1])) for each in found), panel
        assert server.ask("label/run/values") == ["first"]

        scrapes = [get(f"http://{each}/metrics") for each in targets(out).values()]
        for text in scrapes:
            subprocess.run([PROMTOOL, "check", "metrics"], input=text, text=True, check=True)
        assert documented() == families_in(scrapes)

        os.kill(status["ranks"][1]["pid"], signal.SIGKILL)
        wait_for(lambda: server.query("tbe_launcher_restarts_total") == {None: 1})
        wait_for(lambda: server.query("tbe_steps_total") == {"0": 0, "1": 0})
        wait_for(lambda: server.query("tbe_current_step") == {"0": steps, "1": steps})
        live.tbe("stop")
        live.ends()
        assert targets(out) == {}


def test_each_alert_fires_and_stays_quiet():
    cases = Path(__file__).with_name("alerts.yml")
    run(PROMTOOL, "check", "config", MONITORING / "prometheus.yml")
    run(PROMTOOL, "test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert sorted(set(re.findall(r"alertname: (\w+)", cases.read_text()))) == sorted(alerts)


def test_the_list_follows_the_ranks_and_stays_after_a_failure(job, out):
    port = free_ports(3)
    for ranks in (3, 2):
        command = on_ranks(ranks) + training(job, out, *ENDLESS, f"monitoring.port={port}")
        with running(command, out) as live:
            pid = live.hold()["ranks"][-1]["pid"]
            os.kill(pid, signal.SIGKILL)
            live.process.wait(60)
        assert targets(out) == {str(r): f"127.0.0.1:{port + r}" for r in range(ranks)}
    [dead, _] = json.loads((out / "targets.json").read_text())
    other = out.with_name("other")
    with running(training(job, other, *ENDLESS, f"monitoring.port={port}"), other) as live:
        live.hold()
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"http://{dead['targets'][0]}{dead['labels']['__metrics_path__']}")
    train(job, other, "data.label=none", f"monitoring.port={port}", status=2)
    train(job, out, *ENDLESS, "train.max_steps=1")
    assert targets(out) == targets(other) == {}


def test_without_a_port_only_the_coordinator_listens(job, out):
    with running(training(job, out, *ENDLESS), out) as live:
        pid = live.hold()["ranks"][0]["pid"]
        port = json.loads((out / "control.json").read_text())["port"]
        assert listening(pid) == {f"0100007F:{port:04X}"}
        assert not (out / "targets.json").exists()


def test_a_port_in_use_ends_all_ranks_with_one_message(job, out):
    port = free_ports()
    with socket.create_server(("127.0.0.1", port + 1)):
        [message] = errors(train(job, out, f"monitoring.port={port}", ranks=2, status=2).stderr)
        assert f"127.0.0.1:{port + 1}: the port is in use" in message
        assert "monitoring.port" in message
        launch = launching(job, out, flags=["--page", port + 1])
        assert "--page: cannot listen" in run(*launch, status=2).stderr


@pytest.mark.parametrize(
    ("settings", "flags", "says"),
    [
        (["monitoring.port=65536"], [], "monitoring.port"),
        (["monitoring.port=9", "monitoring.address=here"], [], '"here" is not an IP address'),
        ([], ["--metrics-port=9"], "needs monitoring.port"),
        ([], ["--page=localhost"], "is not PORT, ADDRESS:PORT or off"),
        ([], ["--trace=/dev/null/trace"], "Not a directory"),
    ],
)
def test_bad_settings_are_refused(job, out, settings, flags, says):
    assert says in run(*launching(job, out, *settings, flags=flags), status=2).stderr


def test_clients_that_misbehave_hold_up_neither_a_scrape_nor_the_end(job, out):
    port = free_ports(1)
    with running(training(job, out, *ENDLESS, f"monitoring.port={port}"), out) as live:
        pid = live.hold()["ranks"][0]["pid"]
        assert f"0100007F:{port:04X}" in listening(pid)
        silent = [socket.create_connection(("127.0.0.1", port), 60) for _ in range(100)]
        assert silent[0].recv(99) == b""
        for request, status in [
            (b"\xff\r\n\r\n", b"400"),
            (b"PUT /metrics HTTP/1.1\r\n\r\n", b"405"),
        ]:
            with socket.create_connection(("127.0.0.1", port), 60) as client:
                client.sendall(request)
                assert client.recv(99).split()[1] == status
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(f"http://127.0.0.1:{port}/../job.toml")
        assert 'tbe_paused{rank="0"} 1\n' in get(f"http://127.0.0.1:{port}/metrics?a=b")
        live.tbe("stop")
        live.ends()
        for client in silent:
            client.close()


@pytest.mark.parametrize(("steps", "first", "traced"), [(30, 11, 10), (3, 1, 3)])
def test_a_trace_has_the_phases_of_all_ranks_in_order(job, out, steps, first, traced):
    file = out.with_name("trace.json")
    settings = [*ENDLESS, f"train.max_steps={steps}", f"train.pipeline={str(steps > 3).lower()}"]
    run(*launching(job, out, *settings, flags=["--trace", file]))
    trace = json.loads(file.read_text())
    assert trace["otherData"]["first_step"] == first
    step = ["input_wait", "id_exchange", "lookup", *["output_exchange", "dense_model"] * 2]
    step += ["gradient_exchange", "dense_model", "gradient_exchange", "update"]
    step += ["gradient_exchange", "dense_model"]
    for rank in (0, 1):
        spans = [each for each in trace["traceEvents"] if each["ph"] == "X" and each["pid"] == rank]
        spans.sort(key=lambda span: span["ts"])
        assert [name for name, _ in groupby(span["name"] for span in spans)] == step * traced
        ends = [0] + [span["ts"] + span["dur"] for span in spans]
        assert all(span["ts"] >= end - 0.01 for span, end in zip(spans, ends, strict=False))


def test_metrics_on_loopback_are_refused_to_a_foreign_host_name(job, out):
    port = free_ports(1)
    with running(training(job, out, *ENDLESS, f"monitoring.port={port}"), out) as live:
        live.hold()
        url = f"http://127.0.0.1:{port}/metrics"
        assert "tbe_" in get(url, Host=f"localhost:{port}")
        with pytest.raises(urllib.error.HTTPError, match="403"):
            get(url, Host="elsewhere.example")


def test_a_trace_replaces_no_other_kind_of_file(job, out):
    command = [*training(job, out, "tables.*.rows=99"), "--trace"]
    assert "part of the run" in run(*command, out / "plan.json", status=2).stderr
    assert "part of the run" in run(*command, out / "history.jsonl", status=2).stderr


def test_the_benchmark_of_their_cost_runs():
    small = ["--tables", 2, "--rows", 99, "--batch", 8, "--steps", 2]
    result = json.loads(run(WORKER, "bench", "--stage", "metrics", *small, "--json").stdout)
    assert result["scrape_bytes"] > 1000
    assert result["share"] == pytest.approx(result["counting_share"] + result["scrape_ms"] / 1e3)
