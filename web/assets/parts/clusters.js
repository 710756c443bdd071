// The clusters as cubes, with the state of every link and each node's colour.

import { h } from "../dom.js";
import { clip, count, number, sum } from "../format.js";
import { link } from "../route.js";
import { cube } from "./cube.js";
import { card } from "./layout.js";

/** The worst comes last. */
const LINK_STATES = ["sound", "unknown", "relayed", "silent", "broken"];
const SHOWN_MAX = 6;

/** The cube of all clusters, and that of the one with this `name` or else of the first few. */
export function cubes({ clusters, troubles, jobs }, name) {
  const stateOf = linkStates(troubles);
  const chosen = clusters.find((cluster) => cluster.name === name);
  const shown = chosen ? [chosen] : clusters.slice(0, SHOWN_MAX);
  const hint = chosen
    ? h("a.end", { href: link("network") }, "show all")
    : shown.length < clusters.length && h("span.end", "choose one to see its nodes");
  const upper = clusters.length > 1 && card("The cube of clusters", hint, upperCube(clusters, stateOf, chosen));
  return [
    h(
      "div.cubes",
      upper,
      shown.map((cluster) => lowerCube(cluster, stateOf, jobs.length)),
    ),
    legend(),
  ];
}

function lowerCube({ name, members }, stateOf, jobs) {
  const size = `${count(members.length, "node")}, ${count(sum(members.map((member) => member.slots)), "slot")}`;
  const corners = members.map((member) => corner(member, jobs));
  return h(
    "section.card",
    { key: name, class: members.length > 8 && "large" },
    h("header", h("h2", name), h("span.end", size)),
    cube(corners, (a, b) => stateOf(members[a], members[b])),
  );
}

export const pair = (a, b) => [a, b].sort().join(" ");
const worst = (states) => LINK_STATES.findLast((state) => states.includes(state)) ?? "sound";

/** A link is as bad as either of its ends says. */
function linkStates(troubles) {
  const known = Map.groupBy(troubles, ({ from, to }) => pair(from, to));
  return (a, b) => {
    const told = known.size > 0 && known.get(pair(a.id, b.id));
    return told ? worst(told.map((trouble) => trouble.state)) : a.claims || b.claims ? "sound" : "unknown";
  };
}

function colour(claims, jobs) {
  if (!claims) return "unknown";
  if (claims.red > 0) return "red";
  return claims.pending > 0 || claims.admitted < jobs ? "pending" : jobs > 0 ? "green" : "idle";
}

function corner({ id, host, slots, voter, leader, leaving, claims }, jobs) {
  const role = leader ? "leader" : voter ? "voter" : leaving && "leaving";
  const green = claims
    ? `${count(claims.admitted, "job")} admitted; closures: ${number(claims.green)} green, ${number(claims.pending)} pending, ${number(claims.red)} red`
    : "it has not answered";
  const title = [`${id} (${host})`, count(slots, "slot"), role, green].filter(Boolean).join("\n");
  return {
    kind: `${colour(claims, jobs)} ${role || ""}`,
    href: link(`nodes/${id}`),
    title,
    label: id.slice(0, 6),
    mark: leader ? "L" : voter ? "V" : "",
  };
}

/** Two clusters that are neighbours have a link for each corner that both have. */
function upperCube(clusters, stateOf, chosen) {
  const corners = clusters.map((cluster) => ({
    kind: `cluster${cluster === chosen ? " chosen" : ""}`,
    href: link("network", { cluster: cluster.name }),
    title: `${cluster.name}\n${count(cluster.members.length, "node")}`,
    label: clip(cluster.name, 16),
    mark: cluster.members.length,
  }));
  const between = (near, far) => worst(near.slice(0, far.length).map((member, n) => stateOf(member, far[n])));
  return cube(corners, (a, b) => between(clusters[a].members, clusters[b].members), { size: 1.3 });
}

function legend() {
  const corners = [
    ["idle", "no job"],
    ["green", "all green"],
    ["pending", "claims pending"],
    ["red", "refused a claim"],
    ["idle voter", "voter"],
  ];
  return h(
    "div.legend",
    corners.map(([kind, says]) =>
      h("span", h("svg.cube", { viewBox: "-9 -9 18 18" }, h("g.corner", { class: kind }, h("circle", { r: 6 }))), says),
    ),
    LINK_STATES.map((state) =>
      h("span", h("svg.cube", { viewBox: "0 -9 18 18" }, h("path.link", { class: state, d: "M0 0H18" })), state),
    ),
  );
}
