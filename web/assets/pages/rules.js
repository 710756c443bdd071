// A job's rules: their graph beside their counts.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { graph } from "../parts/graph.js";
import { drawingOf } from "../parts/job-feeds.js";
import { card, table } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";
import { bar, fraction, tally } from "../parts/progress.js";
import { empty, loaded, notes } from "../parts/states.js";
import { link } from "../route.js";

const NODES_SHOWN_MAX = 12;

export function rules(job) {
  const drawing = drawingOf(job);
  const ids = identify(job.rules, drawing.data?.rules ?? []);
  const rows = new Map([...ids].map(([row, id]) => [id, row]));
  const title = (row) =>
    ids.has(row)
      ? h("a.name", { href: link(`jobs/${job.job}/closures`, { rule: ids.get(row) }), title: row.title }, row.title)
      : h("span.name", row.title);
  return h(
    "div.columns",
    card(
      "Graph",
      null,
      loaded(drawing, (drawing) => [
        drawing.rules.length ? graph(job.job, drawing, rows) : empty("The program has no rules"),
        notes([drawing.omitted > 0 && `it leaves out ${count(drawing.omitted, "later rule")}`]),
      ]),
    ),
    h(
      "div.stack",
      card(
        "Progress",
        null,
        job.rules.length
          ? table(
              [
                ["Line", (row) => row.line || "–", "number minor"],
                ["Rule", title],
                ["", (row) => [bar(row), tally(row.closures, ["ran"])], "wide"],
                ["Made", fraction, "number"],
              ],
              job.rules,
            )
          : empty("Nothing has been counted yet"),
      ),
      job.nodes.length > 1 && shares(job.nodes),
    ),
  );
}

/** The id of each row that is one rule. Rows and figures are both in the order of the text. */
function identify(rows, figures) {
  const place = (rule) => `${rule.line} ${rule.title}`;
  const left = Map.groupBy(figures, place);
  return new Map(rows.map((row) => [row, left.get(place(row))?.shift()?.id]).filter(([, id]) => id != null));
}

function shares(nodes) {
  const most = nodes.reduce((most, node) => Math.max(most, node.ran), 1);
  const shown =
    nodes.length > NODES_SHOWN_MAX ? nodes.toSorted((a, b) => b.ran - a.ran).slice(0, NODES_SHOWN_MAX) : nodes;
  return card(
    "Closures by node",
    shown !== nodes && h("span.end", `the busiest of ${number(nodes.length)}`),
    h(
      "div.rules",
      shown.map(({ id, ran }) => [
        nodeLink(id),
        h("div.bar", h("i.is-running", { style: { width: `${(100 * ran) / most}%` } })),
        h("span.number", number(ran)),
      ]),
    ),
  );
}
