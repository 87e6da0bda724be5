// The reasoning graph: its nodes, and reading it by pointer or keyboard.

import { fill, h, restyle, share, svg } from "./dom.js";
import { draw } from "./drawing.js";
import { answerColour, clipped, count, counted, score } from "./format.js";
import { arrange } from "./layout.js";

const MOST_NODES = 4000;
const MOST_MEMBERS = 10;
const CARD_CHARS = 400;
const POPOVER_CHARS = 900;
const CARDS_FROM_WIDTH = 560;

/** The reader's choice holds from one decision to the next. */
let prefersMap = null;

export function graphView({ graph, chains, without_judge }) {
  if (graph.nodes.length > MOST_NODES) {
    return h("p.notice", `${count(graph.nodes.length)} steps are too many to draw. The samples are listed below.`);
  }
  const layout = arrange(graph);
  const items = layout.layers.flat().filter(({ node }) => node);
  const colourOf = (sample) => answerColour(graph.answers.findIndex(({ samples }) => samples.includes(sample)));
  for (const item of items) {
    item.suspectIn = item.node.members.filter(([sample, step]) => chains[sample].suspect === step);
    // A merged step comes with its first wording, which need not be the one under suspicion.
    const [sample, step] = item.suspectIn[0] ?? [];
    item.text = chains[sample]?.steps[step] ?? item.node.text;
    item.answer = graph.answers.find(({ id }) => id === item.node.id);
    item.element = nodeElement(item, chains.length, colourOf);
  }
  const canvas = h("div", svg("svg", { "aria-hidden": true }), items.map(({ element }) => element));
  const popover = h("div.popover", { hidden: "", "aria-hidden": true });
  const scroller = h("div.scroller", { role: "group", "aria-label": "Reasoning graph. The arrow keys move between steps." }, canvas);
  const stage = h("div.stage", scroller, popover);

  let width = 0;
  let isSideways = false;
  const modes = ["Steps", "Map"].map((name, isMap) => {
    const click = () => {
      prefersMap = Boolean(isMap);
      redraw();
    };
    return h("button", { type: "button", on: { click } }, name);
  });
  function redraw() {
    const isMap = prefersMap ?? width < CARDS_FROM_WIDTH;
    modes.forEach((button, index) => (button.ariaPressed = Boolean(index) === isMap));
    isSideways = draw(canvas, layout, width, isMap, colourOf);
    scroller.scrollLeft = isSideways ? 0 : layout.layers[0][0].across - width / 2;
  }
  new ResizeObserver(([{ contentRect }]) => {
    if (!contentRect.width || Math.floor(contentRect.width) === width) return;
    width = Math.floor(contentRect.width);
    // Drawing changes the height, which an observer may not do to what it observes.
    requestAnimationFrame(redraw);
  }).observe(scroller);

  function inspect(item) {
    const isLit = (samples) => !item || samples.some((sample) => item.samples.includes(sample));
    for (const other of items) other.element.classList.toggle("dimmed", !isLit(other.samples));
    for (const path of canvas.querySelectorAll("path")) path.classList.toggle("dimmed", !isLit([+path.dataset.sample]));
    popover.hidden = !item;
    if (item) placeBeside(fill(popover, description(item, chains)), item.element, stage);
  }
  listen(items, layout, inspect, () => isSideways);

  const steps = items.filter(({ node }) => node.kind === "step");
  const written = steps.reduce((total, { node }) => total + node.weight, 0);
  return h(
    "section.graph",
    h(
      "header",
      h("h3", "Reasoning graph", h("small", `${counted(written, "step")}, merged into ${count(steps.length)}`)),
      h("div.tools", h("div.segments", { role: "group", "aria-label": "Detail" }, modes), widener()),
    ),
    without_judge && h("p.hint", "Steps are merged here by their words, so that no judge is paid. The route's judge may have merged others."),
    stage,
    h(
      "p.legend",
      h("span.strand", "one sample, coloured by its answer"),
      h("span", h("span.weight", "×3"), "samples that share a step"),
      items.some(({ suspectIn }) => suspectIn.length) && h("span", h("span.flag", "suspect"), "likely first error"),
    ),
  );
}

function widener() {
  const isWide = () => document.body.classList.contains("wide");
  const click = ({ currentTarget }) => (currentTarget.ariaPressed = document.body.classList.toggle("wide"));
  return h("button.widen", { type: "button", "aria-pressed": isWide(), on: { click } }, "Wide");
}

function nodeElement({ node, text, samples, suspectIn, answer }, drawn, colourOf) {
  const colours = new Set(samples.map(colourOf));
  const style = {
    "--colour": colours.size === 1 && node.kind !== "question" ? [...colours][0] : "var(--answer-none)",
    "--share": (node.weight - 1) / Math.max(1, drawn - 1),
  };
  const label = node.kind === "question" ? "Question" : clipped(text, CARD_CHARS);
  const said = answer
    ? `Answer ${label}, confidence ${score(answer.confidence)}`
    : `${suspectIn.length ? "Suspect step: " : ""}${label}`;
  return h(
    `button.node.${node.kind}.${node.weight > 1 ? "merged" : ""}.${suspectIn.length ? "suspect" : ""}`,
    { type: "button", tabindex: node.kind === "question" ? 0 : -1, "aria-label": `${said} (${counted(samples.length, "sample")})`, style },
    h("span.text", label),
    node.weight > 1 && h("span.weight", `×${node.weight}`),
    suspectIn.length > 0 && h("span.flag", "suspect"),
    answer && h("span.confidence", h("span.track", h("span", { style: { width: share(answer.confidence) } })), score(answer.confidence)),
  );
}

function description({ node, text, samples, suspectIn, answer }, chains) {
  const member = ([sample, step]) =>
    h("li", h("span", `Sample ${sample + 1}, step ${step + 1} · ${chains[sample].source}`), h("b", score(chains[sample].confidences[step])));
  const numbers = (list) => `sample${list.length > 1 ? "s" : ""} ${list.map((sample) => sample + 1).join(", ")}`;
  return [
    h("p.said", clipped(text, POPOVER_CHARS)),
    suspectIn.length > 0 && h("p.loss", `The likely first error of ${numbers(suspectIn.map(([sample]) => sample))}.`),
    answer && h("p.hint", `Confidence ${score(answer.confidence)}, from ${numbers(samples)}.`),
    node.members.length > 0 && h("ul.hint", h("li", h("span"), "step confidence"), node.members.slice(0, MOST_MEMBERS).map(member)),
  ];
}

function placeBeside(popover, element, stage) {
  const [box, frame] = [element.getBoundingClientRect(), stage.getBoundingClientRect()];
  const { offsetWidth: width, offsetHeight: height } = popover;
  const side = [box.right + 10, box.left - width - 10].find((left) => left >= frame.left && left + width <= frame.right);
  const left = side ?? Math.max(frame.left, Math.min(box.left, frame.right - width));
  const under = box.bottom + 10 + height < innerHeight ? box.bottom + 10 : box.top - height - 10;
  const top = side === undefined ? under : Math.min(box.top, innerHeight - height - 10);
  restyle(popover, { left: `${left - frame.left}px`, top: `${top - frame.top}px` });
}

/** One tab stop. Arrows follow a sample along the graph, or step across a layer. */
function listen(items, { layers, walks }, inspect, isSideways) {
  let followed;

  function neighbour(item, key) {
    const moves = isSideways() ? ["Left", "Right", "Up", "Down"] : ["Up", "Down", "Left", "Right"];
    const move = moves.indexOf(key.replace("Arrow", ""));
    if (move < 0) return { Home: items[0], End: items.find(({ node }) => node.id === "a0") }[key];
    if (!item.samples.includes(followed)) [followed] = item.samples;
    const line = (move < 2 ? walks.get(followed) : layers[item.layer]).filter(({ node }) => node);
    return line[line.indexOf(item) + (move % 2 ? 1 : -1)] ?? item;
  }

  for (const item of items) {
    const listeners = {
      pointerenter: () => inspect(item),
      pointerleave: ({ pointerType }) => pointerType === "mouse" && inspect(null),
      blur: () => inspect(null),
      focus() {
        for (const other of items) other.element.tabIndex = other === item ? 0 : -1;
        item.element.scrollIntoView({ block: "nearest", inline: "nearest" });
        inspect(item);
      },
      keydown(event) {
        if (event.key === "Escape") inspect(null);
        const next = !event.altKey && !event.metaKey && neighbour(item, event.key);
        if (!next) return;
        event.preventDefault();
        next.element.focus();
      },
    };
    for (const [name, listener] of Object.entries(listeners)) item.element.addEventListener(name, listener);
  }
}
