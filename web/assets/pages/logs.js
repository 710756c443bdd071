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

export function logPage(job, query, { limit, bytes }) {
  const page = { offset: offsetOf(query), limit };
  return loaded(
    jobFeed(job, "logs", { ...page, bytes, name: query.name }, { every: 1000 }),
    ({ logs, more, missing }) => [
      notes(missing),
      logs.length
        ? transcripts(job.job, logs)
        : empty(hasEnded(job) ? "Nothing was printed" : "Nothing has been printed so far"),
      pager({ ...page, shown: logs.length, more }),
    ],
  );
}
