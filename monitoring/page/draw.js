// Numbers, bars and charts. Text only ever becomes a text node or a title, never markup.
"use strict";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = (value) => Math.round(value).toLocaleString("en");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const percent = (share) => `${Math.round(100 * share)}%`;

function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  if (seconds < 1) return `${(1e3 * seconds).toPrecision(3)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function fill(element, { tone, width, ...attributes }, children) {
  if (tone) element.style.setProperty("--tone", `var(--${tone})`);
  if (width !== undefined) element.style.width = `${100 * width}%`;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2));
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const quiet = (text) => html("span", { class: "quiet" }, text);
const rows = (cells) => html("div", { class: "rows" }, cells);
const track = (width, tone) => html("div", { class: "track" }, html("div", { width, tone }));
const legend = (tones) =>
  Object.entries(tones).map(([name, tone]) => html("span", {}, html("i", { tone }), name.replace("_", " ")));

// Round values that span the range.
function ticks(low, high) {
  const span = high - low || Math.abs(high) / 50 || 1;
  const unit = 10 ** Math.floor(Math.log10(span / 4));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= span / 4);
  const first = Math.floor(low / step);
  const count = Math.max(2, Math.ceil(high / step) - first + 1);
  return Array.from({ length: count }, (_, i) => Number(((first + i) * step).toPrecision(10)));
}

// Each line has `points` of [step, value], a `tone`, and `dots` if those are to show.
function chart(lines, { fromZero = false, label = String, otherwise }) {
  const known = lines.map((line) => ({ ...line, points: line.points.filter((p) => Number.isFinite(p[1])) }));
  const points = known.flatMap((line) => line.points);
  if (points.length === 0) return quiet(otherwise);
  const values = points.map((point) => point[1]);
  const levels = ticks(fromZero ? 0 : Math.min(...values), Math.max(...values));
  const last = Math.max(...points.map((point) => point[0]));
  const x = (step) => 40 + (310 * step) / last;
  const y = (value) => 150 - (142 * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const draw = ({ points, tone, dots }) =>
    svg("g", { tone },
      svg("polyline", { points: points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }),
      points.map(([step, value]) =>
        svg("circle", { cx: x(step), cy: y(value), r: 2.6, class: (dots && points.length < 50) || points.length === 1 ? "" : "unseen" },
          svg("title", {}, `step ${whole(step)}: ${Number(value.toPrecision(4))}`))));
  return svg("svg", { viewBox: "0 0 364 170", role: "img" },
    levels.map((level) => [
      svg("line", { x1: x(0), x2: x(last), y1: y(level), y2: y(level) }),
      svg("text", { x: 34, y: y(level) + 3, "text-anchor": "end" }, label(level)),
    ]),
    ticks(0, last).filter((step) => step <= last && Number.isInteger(step)).map((step) =>
      svg("text", { x: x(step), y: 166, "text-anchor": "middle" }, step ? compact.format(step) : "step 0")),
    known.map(draw));
}

// Each line has the `bins` of an evaluation and a `tone`. A calibrated model lies on the diagonal.
function calibrationPlot(lines) {
  const known = lines.filter((line) => line.bins?.length > 0);
  if (known.length === 0) return quiet("No evaluation yet.");
  const levels = ticks(0, Math.max(...known.flatMap((line) => line.bins.flatMap((bin) => [bin.score, bin.rate]))));
  const top = levels.at(-1);
  const x = (score) => 40 + (310 * score) / top;
  const y = (rate) => 150 - (142 * rate) / top;
  const draw = ({ bins, tone }) =>
    svg("g", { tone },
      svg("polyline", { points: bins.map((bin) => `${x(bin.score)},${y(bin.rate)}`).join(" ") }),
      bins.map(({ score, rate, share }) =>
        svg("circle", { cx: x(score), cy: y(rate), r: 2.6 },
          svg("title", {}, `${percent(share)} of the samples: score ${score.toPrecision(3)}, rate ${rate.toPrecision(3)}`))));
  return svg("svg", { viewBox: "0 0 364 170", role: "img" },
    levels.map((level) => [
      svg("line", { x1: x(0), x2: x(top), y1: y(level), y2: y(level) }),
      svg("text", { x: 34, y: y(level) + 3, "text-anchor": "end" }, String(level)),
      svg("text", { x: x(level), y: 166, "text-anchor": "middle" }, String(level)),
    ]),
    svg("line", { x1: x(0), y1: y(0), x2: x(top), y2: y(top), class: "ideal" }),
    known.map(draw));
}
