// What stands in for content that is not there.

import { h } from "../dom.js";
import { sentence } from "../format.js";

export function empty(title, ...advice) {
  return h("div.empty", h("strong", title), advice.length > 0 && h("p", advice));
}

/** What `show` makes of a feed's answer, or else why there is none. */
export function loaded({ data, error }, show) {
  if (data) return show(data);
  return error ? h("div.empty.trouble", h("strong", sentence(error))) : h("div.loading", { "aria-label": "Loading" });
}

export function notes(texts) {
  return texts.filter(Boolean).map((text) => h("p.note", sentence(text)));
}
