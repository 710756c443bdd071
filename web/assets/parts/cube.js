// A hypercube, flattened onto the page. Two corners share an edge if their numbers differ in one bit.

import { h } from "../dom.js";

/** Where each dimension leads: three draw a cube, and the others set copies of it beside each other. */
const AXES = [
  [1, 0],
  [0, 1],
  [0.46, -0.4],
  [2.1, 0.16],
  [-0.16, 2],
  [4.3, -0.16],
];
/** More corners than this stand in rows, and only the edges in trouble are drawn. */
export const PROJECTED_MAX = 2 ** AXES.length;

/**
 * A corner has a `kind` for its class, an `href`, a `title`, a `label`, and a `mark` to show inside it.
 * `stateOf(a, b)` tells of the edge between two corners, by their numbers.
 */
export function cube(corners, stateOf, { size = 1 } = {}) {
  const isProjected = corners.length <= PROJECTED_MAX;
  const hasLabels = corners.length <= 16;
  const [unit, radius] = hasLabels ? [128, 17 * size] : isProjected ? [76, 9 * size] : [16, 5.5];
  const columns = 2 ** Math.min(6, Math.ceil(Math.log2(corners.length) / 2) + 1);
  const points = corners.map((_, n) =>
    (isProjected ? project(n) : [n % columns, Math.floor(n / columns)]).map((value) => value * unit),
  );
  const edges = corners.flatMap((_, a) =>
    neighbours(a, corners.length)
      .filter((b) => a < b)
      .map((b) => [a, b, stateOf(a, b)]),
  );
  const shown = edges.filter(([, , state]) => isProjected || !["sound", "unknown"].includes(state));
  const [[left, width], [top, height]] = [0, 1].map((axis) =>
    span(
      points.map((point) => point[axis]),
      radius + (hasLabels ? [36, 26][axis] : 8),
    ),
  );
  return h(
    "svg.cube",
    { viewBox: `${left} ${top} ${width} ${height}`, style: { maxWidth: `${width}px` }, role: "group" },
    shown.map(([a, b, state]) =>
      h(
        "path.link",
        { class: `${state}${(a ^ b) > 4 ? " far" : ""}`, d: path(points[a], points[b], (a ^ b) > 4 || !isProjected) },
        h("title", `${corners[a].label} – ${corners[b].label}: ${state}`),
      ),
    ),
    corners.map(({ kind, href, title, label, mark }, n) =>
      h(
        "a.corner",
        { key: href, class: kind, href, transform: `translate(${points[n]})`, tabindex: isProjected ? null : -1 },
        h("title", title),
        h("circle", { r: radius }),
        hasLabels && [h("text.mark", { y: 4 }, mark), h("text.label", { y: radius + 15 }, label)],
      ),
    ),
  );
}

export function neighbours(corner, count) {
  return Array.from({ length: Math.ceil(Math.log2(count)) }, (_, bit) => corner ^ (1 << bit)).filter(
    (other) => other < count,
  );
}

function project(corner) {
  return AXES.reduce(([x, y], [dx, dy], bit) => ((corner >> bit) & 1 ? [x + dx, y + dy] : [x, y]), [0, 0]);
}

function span(values, margin) {
  const least = values.reduce((a, b) => Math.min(a, b));
  return [least - margin, values.reduce((a, b) => Math.max(a, b)) - least + 2 * margin];
}

/** A long edge bends, so that it does not pass for one that ends at a corner on its way. */
function path([ax, ay], [bx, by], bends) {
  return bends
    ? `M${ax} ${ay}Q${(ax + bx) / 2 + (by - ay) / 7} ${(ay + by) / 2 - (bx - ax) / 7} ${bx} ${by}`
    : `M${ax} ${ay}L${bx} ${by}`;
}
