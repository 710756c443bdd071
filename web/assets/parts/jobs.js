// Jobs in short: a card for one that is under way, and a table for many.

import { h } from "../dom.js";
import { duration, moment, number } from "../format.js";
import { link } from "../route.js";
import { isSignedIn } from "../session.js";
import { badge, table } from "./layout.js";
import { bar, fraction, overall, tally } from "./progress.js";
import { empty, notes } from "./states.js";

const RULES_SHOWN_MAX = 8;

export function jobCard(job) {
  const idleness = (rule) => (rule.closures.running ? 0 : rule.closures.failed ? 1 : rule.complete ? 3 : 2);
  const chosen = new Set(job.rules.toSorted((a, b) => idleness(a) - idleness(b)).slice(0, RULES_SHOWN_MAX));
  return h(
    "section.card.job",
    { key: job.job },
    h(
      "header",
      h("h2", h("a", { href: link(`jobs/${job.job}`) }, `Job ${job.job}`)),
      h("span.file", titleOf(job)),
      badge(job.state),
      h("span.end", duration(job.seconds)),
    ),
    notes([job.remark, ...job.warnings]),
    h(
      "div.rules",
      job.rules
        .filter((rule) => chosen.has(rule))
        .map((rule) => [h("span.name", rule.title), bar(rule), h("span.number", fraction(rule))]),
    ),
    h(
      "footer",
      tally(job.closures),
      job.rules.length > chosen.size && h("span.end", `and ${job.rules.length - chosen.size} more rules`),
    ),
  );
}

export function jobTable(jobs, tab = "") {
  return table(
    [
      ["Job", (job) => h("a", { href: link(`jobs/${job.job}${tab}`) }, job.job), "id"],
      ["Program", (job) => h("span.name", titleOf(job))],
      jobs.some((job) => job.owner) && ["Owner", (job) => job.owner ?? "–", "minor"],
      jobs.some((job) => job.queue) && ["Queue", (job) => job.queue ?? "–", "minor"],
      ["State", (job) => [badge(job.state), job.open && badge("open")]],
      ["Progress", (job) => bar(overall(job)), "wide"],
      ["Ran", (job) => number(job.closures.ran), "number"],
      ["Failed", (job) => (job.closures.failed ? h("b.bad", number(job.closures.failed)) : "–"), "number minor"],
      ["Time", (job) => duration(job.seconds), "number"],
      ["Submitted", (job) => moment(job.submitted), "number minor"],
    ],
    jobs,
    (job) => job.job,
  );
}

export function titleOf({ application, file }) {
  return application ? `${application.name}@${application.version}` : file;
}

export function noJobs() {
  if (isSignedIn())
    return empty(
      "No jobs yet",
      "Start ",
      h("a", { href: link("applications") }, "an application"),
      ", or use ",
      h("code", "ride submit"),
      ".",
    );
  return empty("No jobs yet", "Start one with ", h("code", "ride submit main.ride"), ", and it appears here.");
}
