// `ride find`: the names and labels of blocks, and the closures that wait.

import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { bytes } from "../format.js";
import { badge, card, facts, heading, offsetOf, pager, table } from "../parts/layout.js";
import { nameLink, nodeLink } from "../parts/links.js";
import { empty, loaded, notes } from "../parts/states.js";
import { link } from "../route.js";

const LIMIT = 100;
const EXAMPLES = [
  ["frame hot", "both words, in the name or the labels"],
  ["fra*", "the beginning of a word"],
  ["hot OR cold", "also AND, NOT, a minus and parentheses"],
  ["Tile.3.*", "a pattern of names"],
  ["job:1 size:>1000000", "the fields are name, family, label, size, state, maker, node and job"],
  ["state:waiting", "the closures that lack inputs"],
  ["*", "everything"],
];

export function search(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const answer = query.q && feed("find", { ...page, q: query.q }, { slot: "find" });
  const help = card(
    "Queries",
    null,
    facts(...EXAMPLES.map(([q, means]) => [h("a.name", { href: link("search", { q }) }, q), means])),
  );
  return [
    heading("Search", query.q && h("span.file", query.q)),
    answer &&
      card(
        "",
        null,
        loaded(answer, ({ hits, more, remarks }) => [
          hits.length ? results(hits) : empty("Nothing matches"),
          notes(remarks),
          pager({ ...page, shown: hits.length, more }),
        ]),
      ),
    (!answer || answer.error || answer.data?.hits.length === 0) && help,
  ];
}

function results(hits) {
  return table(
    [
      ["Name", (hit) => nameLink(hit.job, hit.name)],
      ["Job", (hit) => h("a", { href: link(`jobs/${hit.job}`) }, hit.job), "number"],
      ["State", (hit) => badge(hit.state)],
      [
        "Labels",
        (hit) => [
          hit.labels.map((label) => h("span.chip", label)),
          hit.waits_for.length > 0 && h("span.muted", `waits for ${hit.waits_for.join(", ")}`),
        ],
        "wide",
      ],
      ["Size", (hit) => bytes(hit.size), "number"],
      ["Maker", (hit) => hit.maker, "minor"],
      ["Node", (hit) => nodeLink(hit.node, hit.node.split(" ")[0]), "minor"],
    ],
    hits,
  );
}
