// What closures printed.

import { h } from "../dom.js";
import { bytes } from "../format.js";
import { badge } from "./layout.js";
import { nameLink, nodeLink } from "./links.js";

export function output(text) {
  return h("pre.output", { tabindex: 0, follows: true }, text);
}

export function transcripts(job, logs) {
  return logs.map((log) =>
    h(
      "article.log",
      { key: `${log.closure} ${log.round} ${log.try} ${log.node}` },
      h(
        "header",
        nameLink(job, log.closure),
        log.round != null && h("span", `round ${log.round}`),
        log.try > 1 && h("span", `try ${log.try}`),
        log.running && badge("running"),
        log.omitted > 0 && h("span", `without its first ${bytes(log.omitted)}`),
        h("span.end", nodeLink(log.node)),
      ),
      output(log.text),
    ),
  );
}
