// How far a rule or a job has come.

import { h } from "../dom.js";
import { number, sum } from "../format.js";

const ENDED = ["ran", "reused", "foreseen", "skipped", "failed", "stuck"];
const STATES = [...ENDED, "running", "ready"];

export const hasEnded = (job) => !["running", "waiting", "suspended"].includes(job.state);
export const ended = (closures) => sum(ENDED.map((state) => closures[state]));

/** Each state's share of the whole. While the total is unknown, the whole is what has been seen so far. */
export function shares({ closures, total, complete }) {
  const whole = Math.max(
    total ?? 0,
    sum(STATES.map((state) => closures[state])) + (total == null ? closures.waiting + !complete : 0),
  );
  return STATES.map((state) => [state, whole ? closures[state] / whole : 0]);
}

export function bar(rule) {
  const label = counts(rule.closures)
    .map(([state, count]) => `${number(count)} ${state}`)
    .join(", ");
  return h(
    "div.bar",
    { role: "img", "aria-label": label || "nothing yet", title: label },
    shares(rule).map(([state, share]) =>
      h("i", { key: state, class: `is-${state}`, style: { width: `${100 * share}%`, minWidth: share ? "3px" : "0" } }),
    ),
  );
}

export function fraction({ closures, total }) {
  return `${number(closures.ran + closures.reused)} / ${total == null ? "?" : number(total)}`;
}

/** The states that have any closures, but for those in `but`. */
export function tally(closures, but = []) {
  const shown = counts(closures).filter(([state]) => !but.includes(state));
  return h(
    "span.tally",
    shown.map(([state, count]) => h("span", { key: state, class: `is-${state}` }, `${number(count)} ${state}`)),
  );
}

/** One word for a rule, the most pressing first. */
export function stateOf({ closures, complete }) {
  const pressing = ["failed", "stuck", "running", "ready"].find((state) => closures[state] > 0);
  return pressing ?? (complete && closures.ran + closures.reused > 0 ? "done" : "waiting");
}

/** A job as if it were one rule. */
export function overall(job) {
  const known =
    job.rules?.length > 0 &&
    sum(
      job.rules.map((rule) => rule.total ?? ended(rule.closures) + rule.closures.running + rule.closures.waiting + 1),
    );
  return { closures: job.closures, total: known || null, complete: hasEnded(job) };
}

function counts(closures) {
  return [...STATES, "waiting"].map((state) => [state, closures[state]]).filter(([, count]) => count > 0);
}
