// Lays a graph out in layers, from the top down: ranks, then an order with few crossings, then straight lines.

const GAP = { x: 22, y: 38 };
const SWEEPS = 12;
/** With more bends than this in all, further long edges go straight to their end. */
const BENDS_MAX = 4000;

/**
 * Boxes have a `width` and a `height`, and get the `x` and `y` of their middle. Edges have boxes as `from` and `to`, and
 * get `points` from top to bottom. One that closes a cycle gets `isBack`. Returns the size of the whole.
 */
export function layOut(boxes, edges) {
  for (const box of boxes) Object.assign(box, { above: [], below: [] });
  const arcs = turnCycles(
    boxes,
    edges.filter((edge) => edge.from !== edge.to),
  );
  rank(boxes, arcs);
  const layers = fill(boxes, arcs);
  order(layers);
  const size = place(layers);
  trace(arcs);
  return size;
}

/** Also sorts the boxes, so that every arc leads to a later one. */
function turnCycles(boxes, edges) {
  const out = Map.groupBy(
    edges.filter((edge) => !edge.isBack),
    (edge) => edge.from,
  );
  const [seen, finished] = [new Set(), []];
  const visit = (box) => {
    if (seen.has(box)) return;
    seen.add(box);
    out.get(box)?.forEach((edge) => visit(edge.to));
    box.turn = -finished.push(box);
  };
  boxes.forEach(visit);
  return edges.map((edge) => {
    edge.isBack = edge.from.turn > edge.to.turn;
    return edge.isBack ? { edge, top: edge.to, bottom: edge.from } : { edge, top: edge.from, bottom: edge.to };
  });
}

function rank(boxes, arcs) {
  boxes.forEach((box) => (box.rank = 0));
  arcs
    .sort((a, b) => a.top.turn - b.top.turn)
    .forEach(({ top, bottom }) => (bottom.rank = Math.max(bottom.rank, top.rank + 1)));
  // A source goes just above its first reader.
  const fed = new Set(arcs.map((arc) => arc.bottom));
  for (const [box, own] of Map.groupBy(arcs, (arc) => arc.top)) {
    if (!fed.has(box)) box.rank = Math.min(...own.map((arc) => arc.bottom.rank)) - 1;
  }
}

/** An edge gets a bend in each layer that it passes, which keeps a lane free for it. */
function fill(boxes, arcs) {
  const layers = [];
  const add = (box) => ((layers[box.rank] ??= []).push(box), box);
  boxes.forEach(add);
  let room = BENDS_MAX;
  for (const arc of arcs) {
    const count = arc.bottom.rank - arc.top.rank - 1;
    room -= count;
    const bend = (_, n) => add({ rank: arc.top.rank + 1 + n, width: 0, height: 0, above: [], below: [] });
    arc.chain = [arc.top, ...Array.from({ length: room >= 0 ? count : 0 }, bend), arc.bottom];
    arc.chain.slice(1).forEach((box, n) => (box.above.push(arc.chain[n]), arc.chain[n].below.push(box)));
  }
  return layers.filter(Boolean);
}

function pull(box, others) {
  return others.length ? others.reduce((total, other) => total + other.x, 0) / others.length : box.x;
}

function order(layers) {
  const number = (layer) => layer.forEach((box, n) => (box.x = (n + 0.5) / layer.length));
  layers.forEach(number);
  let best = { crossings: Infinity };
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      layer.forEach((box) => (box.pull = pull(box, sweep % 2 ? box.below : box.above)));
      number(layer.sort((a, b) => a.pull - b.pull));
    }
    const count = layers.reduce((total, layer) => total + crossings(layer), 0);
    if (count < best.crossings) best = { crossings: count, layers: layers.map((layer) => [...layer]) };
  }
  layers.splice(0, layers.length, ...best.layers);
}

function crossings(layer) {
  const ends = layer.flatMap((box) => box.below.map((end) => end.x).sort((a, b) => a - b));
  let count = 0;
  for (let n = 0; n < ends.length; n++) for (let m = 0; m < n; m++) count += ends[m] > ends[n];
  return count;
}

function place(layers) {
  let y = 0;
  for (const layer of layers) {
    const height = Math.max(...layer.map((box) => box.height));
    layer.forEach((box) => Object.assign(box, { x: 0, y: y + height / 2, reach: (box.height || height) / 2 }));
    spread(layer, () => 0);
    y += height + GAP.y;
  }
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) {
    for (const layer of sweep % 2 ? layers.toReversed() : layers)
      spread(layer, (box) => pull(box, [...box.above, ...box.below]));
  }
  const all = layers.flat();
  const left = Math.min(...all.map((box) => box.x - box.width / 2));
  all.forEach((box) => (box.x -= left));
  return { width: Math.max(...all.map((box) => box.x + box.width / 2)), height: y - GAP.y };
}

/** Puts each box as near to its wish as the order and the gaps allow: neighbours that collide move on as one run. */
function spread(layer, wish) {
  const runs = [];
  let edge = 0;
  for (const box of layer) {
    const gap = box.width ? GAP.x : GAP.x / 2;
    box.offset = edge + (gap + box.width) / 2;
    edge += gap + box.width;
    let run = { total: wish(box) - box.offset, boxes: [box] };
    while (runs.length && runs.at(-1).total / runs.at(-1).boxes.length > run.total / run.boxes.length) {
      const last = runs.pop();
      run = { total: last.total + run.total, boxes: last.boxes.concat(run.boxes) };
    }
    runs.push(run);
  }
  runs.forEach(({ total, boxes }) => boxes.forEach((box) => (box.x = total / boxes.length + box.offset)));
}

/** The edges at one side of a box each get a place of their own there. */
function trace(arcs) {
  const ports = (end, toward) => {
    const at = new Map();
    for (const [box, own] of Map.groupBy(arcs, (arc) => arc.chain.at(end))) {
      const step = Math.min(22, (0.8 * box.width) / own.length);
      own
        .sort((a, b) => a.chain.at(toward).x - b.chain.at(toward).x)
        .forEach((arc, n) => at.set(arc, box.x + step * (n - (own.length - 1) / 2)));
    }
    return at;
  };
  const [starts, ends] = [ports(0, 1), ports(-1, -2)];
  for (const arc of arcs) {
    const bends = arc.chain.slice(1, -1).flatMap(({ x, y, reach }) => [
      [x, y - reach],
      [x, y + reach],
    ]);
    arc.edge.points = [
      [starts.get(arc), arc.top.y + arc.top.reach],
      ...bends,
      [ends.get(arc), arc.bottom.y - arc.bottom.reach],
    ];
  }
}
