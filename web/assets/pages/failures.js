// What went wrong in a job: the counts by cause, some failures in full, and what is stuck.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { badge, card, facts, table } from "../parts/layout.js";
import { nameLink, nodeLink } from "../parts/links.js";
import { output } from "../parts/logs.js";
import { hasEnded } from "../parts/progress.js";
import { empty } from "../parts/states.js";

export function failures(job) {
  const tolls = job.rules.flatMap((rule) => rule.causes.map((toll) => ({ rule, ...toll })));
  if (!tolls.length && !job.failures.length && !job.stuck.length)
    return card("", null, empty(hasEnded(job) ? "No closure failed" : "No closure has failed so far"));
  const names = (all) => all.map((name) => nameLink(job.job, name));
  return [
    tolls.length > 0 &&
      card(
        "By rule and cause",
        null,
        table(
          [
            ["Closures", (toll) => number(toll.count), "number"],
            ["Rule", (toll) => h("span.name", toll.rule.title)],
            [
              "Cause",
              (toll) => [
                toll.cause?.split("\n")[0] ?? "other causes",
                " ",
                toll.tolerated && badge("skipped", "tolerated"),
              ],
              "wide",
            ],
            ["Such as", (toll) => nameLink(job.job, toll.example)],
          ],
          tolls,
        ),
      ),
    job.failures.map((failure) =>
      h(
        "section.card.failure",
        h(
          "header",
          h("h2", nameLink(job.job, failure.results)),
          failure.tolerated ? badge("skipped", "tolerated") : badge("failed"),
          failure.tries > 1 && h("span.end", `after ${failure.tries} tries`),
        ),
        facts(
          ["Cause", failure.fault.cause],
          ["Closure", failure.closure],
          ["Node", nodeLink(failure.node)],
          ["Folder", failure.fault.folder],
          ["Rerun", failure.script],
        ),
        failure.fault.output && output(failure.fault.output),
      ),
    ),
    job.stuck.length > 0 &&
      card(
        "Stuck",
        job.closures.stuck > job.stuck.length && h("span.end", `the first of ${count(job.closures.stuck, "closure")}`),
        table(
          [
            ["Results", (stuck) => nameLink(job.job, stuck.results)],
            ["Closure", (stuck) => stuck.closure],
            ["Has", (stuck) => names(stuck.has), "names"],
            ["Waits for", (stuck) => names(stuck.waits_for), "names"],
          ],
          job.stuck,
        ),
      ),
  ];
}
