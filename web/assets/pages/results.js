// What a job has saved and kept, to download.

import { download } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { bytes } from "../format.js";
import { button } from "../parts/forms.js";
import { badge, card, offsetOf, pager, table } from "../parts/layout.js";
import { hasEnded } from "../parts/progress.js";
import { empty, loaded } from "../parts/states.js";

const LIMIT = 100;

export function results(job, query) {
  if (!hasEnded(job)) return card("", null, empty("The results appear here when the job has ended"));
  const [page, path] = [{ offset: offsetOf(query), limit: LIMIT }, `jobs/${job.job}`];
  const answer = feed(`${path}/results`, page);
  const get = ({ save, name }) =>
    button("Download", () => download(`${path}/result`, { save, name }), { of: `${save} ${name}` });
  const columns = [
    ["Result", (result) => h("span.file", result.save ?? result.name), "wide"],
    ["", (result) => [result.folder && badge("waiting", "folder"), result.name && badge("kept")]],
    ["Size", (result) => bytes(result.size), "number"],
    ["", get],
  ];
  return card(
    "Results",
    answer.data?.results.length > 0 &&
      button("Download all", () => download(`${path}/results.zip`), { style: "primary end" }),
    loaded(answer, ({ results, more }) => [
      results.length ? table(columns, results) : empty("The job has saved and kept nothing"),
      pager({ ...page, shown: results.length, more }),
    ]),
  );
}
