// A job's closures, a page at a time. Those that have started come from the nodes' records, and those that wait from a search.

import { h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { drawingOf, jobFeed, jobSearch } from "../parts/job-feeds.js";
import { badge, card, choices, menu, offsetOf, pager, table } from "../parts/layout.js";
import { nameLink, nodeLink } from "../parts/links.js";
import { empty, loaded, notes } from "../parts/states.js";
import { go, link } from "../route.js";

const LIMIT = 50;
const STATES = [
  ["", "started"],
  ["running", "running"],
  ["done", "done"],
  ["failed", "failed"],
  ["waiting", "waiting"],
];
const ORDERS = [
  ["", "First to start"],
  ["latest", "Latest"],
  ["longest", "Longest"],
];

export function closures(job, query) {
  const rules = drawingOf(job).data?.rules ?? [];
  const rule = rules.find(({ id }) => String(id) === query.rule);
  const maker = rule && `maker:${JSON.stringify(rule.line ? `${job.file}:${rule.line}` : job.file)}`;
  const page = { offset: offsetOf(query), limit: LIMIT };
  const explain = (event) => {
    event.preventDefault();
    go(link(`jobs/${job.job}/why`, { name: event.target.elements[0].value.trim() }));
  };
  return [
    h(
      "div.toolbar",
      choices("state", query.state, STATES),
      menu("rule", query.rule, [
        ["", "All rules"],
        ...rules.map(({ id, line, title }) => [id, `${title} (line ${line})`]),
      ]),
      query.state !== "waiting" && menu("order", query.order, ORDERS),
      h(
        "form.end",
        { onsubmit: explain },
        h("input", {
          required: true,
          placeholder: "Why? A name, such as Part.2",
          "aria-label": "A name to explain",
          spellcheck: "false",
        }),
      ),
    ),
    card("", null, query.state === "waiting" ? waiting(job, maker, page) : started(job, query, maker, page)),
  ];
}

function started(job, { rule, state, order }, maker, page) {
  return loaded(
    jobFeed(job, "closures", { ...page, rule, state, order }, { every: 2000, slot: "closures" }),
    ({ closures, total, merged }) => {
      const has = (key) => closures.some((closure) => closure[key]);
      const title = ({ name, title }) =>
        name ? h("a.name", { href: link(`jobs/${job.job}/why`, { name }) }, title) : h("span.name", title);
      return [
        closures.length
          ? table(
              [
                ["Closure", title],
                [
                  "State",
                  (closure) => [badge(closure.state), closure.try > 1 && h("span.muted", `try ${closure.try}`)],
                ],
                ["Place", (closure) => h("span.muted", closure.place), "wide minor"],
                ["Node", (closure) => nodeLink(closure.node), "minor"],
                ["Start", (closure) => duration(closure.start), "number minor"],
                ["Time", (closure) => duration(closure.seconds), "number"],
                has("cpu") && ["CPU", (closure) => duration(closure.cpu || null), "number minor"],
                has("peak_memory") && ["Memory", (closure) => bytes(closure.peak_memory || null), "number minor"],
              ],
              closures,
              (closure) => `${closure.place} ${closure.try} ${closure.node}`,
            )
          : empty("No such closures"),
        pager({ ...page, shown: closures.length, total }),
        merged > 0 &&
          h(
            "p.note",
            `${count(merged, "more closure")} ran, of which only sums are kept. `,
            h("a", { href: link("search", { q: `job:${job.job} ${maker ?? ""}`.trim() }) }, "Search for their results"),
            ", or ask why of any name.",
          ),
      ];
    },
  );
}

function waiting(job, maker, page) {
  const query = { ...page, q: `state:waiting ${maker ?? ""}` };
  return loaded(jobSearch(job, query, { slot: "waiting" }), ({ hits, more }) => [
    hits.length
      ? table(
          [
            ["Closure", (hit) => nameLink(job.job, hit.name)],
            ["State", () => badge("waiting")],
            ["Place", (hit) => h("span.muted", hit.maker), "minor"],
            ["Waits for", (hit) => hit.waits_for.map((name) => nameLink(job.job, name)), "wide names"],
          ],
          hits,
          (hit) => hit.name,
        )
      : empty("No closure waits for an input"),
    pager({ ...page, shown: hits.length, more }),
    notes([job.closures.ready > 0 && `the job also has ${count(job.closures.ready, "closure")} that only lack a slot`]),
  ]);
}
