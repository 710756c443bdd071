// A line chart, and the parts that the timeline shares with it.
import { count, el, seriesColour, svg } from "./format.js";

const LEGEND_MAX = 10;

// Round numbers from `from` to `to`, about `wanted` of them.
export function ticks(from, to, wanted) {
  const step = roundUp((to - from) / Math.max(wanted, 1));
  const first = Math.ceil(from / step);
  const length = Math.floor(to / step + 1e-9) - first + 1;
  return Array.from({ length: Math.max(length, 0) || 0 }, (_, n) => Number(((first + n) * step).toPrecision(15)));
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * (1 - 1e-9));
}

export function swatch(colour) {
  return el("span", { class: "chart-swatch", style: { background: colour } });
}

// Calls `draw` whenever the element has a new width.
export function onWidth(element, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    if (element.clientWidth > 0 && element.clientWidth !== drawn) draw((drawn = element.clientWidth));
  }).observe(element);
}

// A readout beside the pointer. Each row is a label and a value.
export function tooltip(parent) {
  const tip = parent.appendChild(el("aside", { class: "chart-tip", hidden: true }));
  return {
    hide: () => (tip.hidden = true),
    show(event, title, rows) {
      const lines = rows.map(([label, value]) => el("div", {}, el("span", {}, label), el("span", {}, value)));
      tip.replaceChildren(el("strong", {}, title), ...lines);
      tip.hidden = false;
      const box = parent.getBoundingClientRect();
      const x = event.clientX - box.left;
      tip.style.left = `${x > box.width / 2 ? x - tip.offsetWidth - 14 : x + 14}px`;
      tip.style.top = `${event.clientY - box.top + 14}px`;
    },
  };
}

// Each series has a `label` and `points`, which are [x, y] in the order of x, or null for a gap.
export function lineChart({ series, formatX = count, formatY = count, max, from, to, height = 140 }) {
  const points = series.flatMap((line) => line.points.filter(Boolean));
  from ??= points.reduce((least, [x]) => Math.min(least, x), points[0]?.[0] ?? 0);
  to ??= points.reduce((most, [x]) => Math.max(most, x), from);
  if (to <= from) to = from + 1;
  const highest = points.reduce((most, [, y]) => Math.max(most, y), 0);
  // Bytes are round in the unit that they are shown in.
  const unit = String(formatY(1024)).includes("KiB") ? 1024 ** Math.floor(Math.log2(Math.max(highest / 2, 1)) / 10) : 1;
  const top = max && highest <= max * 1.02 ? max : 2 * unit * roundUp((highest || 1) / 2 / unit);
  // A plug-in's values may be negative.
  const lowest = points.reduce((least, [, y]) => Math.min(least, y), 0);
  const bottom = lowest && -roundUp(-lowest);
  const colours = series.map((line, index) => line.colour ?? seriesColour(index));
  const [left, right, above, below] = [66, 8, 8, 20];
  const picture = svg("svg", { height, role: "img", "aria-label": series.map((line) => line.label).join(", ") });
  const legend = series.slice(0, LEGEND_MAX).map((line, n) => el("span", {}, swatch(colours[n]), line.label));
  const chart = el("div", { class: "chart" }, picture, series.length > 1 && el("div", { class: "chart-legend" }, legend));
  const tip = tooltip(chart);

  onWidth(chart, (width) => {
    const across = (x) => left + ((Math.min(Math.max(x, from), to) - from) / (to - from)) * (width - left - right);
    const up = (y) => height - below - ((y - bottom) / (top - bottom)) * (height - above - below);
    const grid = [bottom, (bottom + top) / 2, top].flatMap((y) => [
      svg("line", { class: "chart-grid", x1: left, x2: width - right, y1: up(y), y2: up(y) }),
      svg("text", { x: left - 8, y: up(y) + 4, "text-anchor": "end" }, formatY(y)),
    ]);
    const labels = ticks(from, to, (width - left) / 70).map((x) =>
      svg("text", { x: across(x), y: height - 4, "text-anchor": "middle" }, formatX(x)),
    );
    const lines = series.flatMap((line, n) => {
      const parts = stretches(line.points).map((part) => part.map(([x, y]) => [across(x).toFixed(1), up(y).toFixed(1)]));
      const outline = parts.map((part) => `M${part.join("L")}h0`).join("");
      const area = parts.map((part) => `M${part[0][0]},${up(0)}L${part.join("L")}V${up(0)}Z`).join("");
      return [
        svg("path", { class: "chart-area", d: series.length > 3 ? "" : area, style: { fill: colours[n] } }),
        svg("path", { class: "chart-line", d: outline, style: { stroke: colours[n] } }),
      ];
    });
    const cursor = svg("line", { class: "chart-cursor", y1: above, y2: up(0), visibility: "hidden" });
    picture.replaceChildren(...grid, ...labels, ...lines, cursor);
    picture.onpointermove = (event) => {
      const offset = event.clientX - picture.getBoundingClientRect().left;
      const at = nearest(points, from + ((offset - left) / (width - left - right)) * (to - from))?.[0];
      if (at === undefined) return;
      for (const [name, value] of Object.entries({ x1: across(at), x2: across(at), visibility: "visible" })) {
        cursor.setAttribute(name, value);
      }
      const rows = series.slice(0, LEGEND_MAX).map((line, n) => {
        const point = nearest(line.points.filter(Boolean), at);
        return [[swatch(colours[n]), line.label], point ? formatY(point[1]) : "–"];
      });
      tip.show(event, formatX(at), rows);
    };
    picture.onpointerleave = () => {
      cursor.setAttribute("visibility", "hidden");
      tip.hide();
    };
  });
  return chart;
}

function stretches(points) {
  const parts = [[]];
  for (const point of points) {
    if (point) parts.at(-1).push(point);
    else parts.push([]);
  }
  return parts.filter((part) => part.length > 0);
}

function nearest(points, x) {
  return points.reduce((best, point) => (Math.abs(point[0] - x) < Math.abs(best[0] - x) ? point : best), points[0]);
}
