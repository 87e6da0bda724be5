// Sizes and positions the graph's elements: as cards to read, or as a map that fits on a screen.

import { restyle, svg } from "./dom.js";
import { sum } from "./format.js";
import { span, spread, STRAND_GAP, thread } from "./layout.js";

// `run` is the length of text, in pixels, that a card must hold however narrow it is.
const CARD = {
  least: 90,
  leastWithFormulas: 132,
  most: 240,
  widest: 480,
  gap: 8,
  lines: 4,
  run: 620,
  smallestFormula: 0.6,
};
const MAP = { lane: 32, gap: 10, fan: 36, answer: 136, sidewaysFrom: 640 };

/** Draws on `canvas` within `width` where it can. Each node's item has an `element`. */
export function draw(canvas, { layers, walks }, width, isMap, colourOf) {
  const isSideways = isMap && width >= MAP.sidewaysFrom;
  canvas.className = `canvas ${isMap ? "map" : "cards"} ${isSideways ? "sideways" : ""}`;
  const gap = isMap ? MAP.gap : CARD.gap;
  if (isMap) sizeMap(layers, width, isSideways);
  else sizeCards(layers, width);
  measure(layers, isSideways);

  const needed = Math.max(...layers.map((layer) => span(layer, gap)));
  const room = Math.max(needed, isSideways ? Math.min(MAP.lane * walks.size + 60, 420) : width);
  spread(layers, room, gap);
  const ports = thread(layers, walks);
  const depths = layers.map((layer) => Math.max(...layer.map(({ depth }) => depth)));
  const evenGap = Math.max(2, (width - sum(depths) - 2 * MAP.fan) / (layers.length - 1));
  let length = 0;
  const rows = depths.map((depth, index) => {
    if (index) length += isSideways ? evenGap : gapBefore(index, ports, isMap);
    if (isSideways) length += MAP.fan * ((index === 1) + (index === layers.length - 1));
    return { start: length, end: (length += depth) };
  });

  const turned = (across, along) => (isSideways ? [along, across] : [across, along]);
  for (const { element, layer, across, breadth, depth } of layers.flat()) {
    const { start, end } = rows[layer];
    const [left, top] = turned(
      across - breadth / 2,
      layer === layers.length - 1 ? start : (start + end - depth) / 2,
    );
    if (element) restyle(element, { left: `${Math.round(left)}px`, top: `${Math.round(top)}px` });
  }
  const [right, bottom] = turned(room, length).map(Math.floor);
  restyle(canvas, { width: `${right}px`, height: `${bottom}px` });
  canvas.firstElementChild.replaceChildren(
    ...[...ports].toReversed().map(([sample, crossings]) =>
      svg("path", {
        d: strand(crossings, rows, turned, isMap),
        "data-sample": sample,
        style: { "--colour": colourOf(sample) },
      }),
    ),
  );
  return isSideways;
}

const strandsOf = ({ samples }) => samples.length * STRAND_GAP;

function setSize({ element }, width, height) {
  if (element) restyle(element, { width: width ? `${width}px` : "", height: height ? `${height}px` : "" });
}

/** The widest cards that let every layer fit. A step's width grows with its weight. */
function sizeCards(layers, width) {
  const items = layers.flat();
  const heaviest = items.reduce((most, { node }) => Math.max(most, node?.weight ?? 1), 2);
  const formulas = items.flatMap(({ element }) => [...(element?.querySelectorAll(".typeset") ?? [])]);
  const least = formulas.length ? CARD.leastWithFormulas : CARD.least;
  const widest = Math.max(least, Math.min(CARD.widest, width));
  for (let unit = Math.min(CARD.most, widest); unit >= least; unit -= 2) {
    const power = Math.min(0.5, Math.log(widest / unit) / Math.log(heaviest));
    for (const item of items)
      item.breadth = item.node ? Math.round(unit * item.node.weight ** power) : strandsOf(item);
    if (layers.every((layer) => span(layer, CARD.gap) <= width)) break;
  }
  for (const item of items) {
    setSize(item, item.breadth);
    item.element?.style.setProperty("--lines", Math.max(CARD.lines, Math.round(CARD.run / item.breadth)));
  }
  shrinkToFit(formulas);
}

/** Shrinks a formula with a term too long for its card, since it can wrap only between terms. */
function shrinkToFit(formulas) {
  for (const each of formulas) restyle(each, { "font-size": "" });
  const sizes = formulas.map(({ clientWidth, scrollWidth }) =>
    Math.max(CARD.smallestFormula, clientWidth / scrollWidth),
  );
  formulas.forEach(
    (each, at) => sizes[at] < 1 && restyle(each, { "font-size": `${(0.98 * sizes[at]).toFixed(2)}em` }),
  );
}

function sizeMap(layers, width, isSideways) {
  const answers = layers.at(-1).length;
  const answerWidth = isSideways ? MAP.answer : Math.max(44, Math.min(MAP.answer, width / answers - MAP.gap));
  for (const item of layers.flat()) {
    const breadth = 8 + 1.5 * strandsOf(item);
    if (item.node?.kind === "answer") setSize(item, Math.floor(answerWidth));
    else setSize(item, ...(isSideways ? [14, breadth] : [breadth, 14]));
  }
}

function measure(layers, isSideways) {
  for (const item of layers.flat()) {
    const size = item.element && [item.element.offsetWidth, item.element.offsetHeight];
    [item.breadth, item.depth] = size ? (isSideways ? size.reverse() : size) : [strandsOf(item), 0];
  }
}

/** The gap before a layer. It is wider where a sample's line must move further sideways. */
function gapBefore(layer, ports, isMap) {
  const swerve = Math.max(...[...ports.values()].map((at) => Math.abs(at[layer][0] - at[layer - 1][1])));
  return Math.min(64, (isMap ? 10 : 18) + swerve / 9);
}

/** A path that is straight through a row and curves between rows, or on the map curves all the way. */
function strand(crossings, rows, turned, isMap) {
  const at = (across, along) => turned(across, along).map((value) => value.toFixed(1));
  const middle = (layer) => (rows[layer].start + rows[layer].end) / 2;
  const last = rows.length - 1;
  const rise = (layer) =>
    (crossings[layer][0] - crossings[layer - 1][1]) / (middle(layer) - middle(layer - 1));
  // The gentler of the slopes on either side, so that a curve never overshoots.
  function slope(layer) {
    if (!isMap || layer === 0 || layer === last) return 0;
    const [before, after] = [rise(layer), rise(layer + 1)];
    return before * after > 0 ? Math.sign(before) * Math.min(Math.abs(before), Math.abs(after)) : 0;
  }
  const pieces = crossings.slice(1).map(([entry], before) => {
    const [layer, exit] = [before + 1, crossings[before][1]];
    const from = isMap ? middle(before) : rows[before].end;
    const to = isMap && layer < last ? middle(layer) : rows[layer].start;
    const reach = (to - from) * (isMap ? 0.4 : 0.5);
    const bends = [
      at(exit + slope(before) * reach, from + reach),
      at(entry - slope(layer) * reach, to - reach),
    ];
    const end = layer < last ? middle(layer) : to;
    return `M${at(exit, middle(before))}L${at(exit, from)}C${bends.join(" ")} ${at(entry, to)}L${at(entry, end)}`;
  });
  return pieces.join("");
}
