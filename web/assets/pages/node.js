// One node: what it has, and its history, which outlasts it.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { bytes, count, duration, moment } from "../format.js";
import { charts, spanChoices } from "../parts/charts.js";
import { card, facts, tiles } from "../parts/layout.js";
import { loaded, notes } from "../parts/states.js";
import { roles } from "./nodes.js";

export function node(id, query) {
  return loaded(feed(`nodes/${id}`, {}, { every: 3000 }), (node) => {
    const [isGone, now] = [node.presence !== "member", node.sensors];
    return [
      h("div.heading", h("h1", `Node ${node.id}`), h("span.file", node.host), roles(node), spanChoices(query)),
      notes([isGone && `it is no longer a member, and its history ends at ${moment(node.measured)}`, ...node.faults]),
      !isGone &&
        tiles(
          ["Slots", node.slots, `on ${count(node.cores, "core")}`],
          ["Memory", bytes(node.memory), `in ${count(node.domains.length, "domain")}`],
          ["Free disk", bytes(now["disk.free"]), now["disk.size"] && `of ${bytes(now["disk.size"])}`],
          [
            "The node's process",
            bytes(now["ride.memory"]),
            now["ride.cpu"] != null && `${(100 * now["ride.cpu"]).toFixed(1)}% of a core`,
          ],
        ),
      charts(query, { node: id, to: isGone ? Math.ceil(Date.parse(node.measured) / 1000) : null }),
      !isGone &&
        card(
          "About",
          null,
          facts(
            ["Cluster", node.cluster],
            ["Addresses", node.addresses.join("\n")],
            ["Tags", node.tags.map((tag) => h("span.chip", tag))],
            ["Executors", node.executors.map((executor) => h("span.chip", executor))],
            ["Devices", node.devices.map((device) => `${device.name}, ${bytes(device.memory)}`).join("\n")],
            ["Lacks", node.lacks.map(({ what, why }) => `${what}: ${why}`).join("\n")],
            ["Lifetime", node.lifetime && duration(node.lifetime)],
            ["Leaves if idle for", node.idle_exit && duration(node.idle_exit)],
          ),
        ),
    ];
  });
}
