"""The library's metrics, read in the program and scraped by a real Prometheus."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tbe_runtime as tbe
from live import wait_for
from scraping import ODD, dashboard_queries, free_ports, get, prometheus


def settings(**monitoring):
    table = {"name": ODD, "rows": 4, "dim": 1, "sharding": "row"}
    return {
        "tables": [table],
        "runtime": {"backend": "cpu", "threads": 1},
        "monitoring": monitoring,
    }


def test_what_is_read_is_what_is_served_until_the_tables_are_freed():
    port = free_ports(1)
    emb = tbe.Embeddings(settings(port=port))
    emb.backward(emb.forward([1, 1, 3], [0, 3])[1], [[1.0]])
    served = get(f"http://127.0.0.1:{port}/metrics")
    assert 'tbe_table_updated_rows_total{rank="0",table="<b>\\"x\\\\"} 2\n' in served
    assert served == emb.metrics_text()
    assert ("tbe_table_lookups_total", {"rank": "0", "table": ODD}, 3) in emb.metrics()
    assert len(emb.metrics()) == sum(not line.startswith("#") for line in served.splitlines())
    bounds = {each.labels["le"] for each in emb.metrics() if "le" in each.labels}
    assert all(f'le="{bound}"' in served for bound in bounds)
    with pytest.raises(tbe.ConfigError, match="the port is in use"):
        tbe.Embeddings(settings(port=port))
    del emb
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port), 60)


def test_an_address_without_a_port_gets_a_warning():
    with pytest.warns(UserWarning, match="monitoring.address has no effect"):
        tbe.Embeddings(settings(address="0.0.0.0"))


def test_the_straggler_is_the_rank_that_is_slowed(tmp_path):
    port, slow, done = free_ports(3), [1], threading.Event()
    groups = [{"targets": [f"127.0.0.1:{port + r}" for r in range(3)], "labels": {"run": "first"}}]
    (tmp_path / "runs/first").mkdir(parents=True)
    (tmp_path / "runs/first/targets.json").write_text(json.dumps(groups))

    def work(communicator):
        with tbe.Embeddings(settings(port=port), communicator) as emb:
            while not done.is_set():
                if emb.rank in slow:
                    time.sleep(0.05)
                emb.backward(emb.forward([1], [0, 1])[1], [[1.0]])
            emb.abort("the test is over")

    with prometheus(tmp_path) as server, ThreadPoolExecutor(3) as pool:
        try:
            pool.map(work, tbe.in_process_communicators(3))
            alert = server.alert("TbeStraggler")
            panel = dashboard_queries()["Straggler", "A"].replace("1m", "3s")
            wait_for(lambda: server.query("count(tbe_steps_total > 80)") == {None: 3})
            assert wait_for(lambda: server.query(alert)).keys() == {"1"}
            wait_for(lambda: server.query(panel).keys() == {"1"})
            slow[0] = 2
            wait_for(lambda: server.query(alert).keys() == server.query(panel).keys() == {"2"})
        finally:
            done.set()
