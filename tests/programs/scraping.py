"""A real Prometheus server with the project's own files, and plain scrapes."""

import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from random import SystemRandom

from live import wait_for
from programs import ROOT

MONITORING = ROOT / "monitoring"
PROMETHEUS, PROMTOOL = (
    shutil.which(name) or ROOT / "build/tools/usr/bin" / name for name in ("prometheus", "promtool")
)
#: A table's name that would break a page or a label that took it for anything but text.
ODD = '<b>"x\\'


def free_ports(count=2):
    """The first of so many in a row, below those that the system hands out."""
    while True:
        first = SystemRandom().randrange(20000, 32000)
        with suppress(OSError), ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def get(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=headers), timeout=60) as answer:
        return answer.read().decode()


def targets(out):
    """By rank. The launcher's is at None."""
    groups = json.loads((out / "targets.json").read_text())
    return {group["labels"].get("rank"): group["targets"][0] for group in groups}


def name_a_table(job, name):
    """Renames the table `item`, which goes on reading that column."""
    renamed = f'name = {json.dumps(name)}\nfeatures = ["item"]'
    job.write_text(job.read_text().replace('name = "item"', renamed))


def dashboard_queries():
    """By panel, with Grafana's variables filled in for the run `first`."""
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return {
        (panel["title"], target["refId"]): target["expr"]
        .replace("$run", "first")
        .replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel.get("targets", [])
    }


class Prometheus:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}/api/v1/"

    def ask(self, path, **arguments):
        return json.loads(get(f"{self.url}{path}?{urllib.parse.urlencode(arguments)}"))["data"]

    def query(self, expression, by="rank"):
        found = self.ask("query", query=expression)["result"]
        return {each["metric"].get(by): float(each["value"][1]) for each in found}

    def alert(self, name):
        """Its expression, over seconds where the rule has minutes."""
        rules = self.ask("rules")["groups"][0]["rules"]
        [expression] = [rule["query"] for rule in rules if rule["name"] == name]
        return re.sub(r"\[\d+m\]", "[3s]", expression)

    def is_ready(self):
        with suppress(OSError):
            return self.ask("rules")["groups"]


@contextmanager
def prometheus(folder):
    """It scrapes `folder`/runs/first, five times a second."""
    own = folder / "monitoring"
    own.mkdir()
    shutil.copy(MONITORING / "alerts.yml", own)
    settings = (MONITORING / "prometheus.yml").read_text()
    quicker = "scrape_interval: 200ms\n  scrape_timeout: 200ms"
    (own / "prometheus.yml").write_text(settings.replace("scrape_interval: 5s", quicker))
    port = free_ports(1)
    command = [PROMETHEUS, f"--config.file={own}/prometheus.yml", f"--storage.tsdb.path={own}/data"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"]) as process:
        try:
            server = Prometheus(port)
            wait_for(server.is_ready)
            yield server
        finally:
            process.kill()


def documented(following=False):
    """The families of a usual job, or those that only a job with data.follow has."""
    sections = (ROOT / "docs/metrics.md").read_text().split("\n## ")
    text = "".join(each for each in sections if each.startswith("Of a job that f") == following)
    rows = re.findall(r"^\| `(tbe_\w+)` \| (\w+) \|(.*?)\|", text, re.MULTILINE)
    return {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows}


def families_in(scrapes):
    families = {}
    for line in "".join(scrapes).splitlines():
        if line.startswith("# TYPE"):
            labels = families.setdefault(line.split()[2], (line.split()[3], set()))[1]
        elif not line.startswith("#"):
            labels |= set(re.findall(r'(\w+)="(?:[^"\\]|\\.)*"', line)) - {"le", "rank"}
    return families
