// Fills the page from what launcher/page.cc gives. A live page asks for that anew each second.

const PHASES = {
  input_wait: "grey", id_exchange: "sky", lookup: "blue", output_exchange: "teal",
  dense_model: "violet", gradient_exchange: "amber", update: "pink",
};
const KINDS = {
  table: "whole", row: "split by rows", column: "split by columns", host: "split within a host", replicated: "replicated",
};
const SHARDS = {
  "whole": "blue", "split by rows": "teal", "split by columns": "violet", "split within a host": "sky",
  "replicated": "pink", "in the slower tier": "amber",
};
const TONES = {
  running: "teal", finished: "blue", finish: "blue", checkpoint: "teal", failed: "red", failure: "red",
  give_up: "red", damage: "red", checkpoint_failure: "red", stop_failure: "red",
  bad_file: "red", lost_file: "red", restart: "amber",
  restarting: "amber", paused: "amber", pause: "amber", host: "amber", set: "violet", early_stop: "blue", holdout: "blue",
};
const MOST_SHARDS = 64;
const MOST_TABLES = 6;

// A part is drawn again only if its inputs have changed, so a selection or a tooltip stays.
const drawn = new Map();
function show(id, draw, ...inputs) {
  const key = JSON.stringify(inputs);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const part = document.getElementById(id);
  const scrolled = part.firstElementChild?.scrollTop;
  part.replaceChildren(...[draw(...inputs)].flat());
  if (scrolled) part.firstElementChild.scrollTop = scrolled;
}

function stateOf({ live, held, summary, events }) {
  if (live) return live.state;
  if (held) return "running";
  if (summary) return "finished";
  return { stop: "stopped", failure: "failed", give_up: "failed" }[events.at(-1)?.kind] ?? "not finished";
}

const evaluationOf = ({ summary, curves }) => summary?.eval ?? curves.latest_eval ?? {};

function tiles({ live, summary, curves }, step, steps) {
  const latest = curves.latest;
  const { auc, normalized_entropy: entropy, calibration, group_auc: byGroup } = evaluationOf({ summary, curves });
  const evaluated = summary?.best_step ?? curves.eval_auc.at(-1)?.[0];
  const speed = live ? curves.samples_per_second.at(-1)?.[1] : latest?.samples_per_second;
  const left = live && latest && steps ? `, ${duration((latest.seconds / latest.step) * (steps - step))} to go` : "";
  const saved = live?.checkpoint_step ? `saved at ${whole(live.checkpoint_step)}` : "no checkpoint yet";
  return [
    ["Step", whole(step), steps ? `of ${whole(steps)}${left}` : ""],
    ["Training loss", latest?.loss?.toFixed(4), latest && `learning rate ${Number(latest.learning_rate?.toPrecision(3))}`],
    ["Evaluation AUC", auc?.toFixed(4), evaluated && `at step ${whole(evaluated)}${summary?.best_step ? ", the best" : ""}`],
    ...(byGroup ? [["AUC by group", byGroup.toFixed(4), "mean within groups"]] : []),
    ["Normalized entropy", entropy?.toFixed(4), calibration && `calibration ${calibration.toFixed(3)}`],
    ["Samples a second", speed && compact.format(speed), latest && `${compact.format(latest.samples)} in ${duration(latest.seconds)}`],
    live ? ["Restarts", whole(live.restarts), saved]
      : ["Skipped updates", summary && whole(summary.skipped_updates), summary && `${whole(summary.bad_ids)} bad ids`],
  ].map(([title, value, note]) => html("div", { class: "tile" }, quiet(title), html("b", {}, value ?? "–"), quiet(note ?? "")));
}

// The rank that the others wait for is the one that waits least.
function time(ranks) {
  if (ranks.length === 0) return quiet("No step has been timed yet.");
  const phasesOf = (rank) => Object.keys(PHASES).map((name) => [name, (rank.seconds[name] ?? 0) / rank.steps]);
  const totals = ranks.map((rank) => sum(phasesOf(rank).map((phase) => phase[1])));
  const longest = Math.max(...totals);
  const waits = ranks.map((rank) => rank.peer_wait_seconds / rank.steps);
  const usual = (sum(waits) - Math.min(...waits)) / (ranks.length - 1);
  const slowest = usual - Math.min(...waits) > 0.3 * longest ? waits.indexOf(Math.min(...waits)) : -1;
  return rows(ranks.map((rank, r) => [
    html("div", { title: rank.host }, `rank ${r} `, r === slowest ? html("span", { class: "pill", tone: "red" }, "holds up the job") : ""),
    html("div", { class: "bar" }, phasesOf(rank).map(([name, seconds]) =>
      html("div", { width: seconds / longest, tone: PHASES[name], title: `${name.replace("_", " ")}: ${duration(seconds)}` },
        html("span", {}, percent(seconds / totals[r]))))),
    html("div", {}, duration(totals[r]), ranks.length > 1 ? quiet(` · ${duration(waits[r])} waiting for peers`) : ""),
  ]));
}

// A key table is as large as the keys that the rank holds.
function shardsOn(rank, tables, held = {}) {
  const shards = tables.filter((table) => table.ranks.includes(rank)).map((table) => ({
    name: table.name,
    size: table.ids === "key" ? (held[table.name] ?? 0) * table.row_bytes
      : table.bytes / (table.sharding === "replicated" ? 1 : table.ranks.length),
    tone: table.placement !== "resident" ? "amber" : SHARDS[KINDS[table.sharding]],
    facts: `${table.ids === "key" ? "keys" : whole(table.rows)} × ${table.dim}, ${table.precision}, ${table.placement}, ${KINDS[table.sharding]}`,
  })).sort((a, b) => b.size - a.size);
  const rest = shards.splice(MOST_SHARDS);
  if (rest.length > 0) shards.push({ name: `${rest.length} more`, size: sum(rest.map((s) => s.size)), tone: "grey", facts: "" });
  return shards;
}

function plan(given, used, held) {
  if (!given) return quiet("There is no plan yet.");
  const ranks = given.ranks.map((_, r) => shardsOn(r, given.tables, held[r]));
  const most = Math.max(1, ...ranks.map((shards) => sum(shards.map((shard) => shard.size))));
  return rows(ranks.map((shards, r) => [
    html("div", {}, `rank ${r}`),
    html("div", { class: "bar tall" }, shards.map(({ name, size, tone, facts }) =>
      html("div", { width: Math.max(0.006, size / most), tone, title: `${name}: ${bytes(size)}\n${facts}` },
        html("span", {}, name), html("span", {}, bytes(size))))),
    html("div", {}, used[r] === undefined ? "" : html("div", {}, `${bytes(used[r])} used`),
      quiet(`${bytes(given.ranks[r].total_bytes)} planned`)),
  ]));
}

function busiest(ranks) {
  const ids = new Map();
  for (const rank of ranks)
    for (const [name, count] of Object.entries(rank.lookups)) ids.set(name, (ids.get(name) ?? 0) + count);
  const top = [...ids].sort((a, b) => b[1] - a[1]).slice(0, MOST_TABLES);
  const all = sum([...ids.values()]);
  if (all === 0) return quiet("Nothing has been looked up yet.");
  return rows(top.map(([name, count]) => [
    html("div", { title: name }, name), track(count / top[0][1], "blue"), html("div", {}, percent(count / all)),
  ]));
}

function keys(tables, ranks) {
  const total = (count, name) => sum(ranks.map((rank) => rank.keys?.[count]?.[name] ?? 0));
  const most = Math.max(1, ...tables.map(({ name }) => total("held", name)));
  return rows(tables.map(({ name, rows: limit }) => {
    const lookups = sum(ranks.map((rank) => rank.lookups[name] ?? 0));
    const counts = ["made", "evicted", "expired", "dropped"].map((count) => `${compact.format(total(count, name))} ${count}`);
    return [
      html("div", { title: name }, name),
      track(total("held", name) / (limit || most), total("dropped", name) > 0 ? "amber" : "teal"),
      html("div", {}, `${whole(total("held", name))}${limit ? ` of ${whole(limit)}` : ""} held`,
        quiet(` · ${counts.join(" · ")} · ${percent(total("missed", name) / (lookups || 1))} of lookups found no row`)),
    ];
  }));
}

function events(all) {
  if (all.length === 0) return quiet("Nothing has happened yet.");
  return rows([...all].reverse().map(({ time, kind, text }) => [
    quiet(String(time).replace("T", " ").replace("Z", " UTC")),
    html("b", { tone: TONES[kind] ?? "quiet" }, String(kind).replace("_", " ")),
    html("div", {}, String(text).replace(/ to .*\/(checkpoints\/)/, " to $1")),
  ]));
}

function render(data) {
  const { live, curves, summary } = data;
  const ranks = data.totals?.ranks ?? [];
  const step = live?.step ?? curves.latest?.step ?? 0;
  const steps = live?.steps ?? summary?.steps;
  document.title = `${data.name} · tbe`;
  show("name", String, data.name);
  show("state", (state) => html("span", { class: "pill", tone: TONES[state] ?? "quiet" }, state), stateOf(data));
  show("hardware", String, data.events.findLast((event) => event.kind === "start")?.text ?? "");
  show("progress", (width) => html("div", { width, tone: "blue" }), steps ? step / steps : 0);
  show("tiles", () => tiles(data, step, steps), step, steps, curves.latest, summary, live?.restarts, live?.checkpoint_step);
  const lines = (...each) => each.map(([points, tone, dots]) => ({ points, tone, dots }));
  show("loss", chart, lines([curves.loss, "blue"], [curves.eval_logloss, "amber", true]), { otherwise: "No step has been logged yet." });
  show("auc", chart, lines([curves.eval_auc, "teal", true]), { otherwise: "No evaluation yet. train.eval_every_steps sets how often." });
  show("speed", chart, lines([curves.samples_per_second, "violet"]), { fromZero: true, label: compact.format, otherwise: "No step has been logged yet." });
  show("calibration", calibrationPlot, [{ bins: evaluationOf(data).calibration_bins, tone: "teal" }]);
  show("time", time, ranks);
  show("plan", plan, data.plan, ranks.map((rank) => rank.memory_bytes), ranks.map((rank) => rank.keys?.held));
  show("tables", busiest, ranks);
  const keyTables = data.plan?.tables.filter((table) => table.ids === "key") ?? [];
  document.getElementById("keys").parentElement.hidden = keyTables.length === 0;
  show("keys", keys, keyTables, ranks);
  show("events", events, data.events);
}

async function follow(data) {
  try {
    const answer = await fetch("data.json", { signal: AbortSignal.timeout(10000) });
    data = await answer.json();
  } catch {
    data.live.state = "the launcher has ended, or cannot be reached";
  }
  setTimeout(follow, 1000, data);
  render(data);
}

const given = JSON.parse(document.getElementById("data").textContent);
if (given.runs) {
  compare(given);
} else {
  show("loss-legend", legend, { training: "blue", evaluation: "amber" });
  show("phase-legend", legend, PHASES);
  show("plan-legend", legend, SHARDS);
  render(given);
  if (given.live) setTimeout(follow, 1000, given);
}
