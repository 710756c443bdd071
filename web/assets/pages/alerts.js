// The alerts that the network has raised, the latest first.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { moment } from "../format.js";
import { badge, card, heading, offsetOf, pager, table } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";
import { empty, loaded } from "../parts/states.js";

const LIMIT = 50;

export function alerts(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  return [
    heading("Alerts"),
    card("", null, loaded(feed("alerts", page, { every: 3000, slot: "alerts" }), ({ alerts, total }) => [
      total ? alertTable(alerts) : empty("No alerts", "Thresholds, and what to do when a node is lost, are set with ", h("code", "ride config"), "."),
      pager({ ...page, shown: alerts.length, total }),
    ])),
  ];
}

export function alertTable(alerts) {
  return table([
    ["Time", (alert) => moment(1000 * alert.time), "number"],
    ["Event", (alert) => badge(alert.event)],
    ["Node", (alert) => nodeLink(alert.node)],
    ["What happened", (alert) => alert.message, "wide"],
  ], alerts, (alert) => alert.id);
}
