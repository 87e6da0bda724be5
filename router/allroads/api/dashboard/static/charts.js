// Actions over time and by confidence: both are bars stacked by action.

import { fill, h, refill, share } from "./dom.js";
import { ACTIONS, clock, count, day, score, sum } from "./format.js";

const LEAST_BARS = 20;
const MOST_RATIO = 5;
const HOUR = 3600;
const DAY = 24 * HOUR;

const total = (actions) => sum(Object.values(actions));
const compact = (value) => value.toLocaleString("en-US", { notation: "compact" });

export function showTimeline(card, { timeline, step_seconds: step, actions }) {
  refill(card, timeline, () => {
    if (!timeline.length)
      return h("header", h("h2", "Actions over time"), h("p.legend", "No request was answered"));
    const missing = Math.max(0, LEAST_BARS - timeline.length);
    const before = Array.from({ length: missing }, (_, index) => [
      timeline[0][0] - (missing - index) * step,
      {},
    ]);
    const points = [...before, ...timeline];
    const inFull = (time) => `${day(time)}, ${clock(time)}`;
    const inShort = points.length * step > 4 * DAY ? day : points.length * step > DAY ? inFull : clock;
    const every = Math.ceil(points.length / 4);
    const ticks = points
      .map(([time], index) => [(index + 0.5) / points.length, inShort(time)])
      .filter((_, index) => index % every === Math.floor(every / 2));
    const unit =
      { 60: "minute", [HOUR]: "hour", [DAY]: "day" }[step] ??
      (step > HOUR ? `${step / HOUR} hours` : `${step / 60} minutes`);
    const legend = Object.keys(ACTIONS).filter((action) => actions[action]);
    return [
      h(
        "header",
        h("h2", "Actions over time", h("small", `requests per ${unit}`)),
        h(
          "p.legend",
          legend.map((action) => h(`span.key.${action}`, ACTIONS[action])),
        ),
      ),
      stackedBars(
        "Actions over time",
        points.map(([time, counts]) => [inFull(time), counts]),
        ticks,
      ),
    ];
  });
}

export function showHistogram(card, { confidence: bins }, routes) {
  refill(card, [bins, routes], () => {
    const thresholds = routes.length === 1 ? routes[0].thresholds : [];
    const bars = bins.map((counts, bin) => [
      `${score(bin / bins.length)} to ${score((bin + 1) / bins.length)}`,
      counts,
    ]);
    const ticks = [0, 0.25, 0.5, 0.75, 1].map((at) => [at, String(at)]);
    let note = "";
    if (!bins.some(total)) note = "No request had an answer to score";
    else if (routes.length > 1) note = "Choose a route to see its thresholds";
    else if (routes[0]?.promised) note = "A promise learns its own policy";
    else if (routes[0]?.tuned) note = "A tuned policy has no fixed threshold";
    return [
      h(
        "header",
        h("h2", "Confidence", h("small", "in the small models' answer")),
        h("p.legend", note || thresholds.map(rule)),
      ),
      stackedBars("Requests by confidence", bars, ticks, thresholds.map(band)),
    ];
  });
}

function rule({ action, at, percent }, index) {
  const moving = `${index ? "next" : "lowest"} ${percent}%, now below ${score(at)}`;
  return h(`span.rule.${action}`, `${action} ${percent == null ? `below ${at}` : moving}`);
}

function band({ action, at }, index, thresholds) {
  const from = Math.min(at, thresholds[index - 1]?.at ?? 0);
  return h(`div.threshold.${action}`, { style: { left: share(from), width: share(at - from) } });
}

/** The top of an axis: a round number of at least `most`, whose half is an integer. */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10]
    .map((n) => n * power)
    .find((top) => top >= most && top % 2 === 0);
}

function stackedBars(name, bars, ticks, overlays = []) {
  // The bar of unanimous requests can dwarf the others, so a very tall bar is cut and labelled.
  const [tallest, second] = bars.map(([, counts]) => total(counts)).sort((a, b) => b - a);
  const top = ceiling(second && tallest > MOST_RATIO * Math.max(second, 2) ? 1.3 * second : tallest);
  const parts = (counts) => Object.keys(ACTIONS).filter((action) => counts[action]);
  const readout = h("div.popover", { role: "status" });
  let current = bars.length - 1;

  function point(index) {
    columns[current].classList.remove("pointed");
    current = Math.max(0, Math.min(index, bars.length - 1));
    columns[current].classList.add("pointed");
    const [label, counts] = bars[current];
    const lines = parts(counts).map((action) =>
      h(`p.key.${action}`, `${count(counts[action])} ${ACTIONS[action].toLowerCase()}`),
    );
    fill(readout, h("strong", label), lines.length ? lines : h("p.hint", "No requests"));
    const isLeft = current < bars.length / 2;
    readout.style.left = isLeft ? share((current + 1.3) / bars.length) : "";
    readout.style.right = isLeft ? "" : share(1 - (current - 0.3) / bars.length);
  }

  function keydown(event) {
    const to = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: bars.length }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    point(to);
  }

  const columns = bars.map(([, counts], index) => {
    const full = Math.max(top, total(counts));
    return h(
      "div.column",
      { on: { pointerenter: () => point(index) }, "data-cut-from": full > top ? compact(full) : null },
      parts(counts).map((action) => h(`span.${action}`, { style: { height: share(counts[action] / full) } })),
    );
  });
  const attributes = {
    tabindex: 0,
    role: "group",
    "aria-label": `${name}. The arrow keys read each bar.`,
    "data-key": name,
    on: { keydown, focus: () => point(current) },
  };
  return h(
    `div.plot.${bars.length > 60 ? "dense" : ""}`,
    attributes,
    [0, 0.5, 1].map((at) => h("div.level", { style: { bottom: share(at) } }, h("span", compact(at * top)))),
    overlays,
    columns,
    ticks.map(([at, label]) => h("span.tick", { style: { left: share(at) } }, label)),
    readout,
  );
}
