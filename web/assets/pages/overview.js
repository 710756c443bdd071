// The network at a glance: its load, the jobs that run, and the latest that ended.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { count, number, sum } from "../format.js";
import { charts } from "../parts/charts.js";
import { jobCard, jobTable, noJobs } from "../parts/jobs.js";
import { card, heading, tiles } from "../parts/layout.js";
import { loaded } from "../parts/states.js";
import { link } from "../route.js";
import { seesAll } from "../session.js";
import { here } from "../shell.js";
import { alertTable } from "./alerts.js";

const LIVE_MAX = 12;
const ENDED_MAX = 8;
const ALERTS_MAX = 3;
const ALERT_AGE_MAX_MS = 3600e3;

export function overview() {
  const [network, live] = [
    here().data,
    feed("jobs", { state: "running,waiting,suspended", limit: LIVE_MAX }, { every: 500 }),
  ];
  const stamp = live.data?.jobs.map((job) => job.job).join();
  const ended = feed("jobs", { state: "done,failed,stuck,cancelled", limit: ENDED_MAX }, { every: 2000, stamp });
  const raised = seesAll() && feed("alerts", { limit: ALERTS_MAX }, { every: 5000 }).data?.alerts;
  const alerts = (raised || []).filter((alert) => Date.now() - Date.parse(alert.time) < ALERT_AGE_MAX_MS);
  const closures = (state) => live.data && sum(live.data.jobs.map((job) => job.closures[state]));
  return [
    heading("Overview"),
    tiles(
      ["Nodes", number(network?.members), network && `with ${count(network.slots, "slot")}`],
      ["Jobs under way", number(live.data?.total), ended.data && `${number(ended.data.total)} ended`],
      [
        "Closures running",
        number(closures("running")),
        live.data && `${number(closures("ready"))} ready, ${number(closures("waiting"))} waiting`,
      ],
      [
        "Closures done",
        number(closures("ran")),
        live.data &&
          (closures("failed") ? h("span.bad", `${number(closures("failed"))} failed`) : "in the jobs under way"),
      ],
    ),
    loaded(live, ({ jobs, total }) => [
      jobs.length > 0 && h("div.jobs", jobs.map(jobCard)),
      total > jobs.length &&
        h("a", { href: link("jobs", { state: "running" }) }, `and ${number(total - jobs.length)} more`),
      total === 0 && ended.data?.total === 0 && card("", null, noJobs()),
    ]),
    charts({}, { count: 3 }),
    alerts.length > 0 && card("Recent alerts", h("a.end", { href: link("alerts") }, "all alerts"), alertTable(alerts)),
    ended.data?.total > 0 &&
      card("Latest jobs", h("a.end", { href: link("jobs") }, "all jobs"), jobTable(ended.data.jobs)),
  ];
}
