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
    card(
      "",
      null,
      loaded(feed("alerts", page, { every: 3000, slot: "alerts" }), ({ alerts, total }) => [
        total
          ? alertTable(alerts)
          : empty(
              "No alerts",
              "Thresholds, and what to do when a node is lost, are set with ",
              h("code", "ride config set FILE"),
              ".",
            ),
        pager({ ...page, shown: alerts.length, total }),
      ]),
    ),
  ];
}

export function alertTable(alerts) {
  return table(
    [
      ["Time", (alert) => moment(alert.time)],
      ["Alert", (alert) => badge(alert.kind, alert.alert)],
      ["Node", (alert) => nodeLink(alert.node), "minor"],
      ["What happened", (alert) => [alert.text, alert.fault && h("p.muted", alert.fault)], "wide"],
      ["Delivery", (alert) => badge(alert.delivery), "minor"],
    ],
    alerts,
    (alert) => alert.id,
  );
}
