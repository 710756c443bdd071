// `ride report`, drawn by the code that draws its file.

import { h } from "../dom.js";
import { drawnFrom, feed, redraw } from "../feeds.js";
import { moment } from "../format.js";
import { hasEnded } from "../parts/progress.js";
import { loaded, notes } from "../parts/states.js";
import { link } from "../route.js";
import { drawReport } from "../shared/report.js";
import { fetchWithToken } from "../token.js";

/** By then the browser has begun to save a download. */
const SAVE_MS = 60e3;

let refreshes = 0;

/** It does not follow a running job by itself, since that would undo a zoom into the timeline. */
export function report(job) {
  const answer = feed(`jobs/${job.job}/report`, {}, { stamp: `${hasEnded(job)} ${refreshes}` });
  const download = (path, name, label) => {
    const onclick = async () => {
      answer.downloadError = await save(`api/jobs/${job.job}/${path}`, `job-${job.job}-${name}`);
      redraw();
    };
    return h("button.button", { onclick }, label);
  };
  const refresh = () => ((refreshes += 1), redraw());
  return loaded(answer, () => [
    h(
      "div.toolbar",
      !hasEnded(job) && [
        h("span.muted", `As of ${moment(answer.at)}`),
        h("button.button", { onclick: refresh }, "Refresh"),
      ],
      h("span.end"),
      download("report.html", "report.html", "Download the page"),
      download("trace", "trace.json", "Download a trace for Perfetto"),
    ),
    notes([answer.downloadError]),
    drawnFrom(answer, answer.at, (data) =>
      drawReport(data, { link: (name) => link(`jobs/${job.job}/why`, { name }), heading: false }),
    ),
  ]);
}

/** A plain link would need the token in its address, which browsers note beside the file. Gives an error, if any. */
async function save(url, name) {
  try {
    const response = await fetchWithToken(url);
    if (!response.ok) return `the download failed: ${(await response.json()).error}`;
    const href = URL.createObjectURL(await response.blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), SAVE_MS);
  } catch {
    return "the download failed: the node does not answer";
  }
}
