// All jobs, the latest first.

import { feed } from "../feeds.js";
import { jobTable, noJobs } from "../parts/jobs.js";
import { card, choices, heading, offsetOf, pager } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";

const LIMIT = 50;
const STATES = ["running", "waiting", "suspended", "done", "failed", "stuck", "cancelled"];

export function jobs(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const answer = feed("jobs", { ...page, state: query.state }, { every: 1000, slot: "jobs" });
  return [
    heading("Jobs", choices("state", query.state, [["", "all"], ...STATES.map((state) => [state, state])])),
    card(
      "",
      null,
      loaded(answer, ({ jobs, total }) => [
        total ? jobTable(jobs) : query.state ? empty(`No job is ${query.state}`) : noJobs(),
        pager({ ...page, shown: jobs.length, total }),
      ]),
    ),
  ];
}
