// Links to the things that the API names.

import { h } from "../dom.js";
import { link } from "../route.js";

const SEGMENT = String.raw`(?:\d+|'[^']*'|"[^"]*")`;
const NAME = new RegExp(String.raw`^[\p{L}_][\p{L}\p{N}_]*(?:\.${SEGMENT})*(?= |$)`, "u");
const SCATTER = new RegExp(String.raw`^[\p{L}_][\p{L}\p{N}_]*(?:\.${SEGMENT})*\.\*(?= |$)`, "u");

/** A closure is called by its results, or by what it does if it has none. This is the first result, if there is one. */
export function firstResult(results) {
  return /^(save|unlink) /.test(results) ? undefined : (results.match(NAME) ?? results.match(SCATTER))?.[0];
}

/** For a name or a closure's results. A range and the like stay text. */
export function nameLink(job, results) {
  const name = firstResult(results);
  return name ? h("a.name", { href: link(`jobs/${job}/why`, { name }) }, results) : h("span.name", results);
}

/** For an id, or for `id (host)`. */
export function nodeLink(node, label = node) {
  const id = node?.match(/^[0-9a-f]{12}/)?.[0];
  return id ? h("a.node", { href: link(`nodes/${id}`) }, label) : node;
}
