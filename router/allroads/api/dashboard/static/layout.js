// A layered layout after Sugiyama, in which each sample is a line (a strand) from question to answer.
// Layers follow one another "along"; the items of a layer stand side by side "across".

import { sum } from "./format.js";

const ORDER_SWEEPS = 12;
const PLACE_SWEEPS = 60;
export const STRAND_GAP = 4;

const mean = (values) => sum(values) / values.length;

/** Layers of items in order, and the items that each sample passes. An item is a node or an edge's waypoint. */
export function arrange({ nodes, edges, answers }) {
  const layerOf = assignLayers(nodes, edges);
  const layers = Array.from({ length: layerOf.get(answers[0].id) + 1 }, () => []);
  const add = (layer, node) => {
    const item = { node, layer, samples: [], before: [], after: [] };
    layers[layer].push(item);
    return item;
  };
  const items = new Map(nodes.map((node) => [node.id, add(layerOf.get(node.id), node)]));
  const lanes = answers.flatMap(({ samples }) => samples);
  const walks = new Map(lanes.map((sample) => [sample, [layers[0][0]]]));
  for (const { source, target, samples } of edges) {
    for (let layer = layerOf.get(source) + 1; layer <= layerOf.get(target); layer++) {
      const item = layer === layerOf.get(target) ? items.get(target) : add(layer);
      for (const sample of samples) walks.get(sample)[layer] = item;
    }
  }
  for (const [sample, walk] of walks) {
    walk.forEach((item, layer) => {
      item.samples.push(sample);
      if (walk[layer - 1]) item.before.push(walk[layer - 1]);
      if (walk[layer + 1]) item.after.push(walk[layer + 1]);
    });
  }
  untangle(layers, lanes);
  return { layers, walks };
}

/** Picks each node's layer by its relative position on its longest path, to spread short chains out. */
function assignLayers(nodes, edges) {
  const order = new Map(nodes.map(({ id }, index) => [id, index]));
  const sorted = edges.toSorted((a, b) => order.get(a.source) - order.get(b.source));
  const longest = (steps, from, to) => {
    const lengths = new Map(nodes.map(({ id }) => [id, 0]));
    for (const edge of steps)
      lengths.set(edge[to], Math.max(lengths.get(edge[to]), lengths.get(edge[from]) + 1));
    return lengths;
  };
  const behind = longest(sorted, "source", "target");
  const ahead = longest(sorted.toReversed(), "target", "source");
  const depth = ahead.get(nodes[0].id);
  return new Map(
    nodes.map(({ id }) => [id, Math.round((depth * behind.get(id)) / (behind.get(id) + ahead.get(id)))]),
  );
}

/** Barycentre sweeps, keeping the order with the fewest crossings. Chains with one answer start side by side. */
function untangle(layers, lanes) {
  const sort = (layer, key) => {
    const keys = new Map(layer.map((item) => [item, key(item)]));
    layer.sort((a, b) => keys.get(a) - keys.get(b));
    // Counted in strands, so that positions compare between layers.
    let passed = 0;
    for (const item of layer) item.across = (passed += item.samples.length) - item.samples.length / 2;
  };
  for (const layer of layers)
    sort(layer, (item) => mean(item.samples.map((sample) => lanes.indexOf(sample))));
  let best = { count: Infinity };
  for (let sweep = 0; sweep <= ORDER_SWEEPS; sweep++) {
    const count = sum(layers.map(crossings));
    if (count < best.count) best = { count, layers: layers.map((layer) => [...layer]) };
    const [inTurn, side] = sweep % 2 ? [layers, "before"] : [layers.toReversed(), "after"];
    for (const layer of inTurn.slice(1)) sort(layer, (item) => mean(item[side].map(({ across }) => across)));
  }
  best.layers.forEach((layer, index) => (layers[index] = layer));
}

function crossings(layer) {
  const passed = [];
  let count = 0;
  for (const { after } of layer) {
    for (const { across } of after) count += passed.filter((other) => other > across).length;
    passed.push(...after.map(({ across }) => across));
  }
  return count;
}

/** The room that a layer needs across, once its items have a `breadth`. */
export const span = (layer, gap) => sum(layer.map(({ breadth }) => breadth + gap)) - gap;

/** Sets each item's `across`, between 0 and `room`, so that strands run as straight as the order allows. */
export function spread(layers, room, gap) {
  for (const layer of layers) {
    const strands = sum(layer.map(({ samples }) => samples.length));
    let passed = 0;
    settle(
      layer,
      room,
      gap,
      ({ samples }) => (room * ((passed += samples.length) - samples.length / 2)) / strands,
    );
  }
  const homes = new Map(layers.flat().map((item) => [item, item.across]));
  // A weak pull to where it began keeps the drawing from bunching up in the middle.
  const wish = (item) =>
    0.94 * mean([...item.before, ...item.after].map(({ across }) => across)) + 0.06 * homes.get(item);
  for (let sweep = 0; sweep < PLACE_SWEEPS; sweep++) {
    for (const layer of sweep % 2 ? layers : layers.toReversed()) settle(layer, room, gap, wish);
  }
}

/** The least-squares positions that keep the order and the gaps, by pooling adjacent violators. */
function settle(layer, room, gap, wish) {
  const blocks = [];
  let packed = 0;
  for (const item of layer) {
    const centre = packed + item.breadth / 2;
    packed += item.breadth + gap;
    let block = { members: [[item, centre]], shift: wish(item) - centre, weight: item.samples.length };
    while (blocks.at(-1)?.shift > block.shift) {
      const last = blocks.pop();
      const weight = last.weight + block.weight;
      const shift = (last.shift * last.weight + block.shift * block.weight) / weight;
      block = { members: [...last.members, ...block.members], shift, weight };
    }
    blocks.push(block);
  }
  for (const { members, shift } of blocks) {
    for (const [item, centre] of members)
      item.across = centre + Math.max(0, Math.min(shift, room - packed + gap));
  }
}

/** For each sample, where it enters and leaves each layer across. Strands change places only behind a node. */
export function thread(layers, walks) {
  const ports = new Map([...walks.keys()].map((sample) => [sample, layers.map(() => [])]));
  let arriving = [...walks.keys()];
  layers.forEach((layer, index) => {
    const nextOf = (sample, ahead) => walks.get(sample)[index + ahead]?.across ?? 0;
    // Strands that continue together are ordered by where they go once they separate.
    const byParting = (a, b) => {
      let ahead = 1;
      while (index + ahead < layers.length && nextOf(a, ahead) === nextOf(b, ahead)) ahead++;
      return nextOf(a, ahead) - nextOf(b, ahead);
    };
    arriving = layer.flatMap((item) => {
      const entering = arriving.filter((sample) => walks.get(sample)[index] === item);
      const leaving = item.node ? entering.toSorted(byParting) : entering;
      const gap = Math.min(STRAND_GAP, item.breadth / entering.length);
      for (const side of [entering, leaving]) {
        side.forEach((sample, slot) =>
          ports.get(sample)[index].push(item.across + (slot - (side.length - 1) / 2) * gap),
        );
      }
      return leaving;
    });
  });
  return ports;
}
