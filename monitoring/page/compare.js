// Fills the page with several runs, from what launcher/comparison.cc gives.

const RUN_TONES = ["blue", "amber", "teal", "violet", "pink", "sky", "red", "grey"];
// Each has a heading, a value, a way to print it and, if a run can be best in it, what to minimize.
const RESULTS = [
  ["AUC", (run) => run.eval?.auc, (value) => value.toFixed(4), (value) => -value],
  ["log loss", (run) => run.eval?.logloss, (value) => value.toFixed(4), (value) => value],
  ["normalized entropy", (run) => run.eval?.normalized_entropy, (value) => value.toFixed(4), (value) => value],
  ["calibration", (run) => run.eval?.calibration, (value) => value.toFixed(3), (value) => Math.abs(Math.log(value))],
  ["AUC by group", (run) => run.eval?.group_auc, (value) => value.toFixed(4), (value) => -value],
  ["best step", (run) => run.summary?.best_step, whole],
  ["steps", (run) => run.curves.latest?.step, whole],
  ["training time", (run) => run.curves.latest?.seconds, duration],
];

const table = (headings, lines) =>
  html("table", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading))),
    lines.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)))));

function compare({ runs, settings, same_eval_data: isFair }) {
  document.title = "comparison · tbe";
  document.querySelector("main").replaceChildren(document.getElementById("comparison").content);
  const put = (id, content) => document.getElementById(id).replaceChildren(content);
  const toneOf = (r) => RUN_TONES[r % RUN_TONES.length];
  const names = () => runs.map((run, r) =>
    html("span", { class: "legend" }, html("span", {}, html("i", { tone: toneOf(r) }), run.name, run.summary ? "" : " (not finished)")));
  put("name", `${runs.length} runs`);
  put("caveat", isFair ? "" : "They were not all evaluated on the same data.");

  const known = (valueOf) => runs.map(valueOf).filter(Number.isFinite);
  const columns = RESULTS.filter(([, valueOf]) => known(valueOf).length > 0);
  const cell = (run) => ([, valueOf, print, cost]) => {
    const value = valueOf(run);
    if (!Number.isFinite(value)) return "–";
    return html(isFair && cost && cost(value) === Math.min(...known(valueOf).map(cost)) ? "b" : "span", {}, print(value));
  };
  put("results", table(["run", ...columns.map(([heading]) => heading)], names().map((name, r) => [name, ...columns.map(cell(runs[r]))])));

  const curves = (key) => runs.map((run, r) => ({ points: run.curves[key], tone: toneOf(r), dots: true }));
  put("auc", chart(curves("eval_auc"), { otherwise: "No evaluation yet." }));
  put("loss", chart(curves("eval_logloss"), { otherwise: "No evaluation yet." }));
  put("calibration", calibrationPlot(runs.map((run, r) => ({ bins: run.eval?.calibration_bins, tone: toneOf(r) }))));
  const differing = Object.entries(settings).map(([key, values]) => [key, ...values.map((value) => value || "–")]);
  put("settings", differing.length > 0 ? table(["", ...names()], differing) : quiet("The jobs are the same."));
}
