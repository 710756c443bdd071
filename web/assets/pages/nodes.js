// All nodes with their load, and the history of the whole network.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { bytes, moment, number, percent, rate } from "../format.js";
import { charts, spanChoices } from "../parts/charts.js";
import { badge, card, filter, heading, offsetOf, pager, table } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";
import { empty, loaded } from "../parts/states.js";

const LIMIT = 25;

export function nodes(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const answer = feed("nodes", { ...page, match: query.match }, { every: 2000, slot: "nodes" });
  return [
    heading("Nodes", filter("match", query.match, "Id, host, cluster or tag")),
    card(
      "",
      null,
      loaded(answer, ({ nodes, total }) => [
        total ? nodeTable(nodes) : empty("No node matches"),
        pager({ ...page, shown: nodes.length, total }),
      ]),
    ),
    h("div.heading", h("h2", "All nodes together"), spanChoices(query)),
    charts(query),
  ];
}

export function roles(node) {
  const held = [
    node.presence !== "member" && node.presence,
    node.leader ? "leader" : node.voter && "voter",
    node.leaving && "leaving",
    node.dials_only && "dials-only",
  ];
  return [held.filter(Boolean).map((role) => badge(role)), node.faults.length > 0 && badge("pending", "sensor fault")];
}

function meter(share, text, canHurt) {
  return h(
    "div.meter",
    h(
      "div.bar",
      h("i", {
        class: canHurt && share > 0.9 ? "is-failed" : "is-running",
        style: { width: `${100 * Math.min(1, share || 0)}%` },
      }),
    ),
    h("span", text),
  );
}

function nodeTable(nodes) {
  const live = (show) => (node) => (node.presence === "member" ? show(node.sensors, node) : "–");
  const both = (a, b) => (a == null ? "–" : rate(a + b));
  return table(
    [
      ["Node", (node) => nodeLink(node.id)],
      ["Host", (node) => h("span.name", node.host)],
      ["Cluster", (node) => node.cluster, "minor"],
      ["Role", (node) => [roles(node), node.presence !== "member" && h("span.muted", moment(node.measured))]],
      [
        "Slots",
        live((now, node) =>
          meter(
            now["slots.used"] / node.slots,
            `${number(now["slots.used"] && Math.round(now["slots.used"]))} / ${node.slots}`,
          ),
        ),
      ],
      ["CPU", live((now) => meter(now["cpu.busy"], percent(now["cpu.busy"])))],
      ["Memory", live((now) => meter(now["memory.full"], bytes(now["memory.used"]), true))],
      ["Disk", live((now) => both(now["disk.read"], now["disk.written"])), "number steady minor"],
      ["Network", live((now) => both(now["net.received"], now["net.sent"])), "number steady minor"],
    ],
    nodes,
    (node) => node.id,
  );
}
