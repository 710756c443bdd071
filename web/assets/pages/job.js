// One job: its head, and the tab that is chosen.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { count, duration, moment, number } from "../format.js";
import { controls } from "../parts/controls.js";
import { button } from "../parts/forms.js";
import { titleOf } from "../parts/jobs.js";
import { badge } from "../parts/layout.js";
import { bar, hasEnded, overall, tally } from "../parts/progress.js";
import { empty, loaded, notes } from "../parts/states.js";
import { go, link } from "../route.js";
import { isSignedIn, manages } from "../session.js";
import { closures } from "./closures.js";
import { failures } from "./failures.js";
import { logs } from "./logs.js";
import { report } from "./report.js";
import { results } from "./results.js";
import { rules } from "./rules.js";
import { why } from "./why.js";

const TABS = [
  ["", "Rules", rules],
  ["closures", "Closures", closures],
  ["failures", "Failures", failures],
  ["logs", "Logs", logs],
  ["report", "Report", report],
  ["results", "Results", results],
];

export function job(id, tab = "", query) {
  return loaded(feed(`jobs/${id}`, {}, { every: 500, until: hasEnded }), (job) => {
    const troubles = job.closures.failed + job.closures.tolerated + job.closures.stuck;
    const tabs = TABS.filter(([path]) => path !== "results" || isSignedIn());
    const forget = () => send("DELETE", `jobs/${job.job}`).then(() => go(link("archive")));
    const show = tab === "why" ? why : tabs.find(([path]) => path === tab)?.[2];
    const about = [
      `submitted ${moment(job.submitted)}${job.owner ? ` by ${job.owner}` : ""}`,
      job.queue && h("a", { href: link("queue", { queue: job.queue }) }, `in the queue ${job.queue}`),
      job.nodes.length > 0 && `on ${count(job.nodes.length, "node")}`,
      job.recoveries > 0 && `recovered ${count(job.recoveries, "time")} from the loss of a node`,
    ];
    return [
      h(
        "div.heading",
        h("h1", `Job ${job.job}`),
        h("span.file", titleOf(job)),
        h("span", { id: "state" }, badge(job.state)),
        job.open && badge("open"),
        h("b.end.clock", duration(job.seconds)),
        manages(job) &&
          (hasEnded(job) ? button("Remove", forget, { question: "Really remove, with its results" }) : controls(job)),
      ),
      h(
        "div.overall",
        bar(overall(job)),
        h(
          "footer",
          tally(job.closures),
          h(
            "span.end",
            about.filter(Boolean).map((part, at) => [at > 0 && " · ", part]),
          ),
        ),
      ),
      notes([job.remark, ...job.warnings]),
      h(
        "nav.tabs",
        { "aria-label": "Views of the job" },
        tabs.map(([path, name]) =>
          h(
            "a",
            { href: link(`jobs/${id}/${path}`), "aria-current": path === (tab === "why" ? "closures" : tab) && "page" },
            name,
            path === "failures" && troubles > 0 && h("span.counter", number(troubles)),
          ),
        ),
      ),
      h("div.stack", { key: tab }, show ? show(job, query) : empty("A job has no such page")),
    ];
  });
}
