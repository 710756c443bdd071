// The history of the sensors, of one node or of the whole network.

import { h } from "../dom.js";
import { drawnFrom, feed } from "../feeds.js";
import { bytes, duration, number, percent, rate, short } from "../format.js";
import { lineChart } from "../shared/chart.js";
import { card, choices } from "./layout.js";
import { empty, loaded } from "./states.js";

const SPANS = [
  [60, "1 min"],
  [300, "5 min"],
  [3600, "1 h"],
  [86400, "1 day"],
  [604800, "1 week"],
];
/** The units of time whose round multiples mark an axis, in seconds. */
const TICKS = [1, 60, 3600, 86400];
const UNITS = { share: percent, bytes, bytes_per_second: rate, seconds: duration };
/** Each chart's title, the labels of its sensors, and the sensor that gives the top of its scale. */
const CHARTS = [
  ["Slots", { "slots.used": "in use" }, "slots.total"],
  ["CPU", { "cpu.busy": "busy", "cpu.iowait": "waiting for I/O" }],
  ["Memory", { "memory.used": "in use" }, "memory.total"],
  ["Disk", { "disk.read": "read", "disk.written": "written" }],
  ["Network", { "net.received": "received", "net.sent": "sent", "ride.fetched": "blocks fetched" }],
  ["Pressure", { "pressure.cpu": "CPU", "pressure.memory": "memory", "pressure.io": "I/O" }],
  ["Paging", { "paging.swap_in": "swapped in", "paging.swap_out": "swapped out", "paging.refaults": "read again" }],
  ["Disk busy", { "disk.busy": "busy" }],
  ["Network filesystem", { "nfs.read": "read", "nfs.written": "written" }],
  ["GPU", { "gpu.busy": "busy" }],
  ["GPU memory", { "gpu.memory_used": "in use" }, "gpu.memory_total"],
];

export function spanChoices(query) {
  return choices(
    "last",
    String(spanOf(query)[0]),
    SPANS.map(([seconds, label]) => [String(seconds), label]),
  );
}

/** `count` takes only the first few charts. With `to`, they end at that time and stand still. */
export function charts(query, { node, to, count } = {}) {
  const [last] = spanOf(query);
  const sensors =
    count &&
    CHARTS.slice(0, count)
      .flatMap(([, labels, top]) => [...Object.keys(labels), top])
      .filter(Boolean)
      .join(",");
  const history = feed(
    "history",
    { node, last, to, sensors, points: 150 },
    { every: to ? 0 : Math.min(30000, Math.max(2000, 5 * last)), slot: "history" },
  );
  return loaded(history, ({ sensors }) => {
    const plugIns = Object.keys(sensors)
      .filter((name) => !sensors[name].unit)
      .map((name) => [name, { [name]: name }]);
    const shown = [...CHARTS, ...plugIns]
      .filter(([, labels]) => Object.keys(labels).some((name) => sensors[name]))
      .slice(0, count);
    if (!shown.length) return card("", null, empty("Nothing was measured in this time"));
    return h(
      "div.charts",
      shown.map(([title, labels, top]) => {
        const names = Object.keys(labels).filter((name) => sensors[name]);
        const format = UNITS[sensors[names[0]].unit] ?? plain;
        const now = [names[0], top].map((name) => latest(sensors[name])).filter((value) => value != null);
        return card(
          title,
          h("span.end", now.map(format).join(" of ")),
          drawnFrom(history, title, (data) => chart(data, names, labels, top, format)),
        );
      }),
    );
  });
}

function latest(sensor) {
  return sensor?.mean.findLast((value) => value != null);
}

function plain(value) {
  return Math.abs(value) < 1e5 ? number(value) : short(value);
}

function spanOf(query) {
  return SPANS.find(([seconds]) => String(seconds) === query.last) ?? SPANS[1];
}

function chart({ from, to, begins, ends, sensors }, names, labels, top, formatY) {
  // A short history is not squeezed into a corner.
  from = Math.max(from, Math.min(begins[0], to - 60));
  const unit = TICKS.findLast((unit) => to - from > 2.5 * unit);
  // In local time, so that a day's mark is at midnight.
  const shift = 60 * new Date(1000 * to).getTimezoneOffset();
  const across = (time) => (time - shift) / unit;
  const points = (name) =>
    sensors[name].mean.flatMap((value, n) => {
      const point = value == null ? null : [across((begins[n] + ends[n]) / 2), value];
      return begins[n] - ends[n - 1] > 2 ? [null, point] : [point];
    });
  const formatX = (x) => {
    const date = new Date(Math.round(x * unit + shift) * 1000);
    if (unit === 86400 && Number.isInteger(x))
      return date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
    return date.toLocaleTimeString(undefined, {
      timeStyle: unit === 1 || date.getSeconds() ? "medium" : "short",
      hourCycle: "h23",
    });
  };
  const max = sensors[names[0]].unit === "share" ? 1 : latest(sensors[top]);
  return lineChart({
    series: names.map((name) => ({ label: labels[name], points: points(name) })),
    formatX,
    formatY,
    max,
    from: across(from),
    to: across(to),
    height: 120,
  });
}
