// The reasoning graph with its controls and legend.

import { fill, h } from "./dom.js";
import { count, counted, sum } from "./format.js";
import { stage } from "./stage.js";

const MOST_NODES = 4000;
const MAP_FROM_NODES = 45;
const NARROW = "(max-width: 720px)";

/** The reader's choice holds from one decision to the next. */
let chosenMode = null;

export function graphView(reasoning) {
  const { graph, chains, without_judge } = reasoning;
  const steps = graph.nodes.filter(({ kind }) => kind === "step");
  if (graph.nodes.length > MOST_NODES) {
    return h("p.notice", `${count(steps.length)} steps are too many to draw. The samples are listed below.`);
  }
  const stages = h("div.stack");
  const modes = ["Steps", "Map"].map((mode) =>
    h("button", { type: "button", on: { click: () => show((chosenMode = mode)) } }, mode),
  );

  function show(mode) {
    for (const button of modes) button.ariaPressed = button.textContent === mode;
    const cards = mode === "Steps" ? stage(reasoning, false) : null;
    // Many cards outgrow the screen, so the map stands above them as their table of contents.
    const hasMap = !cards || (steps.length >= MAP_FROM_NODES && !matchMedia(NARROW).matches);
    fill(stages, hasMap && stage(reasoning, true, cards?.focusOn).element, cards?.element);
  }

  show(chosenMode ?? (matchMedia(NARROW).matches ? "Map" : "Steps"));
  const written = sum(reasoning.chains.map((chain) => (chain.complete ? Math.max(chain.steps.length, 1) : 0)));
  const merged = written > steps.length ? `merged into ${count(steps.length)}` : "none shared";
  return h(
    "section.graph",
    h(
      "header",
      h("h3", "Reasoning graph", h("small", `${counted(written, "step")}, ${merged}`)),
      h("div.tools", h("div.segments", { role: "group", "aria-label": "Detail" }, modes), widener()),
    ),
    without_judge &&
      h("p.hint", "To spare the judge, steps are merged here by their words. It may have merged others."),
    stages,
    h(
      "p.legend",
      h("span.strand", "one sample, coloured by its answer"),
      h("span", h("span.weight", "×3"), "samples that share a step"),
      chains.some(({ suspect }) => suspect != null) &&
        h("span", h("span.flag", "suspect"), "likely first error"),
    ),
  );
}

function widener() {
  const click = ({ currentTarget }) => (currentTarget.ariaPressed = document.body.classList.toggle("wide"));
  const isWide = document.body.classList.contains("wide");
  return h("button.widen", { type: "button", "aria-pressed": isWide, on: { click } }, "Wide");
}
