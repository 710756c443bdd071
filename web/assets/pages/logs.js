// The output of all a job's closures, a page at a time.

import { jobFeed } from "../parts/job-feeds.js";
import { card, filter, offsetOf, pager } from "../parts/layout.js";
import { transcripts } from "../parts/logs.js";
import { hasEnded } from "../parts/progress.js";
import { empty, loaded, notes } from "../parts/states.js";

export function logs(job, query) {
  return card(
    "Output",
    filter("name", query.name, "Part.2 or Part.*"),
    logPage(job, query, { limit: 25, bytes: 8 << 10 }),
  );
}

/** If it `isSettled`, no further log will begin. */
export function logPage(job, query, { limit, bytes, isSettled = false }) {
  const page = { offset: offsetOf(query), limit };
  const until = ({ logs, more, missing }) => (more || isSettled) && !missing.length && !logs.some((log) => log.running);
  return loaded(
    jobFeed(job, "logs", { ...page, bytes, name: query.name }, { every: 1000, until, stamp: isSettled }),
    ({ logs, more, missing }) => [
      notes(missing),
      logs.length
        ? transcripts(job.job, logs)
        : empty(hasEnded(job) ? "Nothing was printed" : "Nothing has been printed so far"),
      pager({ ...page, shown: logs.length, more }),
    ],
  );
}
