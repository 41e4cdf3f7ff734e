"""The live page and the report, in headless Chromium."""

import json
import re
import shutil
import urllib.error

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from live import ENDLESS, launching, running, wait_for
from programs import ROOT, TBE, history, run, summary, train
from scraping import ODD, get, name_a_table

ENDS_A_SCRIPT = "</script><!--<script>"


class Browser(webdriver.Chrome):
    def text(self, part):
        return self.execute_script("return document.getElementById(arguments[0]).textContent", part)

    def count(self, selector):
        return self.execute_script(
            "return document.querySelectorAll(arguments[0]).length", selector
        )

    def last_step_drawn(self):
        steps = re.findall(r"step ([\d,]+):", self.text("loss"))
        return max((int(each.replace(",", "")) for each in steps), default=0)

    def assert_sound(self):
        assert self.get_log("browser") == []
        assert not re.search(
            "NaN|undefined|null|Infinity", self.find_element(by="tag name", value="main").text
        )
        assert self.count("script") == 2


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    for flag in ["headless=new", "no-sandbox", "disable-dev-shm-usage", "window-size=1280,1100"]:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path}/browser")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with Browser(service=Service(shutil.which("chromedriver")), options=options) as browser:
        yield browser


def test_the_live_page_advances_and_the_report_is_the_same_page(job, out, browser):
    name_a_table(job, ODD)
    with running(launching(job, out, *ENDLESS, "train.eval_every_steps=200"), out) as live:
        [url] = wait_for(lambda: re.findall(r"http://127\.0\.0\.1:\d+/", live.log.read_text()))
        browser.get(url)
        step = 0
        for _ in range(2):
            step = live.hold(lambda now, before=step: now["step"] > before + 200)["step"]
            wait_for(lambda: browser.last_step_drawn() == history(out)[-1]["step"])
            wait_for(lambda: browser.text("state") == "paused")
            live.tbe("resume")
        assert ODD in browser.text("plan")
        assert ODD in browser.text("tables")
        assert browser.count("#plan b, #tables b") == 0
        assert browser.count("#time .bar > div") == 2 * 7
        assert f"paused at step {step}" in browser.text("events")
        browser.assert_sound()
        with pytest.raises(urllib.error.HTTPError, match="403"):
            get(url + "data.json", Host="elsewhere.example")
        with pytest.raises(urllib.error.HTTPError, match="404"):
            get(url + "metrics")
        page = get(url)
        live.tbe("stop")
        live.ends()
        wait_for(lambda: "has ended" in browser.text("state"))

    run(TBE, "report", out)
    without_data = re.compile(r'(?<=type="application/json">).*')
    assert without_data.sub("", (out / "report.html").read_text()) == without_data.sub("", page)
    browser.get((out / "report.html").as_uri())
    assert browser.text("state") == "stopped"


def test_a_report_stands_alone_and_keeps_names_as_text(job, tmp_path, browser):
    out, file = tmp_path / ODD, tmp_path / "alone.html"
    name_a_table(job, ENDS_A_SCRIPT)
    train(job, out, "tables.*.rows=999", ranks=2)
    run(TBE, "report", f"{out}/", file)
    auc, steps = summary(out)["eval"]["auc"], summary(out)["steps"]
    shutil.rmtree(out)
    browser.get(file.as_uri())
    assert (browser.text("name"), browser.text("state")) == (ODD, "finished")
    assert f"{auc:.4f}" in browser.text("tiles")
    assert browser.last_step_drawn() == steps
    assert ENDS_A_SCRIPT in browser.text("plan")
    assert ODD in browser.text("events")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    browser.assert_sound()


def test_a_report_shows_what_is_left_of_a_run(job, out, browser):
    train(job, out, "tables.*.rows=999", "data.holdout=0")
    (out / "ranks.json").unlink()
    (out / "plan.json").write_text(json.dumps({"version": 99}))
    (out / "history.jsonl").write_text("[\n")
    run(TBE, "report", out)
    browser.get((out / "report.html").as_uri())
    assert "No step has been logged" in browser.text("loss")
    assert "trained on 5000 samples" in browser.text("events")
    browser.assert_sound()


def test_a_report_needs_a_run_and_overwrites_none_of_its_files(job, out):
    assert "not the folder of a run" in run(TBE, "report", ROOT / "docs", status=2).stderr
    train(job, out, "tables.*.rows=999")
    assert "must end in .html" in run(TBE, "report", out, out / "plan.json", status=2).stderr


def test_the_report_counts_the_keys_of_each_key_table(job, out, browser):
    name_a_table(job, ODD)
    train(
        job,
        out,
        "tables.0.ids=key",
        "tables.0.rows=100",
        "tables.1.ids=key",
        "tables.1.rows=0",
        ranks=2,
    )
    run(TBE, "report", out)
    browser.get((out / "report.html").as_uri())
    shown = browser.text("keys")
    assert re.search(r"user100 of 100 held · .* [1-9][\d.K]* dropped · [\d.]+% of lookups", shown)
    assert ODD in shown
    assert "tags" not in shown
    browser.assert_sound()


def test_a_comparison_shows_each_runs_figures_and_the_settings_that_differ(job, tmp_path, browser):
    runs = [tmp_path / "plain", tmp_path / ODD, tmp_path / "other"]
    train(job, runs[0], "tables.*.rows=999", "data.group=user")
    train(job, runs[1], "tables.*.rows=999", "data.group=user", "model.type=dcnv2")
    printed = run(TBE, "report", *runs[:2], tmp_path / "both.html").stdout
    browser.get((tmp_path / "both.html").as_uri())
    for figures in (summary(each)["eval"] for each in runs[:2]):
        for name in ("auc", "normalized_entropy", "group_auc"):
            assert f"{figures[name]:.4f}" in browser.text("results")
            assert f"{figures[name]:.4f}" in printed
    assert ODD in browser.text("results")
    assert "dcnv2" in browser.text("settings")
    assert "batch_size" not in browser.text("settings")
    assert browser.count("#calibration circle") == 2 * 10
    assert browser.text("caveat") == ""
    browser.assert_sound()
    train(job, runs[2], "tables.*.rows=999", "data.holdout=0.1")
    assert (
        "not all evaluated on the same" in run(TBE, "report", *runs, tmp_path / "all.html").stdout
    )
