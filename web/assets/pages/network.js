// The clusters and their links, and the claims of the jobs that run.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { count, duration, number, sum } from "../format.js";
import { cubes, pair } from "../parts/clusters.js";
import { badge, card, heading, table, tiles } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";
import { empty, loaded, notes } from "../parts/states.js";
import { link } from "../route.js";

const TROUBLES_SHOWN_MAX = 100;
const GREEN = "admission makes most rules green at once; the closures of the others claim their names one by one";

export function network(query) {
  // A silent node makes the answer slow, and is dropped within seconds, so a longer pause would miss it.
  const answer = feed("network", {}, { every: 2000, isSteady: true });
  return [heading("Network"), loaded(answer, (fabric) => content(fabric, query))];
}

function content(fabric, query) {
  const { troubles } = fabric;
  const members = fabric.clusters.flatMap((cluster) => cluster.members);
  const cut = troubles.length > TROUBLES_SHOWN_MAX && h("span.end", `the first of ${number(troubles.length)}`);
  return [
    notes([
      !fabric.whole && "not every node has answered, so this shows only what the serving node knows",
      ...fabric.missing_voters.map((voter) => `node ${voter} is missing, and still has its vote`),
    ]),
    summary(fabric, members),
    cubes(fabric, query.cluster),
    troubles.length > 0 && card("Links in trouble", cut, troubleTable(troubles.slice(0, TROUBLES_SHOWN_MAX))),
    card("Green state", h("span.end", GREEN), claimTable(fabric, members.length)),
  ];
}

function summary({ clusters, troubles, jobs, whole, missing_voters: missing }, members) {
  const voters = members.filter((member) => member.voter).length;
  const leader = nodeLink(members.find((member) => member.leader)?.id) ?? "none";
  const links = new Set(troubles.map(({ from, to }) => pair(from, to))).size;
  const verdict = links ? "listed below" : whole ? "every link is sound" : "as far as is known";
  const claims = (colour) => `${number(sum(jobs.map((job) => job[colour])))} ${colour}`;
  return tiles(
    ["Members", number(members.length), `in ${count(clusters.length, "cluster")}`],
    ["Voters", `${voters} of ${voters + missing.length}`, ["led by ", leader], missing.length > 0 && "bad"],
    ["Links in trouble", number(links), verdict, links > 0 && "bad"],
    ["Jobs admitted", number(jobs.length), `claims: ${["green", "pending", "red"].map(claims).join(", ")}`],
  );
}

function troubleTable(troubles) {
  return table(
    [
      ["From", (trouble) => nodeLink(trouble.from)],
      ["To", (trouble) => nodeLink(trouble.to)],
      ["State", (trouble) => badge(trouble.state)],
      ["Through", (trouble) => nodeLink(trouble.via) ?? "–", "wide"],
      ["Silent for", (trouble) => duration(trouble.silent_seconds), "number"],
    ],
    troubles,
  );
}

function claimTable({ jobs, whole }, members) {
  if (!jobs.length) return empty("No job is running", "A job's claims last only as long as it does.");
  return table(
    [
      ["Job", (job) => h("a", { href: link(`jobs/${job.job}`) }, job.job), "id"],
      [
        "Admission",
        (job) => [
          whole && (job.admitted < members ? badge("pending") : badge("green", "admitted")),
          h("span.muted", `at ${number(job.admitted)} of ${count(members, "node")}`),
        ],
        "wide",
      ],
      ["Closures green", (job) => number(job.green), "number"],
      ["Pending", (job) => number(job.pending), "number"],
      ["Red", (job) => number(job.red), "number"],
    ],
    jobs,
    (job) => job.job,
  );
}
