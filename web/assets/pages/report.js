// `ride report`, drawn by the code that draws its file.

import { h } from "../dom.js";
import { drawnFrom, feed, redraw } from "../feeds.js";
import { moment } from "../format.js";
import { hasEnded } from "../parts/progress.js";
import { loaded } from "../parts/states.js";
import { link } from "../route.js";
import { drawReport } from "../shared/report.js";

let refreshes = 0;

/** It does not follow a running job by itself, since that would undo a zoom into the timeline. */
export function report(job) {
  const answer = feed(`jobs/${job.job}/report`, {}, { stamp: `${hasEnded(job)} ${refreshes}` });
  const download = (path, label) => h("a.button", { href: `api/jobs/${job.job}/${path}`, download: true }, label);
  const refresh = () => ((refreshes += 1), redraw());
  return loaded(answer, () => [
    h(
      "div.toolbar",
      !hasEnded(job) && [
        h("span.muted", `As of ${moment(answer.at)}`),
        h("button.button", { onclick: refresh }, "Refresh"),
      ],
      h("span.end"),
      download("report.html", "Download the page"),
      download("trace", "Download a trace for Perfetto"),
    ),
    drawnFrom(answer, answer.at, (data) =>
      drawReport(data, { link: (name) => link(`jobs/${job.job}/why`, { name }), heading: false }),
    ),
  ]);
}
