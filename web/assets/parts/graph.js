// A job's rules as a graph, each with its progress.

import { h } from "../dom.js";
import { clip, short } from "../format.js";
import { link } from "../route.js";
import { layOut } from "./layers.js";
import { shares, stateOf } from "./progress.js";

const BOX = { width: 176, height: 56 };
const MARGIN = 26;
/** A wide graph shrinks down to this, and then scrolls. */
const SCALE_MIN = 0.62;
const layouts = new WeakMap();

/** `rows` has each rule's row of the job's status, by its id. */
export function graph(job, drawing, rows) {
  if (!layouts.has(drawing)) layouts.set(drawing, arrange(drawing));
  const { boxes, edges, width, height } = layouts.get(drawing);
  const whole = width + 2 * MARGIN;
  const frame = {
    viewBox: `${-MARGIN} ${-MARGIN / 2} ${whole} ${height + MARGIN}`,
    style: { maxWidth: `${whole}px`, minWidth: `${SCALE_MIN * whole}px` },
  };
  return h(
    "div.scroll",
    h(
      "svg.graph",
      { ...frame, role: "group", "aria-label": "The rules, and which feeds which" },
      h(
        "marker",
        {
          id: "arrow",
          viewBox: "0 0 8 8",
          refX: 7,
          refY: 4,
          markerWidth: 8,
          markerHeight: 8,
          markerUnits: "userSpaceOnUse",
          orient: "auto-start-reverse",
        },
        h("path", { d: "M0 .5 8 4 0 7.5z" }),
      ),
      edges.map((edge) => arrow(edge, rows.get(edge.to.rule?.id))),
      boxes.map((box) => (box.rule ? figure(job, box, rows.get(box.rule.id)) : outsider(box))),
    ),
  );
}

function arrange(drawing) {
  const rules = new Map(drawing.rules.map((rule) => [rule.id, { rule, ...BOX }]));
  const outside = drawing.outside.map((name) => ({ name, width: 140, height: 28 }));
  const edges = drawing.edges.map((edge) => {
    const from = rules.get(edge.from.rule) ?? outside[edge.from.outside];
    return { ...edge, from, to: rules.get(edge.to), isBack: edge.is_carried };
  });
  const read = new Set(edges.map((edge) => edge.from));
  const boxes = [...outside.filter((box) => read.has(box)), ...rules.values()];
  return { boxes, edges, ...layOut(boxes, edges) };
}

function arrow(edge, reader) {
  const { from, points } = edge;
  const curve = ([x, y], n) => `C${points[n][0]} ${(points[n][1] + y) / 2} ${x} ${(points[n][1] + y) / 2} ${x} ${y}`;
  const d = points
    ? `M${points[0]}${points.slice(1).map(curve).join("")}`
    : `M${from.x + from.width / 2} ${from.y - 12}c26 -8 26 32 0 24`;
  const kinds = {
    gather: edge.is_gather,
    optional: edge.is_optional || edge.is_gate,
    carried: edge.is_carried,
    busy: reader?.closures.running > 0,
  };
  const says = [...edge.names, edge.is_gather && "gathered", edge.is_carried && "into the next round"]
    .filter(Boolean)
    .join(", ");
  return h(
    "path.edge",
    {
      d,
      class: Object.keys(kinds)
        .filter((kind) => kinds[kind])
        .join(" "),
      [points && edge.isBack ? "marker-start" : "marker-end"]: "url(#arrow)",
    },
    says && h("title", says),
  );
}

function figure(job, { rule, x, y, width, height }, row) {
  const made = row
    ? short(row.closures.ran + row.closures.reused) + (row.total == null ? "" : `/${short(row.total)}`)
    : "";
  const kinds = [rule.kind, rule.loop_line != null && "looped", row && `is-${stateOf(row)}`].filter(Boolean).join(" ");
  const place = `line ${rule.line}${rule.loop_line == null ? "" : `, in the loop at line ${rule.loop_line}`}`;
  // A rule without results is called by its code, of which the first word will do for a title.
  const [word, ...rest] = rule.heading.split(" ");
  const [title, code] = rule.code ? [rule.heading, rule.code] : [word, rest.join(" ")];
  let start = 0;
  const segment = ([state, share]) => {
    const length = share * (width - 24);
    return h("rect.segment", {
      key: state,
      class: `is-${state}`,
      x: 12 + (start += length) - length,
      y: height - 13,
      width: length,
      height: 4,
    });
  };
  return h(
    "a.rule",
    {
      key: rule.id,
      class: kinds,
      href: link(`jobs/${job}/closures`, { rule: rule.id }),
      transform: `translate(${x - width / 2} ${y - height / 2})`,
    },
    h("title", [rule.heading, place, rule.clauses, rule.code.trim()].filter(Boolean).join("\n")),
    h("rect.box", { width, height, rx: 10 }),
    h("text.title", { x: 12, y: 20 }, clip(title, 20 - made.length)),
    h("text.made", { x: width - 12, y: 20 }, made),
    h("text.code", { x: 12, y: 35 }, clip(rule.kind === "off" ? rule.clauses : code, 25)),
    h("rect.track", { x: 12, y: height - 13, width: width - 24, height: 4, rx: 2 }),
    row && shares(row).map(segment),
  );
}

function outsider({ name, x, y, width, height }) {
  return h(
    "g.outsider",
    { transform: `translate(${x} ${y})` },
    h("title", `${name}, which no rule makes`),
    h("rect", { x: -width / 2, y: -height / 2, width, height, rx: height / 2 }),
    h("text", { y: 4 }, clip(name, 19)),
  );
}
