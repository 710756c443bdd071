// The clusters and their cubes, with the state of every link, and the claims of the jobs that run.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { clip, count, duration, number, sum } from "../format.js";
import { cube } from "../parts/cube.js";
import { badge, card, heading, table, tiles } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";
import { empty, loaded, notes } from "../parts/states.js";
import { link } from "../route.js";

/** The worst comes last. */
const LINK_STATES = ["sound", "unknown", "relayed", "silent", "broken"];
const CLUSTERS_SHOWN_MAX = 6;
const TROUBLES_SHOWN_MAX = 100;

export function network(query) {
  return [heading("Network"), loaded(feed("network", {}, { every: 2000 }), (fabric) => {
    const { clusters, troubles } = fabric;
    const members = clusters.flatMap((cluster) => cluster.members);
    const stateOf = linkStates(troubles);
    const chosen = clusters.filter((cluster) => cluster.name === query.cluster);
    const shown = chosen.length ? chosen : clusters.slice(0, CLUSTERS_SHOWN_MAX);
    const [voters, missing] = [members.filter((member) => member.voter), fabric.missing_voters];
    return [
      notes([!fabric.whole && "not every node has answered, so this shows only what the serving node knows", ...missing.map((voter) => `node ${voter} is missing, and still has its vote`)]),
      tiles(
        ["Members", number(members.length), `in ${count(clusters.length, "cluster")}`],
        ["Voters", `${voters.length} of ${voters.length + missing.length}`, ["led by ", nodeLink(members.find((member) => member.leader)?.id) ?? "none"], missing.length > 0 && "bad"],
        ["Links in trouble", number(new Set(troubles.map(({ from, to }) => pair(from, to))).size), troubles.length ? "listed below" : fabric.whole ? "every link is sound" : "as far as is known", troubles.length > 0 && "bad"],
        ["Jobs admitted", number(fabric.jobs.length), `claims: ${["green", "pending", "red"].map((colour) => `${number(sum(fabric.jobs.map((job) => job[colour])))} ${colour}`).join(", ")}`]),
      h("div.cubes",
        clusters.length > 1 && card("The cube of clusters", (chosen.length > 0 ? h("a.end", { href: link("network") }, "show all") : shown.length < clusters.length && h("span.end", "choose one to see its nodes")), upperCube(clusters, stateOf, chosen[0])),
        shown.map(({ name, members }) => h("section.card", { key: name, class: members.length > 8 && "large" },
          h("header", h("h2", name), h("span.end", `${count(members.length, "node")}, ${count(sum(members.map((member) => member.slots)), "slot")}`)),
          cube(members.map((member) => corner(member, fabric.jobs.length)), (a, b) => stateOf(members[a], members[b]))))),
      legend(),
      troubles.length > 0 && card("Links in trouble", troubles.length > TROUBLES_SHOWN_MAX && h("span.end", `the first of ${number(troubles.length)}`), troubleTable(troubles.slice(0, TROUBLES_SHOWN_MAX))),
      card("Green state", h("span.end", "admission makes most rules green at once; the closures of the others claim their names one by one"), claimTable(fabric, members.length)),
    ];
  })];
}

const pair = (a, b) => [a, b].sort().join(" ");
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
  const green = claims ? `${count(claims.admitted, "job")} admitted; closures: ${number(claims.green)} green, ${number(claims.pending)} pending, ${number(claims.red)} red` : "it has not answered";
  const title = [`${id} (${host})`, count(slots, "slot"), role, green].filter(Boolean).join("\n");
  return { kind: `${colour(claims, jobs)} ${role || ""}`, href: link(`nodes/${id}`), title, label: id.slice(0, 6), mark: leader ? "L" : voter ? "V" : "" };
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
  const corners = [["idle", "no job"], ["green", "all green"], ["pending", "claims pending"], ["red", "refused a claim"], ["idle voter", "voter"]];
  return h("div.legend",
    corners.map(([kind, says]) => h("span", h("svg.cube", { viewBox: "-9 -9 18 18" }, h("g.corner", { class: kind }, h("circle", { r: 6 }))), says)),
    LINK_STATES.map((state) => h("span", h("svg.cube", { viewBox: "0 -9 18 18" }, h("path.link", { class: state, d: "M0 0H18" })), state)));
}

function troubleTable(troubles) {
  return table([
    ["From", (trouble) => nodeLink(trouble.from)],
    ["To", (trouble) => nodeLink(trouble.to)],
    ["State", (trouble) => badge(trouble.state)],
    ["Through", (trouble) => nodeLink(trouble.via) ?? "–", "wide"],
    ["Silent for", (trouble) => duration(trouble.silent_seconds), "number"],
  ], troubles);
}

function claimTable({ jobs, whole }, members) {
  if (!jobs.length) return empty("No job is running", "A job's claims last only as long as it does.");
  return table([
    ["Job", (job) => h("a", { href: link(`jobs/${job.job}`) }, job.job), "id"],
    ["Admission", (job) => [whole && (job.admitted < members ? badge("pending") : badge("green", "admitted")), h("span.muted", `at ${number(job.admitted)} of ${count(members, "node")}`)], "wide"],
    ["Closures green", (job) => number(job.green), "number"],
    ["Pending", (job) => number(job.pending), "number"],
    ["Red", (job) => number(job.red), "number"],
  ], jobs, (job) => job.job);
}
