// One block: how it was made or what it waits for, and the output of its closure.

import { h } from "../dom.js";
import { bytes, count, duration, sentence } from "../format.js";
import { jobFeed, jobSearch } from "../parts/job-feeds.js";
import { badge, card, facts } from "../parts/layout.js";
import { nameLink, nodeLink } from "../parts/links.js";
import { loaded } from "../parts/states.js";
import { link } from "../route.js";
import { logPage } from "./logs.js";

/** Deeper lines of a tree are indented no further. */
const INDENT_MAX = 12;
const MATCHES_MAX = 100;

export function why(job, query) {
  const isFinal = (story) => ["made", "failed"].includes(story?.state);
  const answer = jobFeed(job, "why", { name: query.name }, { every: 2000, until: isFinal });
  const [story, isPattern] = [answer.data, query.name?.endsWith(".*")];
  const roots = story?.root_causes.filter((root) => root.state && root.name !== story.name) ?? [];
  const isSettled = !isPattern && isFinal(story);
  return [
    // Of a pattern, `why` tells only what holds it up.
    loaded(answer, () => !(isPattern && story.state === "waiting" && !story.causes.length) && account(job, story)),
    isPattern && matches(job, query.name),
    roots.map((root) => account(job, root, "Root cause: ")),
    story?.causes.length > 0 &&
      card(
        "Because",
        null,
        tree(job, story.causes, (step) => [step.says, step.closure]),
      ),
    query.name && card("Log", null, logPage(job, query, { limit: 10, bytes: 256 << 10, isSettled })),
    story?.resume && card("Reuse", null, reuse(story.resume)),
    story?.lineage.length > 1 && card("Lineage", null, tree(job, story.lineage, ancestry)),
  ];
}

function matches(job, pattern) {
  const { data } = jobSearch(job, { q: pattern, limit: MATCHES_MAX });
  const all = data?.more && h("a.end", { href: link("search", { q: `job:${job.job} ${pattern}` }) }, "all matches");
  return (
    data?.hits.length > 0 &&
    card(
      pattern,
      all,
      h(
        "p.names",
        data.hits.map((hit) => [nameLink(job.job, hit.name), " "]),
      ),
    )
  );
}

function account(job, block, role) {
  const names = (all) => all.map((name) => nameLink(job.job, name));
  return h(
    "section.card",
    { key: role + block.name },
    h(
      "header",
      h("h2", role, role ? nameLink(job.job, block.name) : h("span.name", block.name), ` ${block.says}`),
      badge(block.state),
    ),
    facts(
      ["Cause", block.fault?.cause],
      ["Closure", block.closures.join("\n")],
      ["Path", block.path],
      ["Inputs", names(block.inputs)],
      ["Waits for", block.state === "ready" ? block.waits_for.join("\n") : names(block.waits_for)],
      ["Node", nodeLink(block.node)],
      ["Time", block.seconds != null && duration(block.seconds)],
      ["Size", block.size != null && bytes(block.size)],
      ["Held by", block.held_by.join("\n")],
      ["Note", block.remark],
      ["Folder", block.fault?.folder],
      ["Rerun", block.script],
    ),
  );
}

function tree(job, steps, remarks) {
  return h(
    "ul.tree",
    steps.map((step) =>
      h(
        "li",
        { style: { marginLeft: `${1.25 * Math.min(INDENT_MAX, step.depth - steps[0].depth)}rem` } },
        nameLink(job.job, step.name),
        h("span", remarks(step).filter(Boolean).join(" · ")),
      ),
    ),
  );
}

function ancestry({ closure, path, reused, entries, omitted, repeated }) {
  return [
    closure,
    path && `from ${path}`,
    reused != null && (reused ? "reused" : "not reused"),
    entries != null && count(entries, "block"),
    omitted > 0 && `${omitted} more not shown`,
    repeated && "see above",
  ];
}

function reuse({ reused, compared_with: earlier, reasons }) {
  const verdict = reused
    ? "It was reused from an earlier job."
    : reused === false
      ? "It was not reused."
      : "Whether it was reused is forgotten.";
  return facts(
    ["Verdict", verdict],
    ["Compared with", earlier && `job ${earlier}`],
    ["Reasons", reasons.map((reason) => sentence(reason.says)).join("\n")],
  );
}
