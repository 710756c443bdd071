// Draws what `ride report --json` prints.
import { lineChart, swatch } from "./chart.js";
import { bytes, count, el, percent, seconds, seriesColour } from "./format.js";
import { timeline } from "./timeline.js";

const TABLE_ROWS_SHOWN = 12;
const UNITS = { bytes, seconds, share: percent, bytes_per_second: (value) => (value ? `${bytes(value)}/s` : "0") };
const PARTS = { run: "var(--accent)", transfer: "var(--warn)", wait: "var(--series-8)" };

function card(title, hint, ...content) {
  const head = el("header", {}, el("h2", {}, title), hint && el("p", {}, hint));
  return el("section", { class: "report-card" }, head, content);
}

// Each part is a share and a colour.
function bar(...parts) {
  const fill = ([share, background]) => el("span", { style: { width: `${Math.min(share || 0, 1) * 100}%`, background } });
  return el("div", { class: "report-bar" }, parts.map(fill));
}

// Each column is a title, what gives a row's cell, and perhaps a class. A column of nothing but zeros is left out.
function table(rows, columns) {
  const isEmpty = (cell) => cell === "0" || cell === "" || cell === null;
  const shown = columns.filter(([, cell]) => rows.some((row) => !isEmpty(cell(row))));
  const line = (row) =>
    el("tr", {}, shown.map(([, cell, kind]) => el("td", { class: kind }, isEmpty(cell(row)) ? "–" : cell(row))));
  const head = el("thead", {}, el("tr", {}, shown.map(([title, , kind]) => el("th", { class: kind }, title))));
  const body = el("tbody", {}, rows.slice(0, TABLE_ROWS_SHOWN).map(line));
  const showAll = (event) => {
    for (const row of rows.slice(TABLE_ROWS_SHOWN)) body.append(line(row));
    event.target.remove();
  };
  const more = rows.length > TABLE_ROWS_SHOWN && el("button", { onclick: showAll }, `Show all ${count(rows.length)}`);
  return el("div", { class: "report-table" }, el("table", {}, head, body), more);
}

function figures(report) {
  const { totals, critical_path: path, nodes } = report;
  const all = [
    ["Time", seconds(report.seconds), report.state],
    ["Closures", count(report.closures.ran), report.closures.failed ? `${count(report.closures.failed)} failed` : "ran"],
    ["Slots busy", percent(report.busy), `of ${count(report.slots)} on ${count(nodes.length)} node${nodes.length === 1 ? "" : "s"}`],
    ["CPU time", seconds(totals.cpu), `${(totals.cpu / (report.seconds || 1)).toFixed(1)} CPUs on average`],
    ["Critical path", seconds(path.run), `running, in ${count(path.closures)} closure${path.closures === 1 ? "" : "s"}`],
    ["Peak memory", totals.peak_memory ? bytes(totals.peak_memory) : "–", "of one closure"],
  ];
  const figure = ([label, value, note]) => el("div", {}, el("span", {}, label), el("strong", {}, value), el("span", {}, note));
  return el("div", { class: "report-figures" }, all.slice(0, report.timeline.length ? all.length : 2).map(figure));
}

// What stands between backticks is code.
function prose(text) {
  return text.split("`").map((part, position) => (position % 2 ? el("code", {}, part) : part));
}

function findings(report) {
  if (report.findings.length === 0) {
    const text = report.state === "running" ? "Nothing has held this job up so far." : "Nothing held this job up.";
    return report.timeline.length > 0 && el("p", { class: "report-healthy" }, el("strong", {}, "No findings. "), text);
  }
  return report.findings.map((finding) =>
    el(
      "section",
      { class: "report-card report-finding", "data-kind": finding.kind },
      el("header", {}, el("span", { class: "report-kind" }, finding.kind), el("h2", {}, finding.summary), el("p", {}, `cost about ${seconds(finding.seconds)}`)),
      el("ul", {}, finding.evidence.map((line) => el("li", {}, line))),
      el("p", { class: "report-remedy" }, el("strong", {}, "Remedy "), prose(finding.remedy)),
    ),
  );
}

function criticalPath({ critical_path: path }, colourOf, link) {
  const length = (part) => part.run + part.transfer + part.wait;
  const split = (part, whole) => bar(...["wait", "transfer", "run"].map((key) => [part[key] / whole, PARTS[key]]));
  const longest = path.steps.reduce((most, step) => Math.max(most, length(step)), 0);
  const name = (step) => (step.name && link ? el("a", { href: link(step.name) }, step.title) : step.title);
  const legend = Object.entries(PARTS).reverse().map(([key, colour]) => el("span", {}, swatch(colour), `${key} ${seconds(path[key])}`));
  return card(
    "Critical path",
    "The chain of closures, each started by the one before, that ends last.",
    split(path, length(path)),
    el("div", { class: "chart-legend" }, legend),
    table(path.steps, [
      ["Closure", (step) => [step.rule !== null && swatch(colourOf(step.rule)), name(step)], "report-name"],
      ["Node", (step) => step.node, "report-id"],
      ["", (step) => split(step, longest), "report-wide"],
      ["Ready at", (step) => seconds(step.ready)],
      ["Wait", (step) => seconds(step.wait)],
      ["Transfer", (step) => seconds(step.transfer)],
      ["Run", (step) => seconds(step.run)],
    ]),
  );
}

const USAGE_COLUMNS = [
  ["Done", (row) => count(row.done)],
  ["Running", (row) => count(row.running)],
  ["Failed", (row) => count(row.failed)],
  ["Lost", (row) => count(row.lost)],
  ["Slot time", (row) => seconds(row.slot_seconds)],
  ["CPU", (row) => seconds(row.cpu)],
  ["Blocked", (row) => seconds(row.blocked)],
  ["Transfer", (row) => seconds(row.transfer)],
  ["Peak memory", (row) => bytes(row.peak_memory)],
  ["Read", (row) => bytes(row.read)],
  ["Written", (row) => bytes(row.written)],
];

function rules(report, colourOf) {
  const share = (rule) => rule.slot_seconds / report.totals.slot_seconds;
  return card(
    "Time by rule",
    null,
    table(report.rules, [
      ["Rule", (rule) => [swatch(colourOf(rule.rule)), rule.title], "report-name"],
      ["Line", (rule) => String(rule.line)],
      ["", (rule) => bar([share(rule), colourOf(rule.rule)]), "report-wide"],
      ["Mean", (rule) => seconds(rule.run / (rule.done + rule.failed || 1))],
      ["Longest", (rule) => seconds(rule.longest)],
      ...USAGE_COLUMNS,
    ]),
  );
}

function balance(report) {
  return card(
    "Balance between nodes",
    null,
    table(report.nodes, [
      ["Node", (node) => node.id + (node.is_lost ? " (lost)" : ""), "report-name"],
      ["Host", (node) => node.host, "report-id"],
      ["Slots", (node) => count(node.slots)],
      ["", (node) => bar([node.busy, "var(--accent)"]), "report-wide"],
      ["Busy", (node) => percent(node.busy)],
      ...USAGE_COLUMNS,
      ["Fetched", (node) => bytes(node.fetched)],
    ]),
  );
}

function resources(report) {
  const chart = ({ title, unit, max, series }) =>
    el("div", {}, el("h3", {}, title), lineChart({ series, max, from: 0, to: report.seconds, formatX: seconds, formatY: UNITS[unit] }));
  const group = (source, title, hint) => {
    const charts = report.resources.filter((resource) => resource.source === source).map(chart);
    return charts.length > 0 && card(title, hint, el("div", { class: "report-charts" }, charts));
  };
  return [
    group("closures", "What the job used", "Measured on its own closures."),
    group("nodes", "Its nodes meanwhile", "From their sensors, which see all that runs on the machines."),
  ];
}

// `link` gives the address of a closure's page from its name.
export function drawReport(report, { link, heading = true } = {}) {
  const ranks = new Map(report.rules.map((rule, rank) => [rule.rule, rank]));
  const colourOf = (rule) => seriesColour(ranks.get(rule) ?? 0);
  const marks = [["transfer", "fetching inputs"], ["critical", "critical path"], ["failed", "failed"], ["lost", "lost"]];
  const isMarked = ([mark]) => report.timeline.some((span) => span.state === mark || span[mark] || span[`is_${mark}`]);
  const legend = el(
    "div",
    { class: "chart-legend" },
    report.rules.slice(0, 10).map((rule) => el("span", {}, swatch(colourOf(rule.rule)), rule.title)),
    marks.filter(isMarked).map(([mark, text]) => el("span", {}, el("span", { class: `chart-swatch report-span-${mark}` }), text)),
  );
  return el(
    "article",
    { class: "report" },
    heading && el("header", {}, el("h1", {}, `Job ${report.job}`), el("p", {}, `${report.file}, submitted ${report.submitted}`)),
    figures(report),
    findings(report),
    report.notes.length > 0 && el("ul", { class: "report-notes" }, report.notes.map((note) => el("li", {}, note))),
    report.timeline.length > 0 && [
      card("Timeline", "Drag to zoom, and double-click to see it all.", timeline(report, colourOf, link), legend),
      criticalPath(report, colourOf, link),
    ],
    report.rules.length > 0 && rules(report, colourOf),
    report.nodes.length > 0 && balance(report),
    resources(report),
  );
}
