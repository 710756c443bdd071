// The jobs that have ended, the latest first.

import { feed } from "../feeds.js";
import { jobTable } from "../parts/jobs.js";
import { card, choices, filter, heading, offsetOf, pager } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";
import { isSignedIn } from "../session.js";

const LIMIT = 50;
const STATES = ["done", "failed", "stuck", "cancelled"];

export function archive(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const wanted = { ...page, state: query.state ?? STATES.join(), match: query.match };
  return [
    heading(
      "Archive",
      filter("match", query.match, "Application, owner, queue or id"),
      choices("state", query.state, [["", "all"], ...STATES.map((state) => [state, state])]),
    ),
    card(
      "",
      null,
      loaded(feed("jobs", wanted, { every: 3000, slot: "archive" }), ({ jobs, total }) => [
        total
          ? jobTable(jobs, isSignedIn() ? "/results" : "")
          : empty(query.match || query.state ? "No job matches" : "No job has ended yet"),
        pager({ ...page, shown: jobs.length, total }),
      ]),
    ),
  ];
}
