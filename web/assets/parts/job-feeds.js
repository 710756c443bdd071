// Asking about a job: again and again while it runs, and once more when it has ended.

import { feed } from "../feeds.js";
import { hasEnded } from "./progress.js";

export function jobFeed(job, path, query, options) {
  return feed(`jobs/${job.job}/${path}`, query, following(job, options));
}

export function jobSearch(job, query, options) {
  return feed("find", { ...query, job: job.job }, following(job, { every: 3000, ...options }));
}

function following(job, options) {
  return hasEnded(job) ? { ...options, every: 0, stamp: "ended" } : options;
}

export function drawingOf(job) {
  return feed(`jobs/${job.job}/graph`);
}
