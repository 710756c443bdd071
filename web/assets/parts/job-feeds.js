// Asking about a job: again and again while it runs, and once more when it has ended.

import { feed } from "../feeds.js";
import { hasEnded } from "./progress.js";

export function jobFeed(job, path, query, every, slot) {
  return feed(`jobs/${job.job}/${path}`, query, { every: hasEnded(job) ? 0 : every, stamp: hasEnded(job), slot });
}

export function drawingOf(job) {
  return feed(`jobs/${job.job}/graph`);
}
