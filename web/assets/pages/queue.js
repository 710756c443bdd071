// The jobs that run or wait, in their order, and what the queues' operators may do.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { number, sentence } from "../format.js";
import { controls } from "../parts/controls.js";
import { button, buttons, choiceField, field, form } from "../parts/forms.js";
import { badge, card, heading, menu, offsetOf, pager, table } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";
import { empty, loaded } from "../parts/states.js";
import { link, withQuery } from "../route.js";
import { isAdministrator } from "../session.js";

const LIMIT = 50;

export function queue(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const all = feed("queues", {}, { every: 2000 }).data;
  const names = all?.queues.map(({ name }) => [name, name]) ?? [];
  return [
    heading("Queue", names.length > 1 && [h("span.end"), menu("queue", query.queue, [["", "all queues"], ...names])]),
    card(
      "",
      null,
      loaded(feed("queue", { ...page, queue: query.queue }, { every: 1000, slot: "queue" }), ({ jobs, total }) => [
        total ? lineup(jobs, page.offset, names.length > 0) : empty("No job runs or waits"),
        pager({ ...page, shown: jobs.length, total }),
      ]),
    ),
    names.length > 0 && card("Queues", null, queues(all.queues)),
    all && h("div.halves", blocked(all), holds(all)),
  ];
}

function lineup(jobs, offset, hasQueues) {
  const move = ({ job }, label) =>
    button(label, () => send("PATCH", `jobs/${job}`, { place: label.toLowerCase() }), { of: job });
  const name = ({ job }) => (job ? h("a", { href: link(`jobs/${job}`) }, job) : h("span.muted", "another's"));
  return table(
    [
      ["#", (job) => h("span.muted", offset + jobs.indexOf(job) + 1), "number minor"],
      ["Job", name, "id"],
      ["User", (job) => job.user, "minor"],
      hasQueues && ["Queue", (job) => job.queue, "minor"],
      ["State", (job) => badge(job.state)],
      ["Priority", (job) => job.priority, "number minor"],
      ["Slots", (job) => number(job.slots), "number minor"],
      ["Why it waits", (job) => job.reason && sentence(job.reason), "wide"],
      ["", (job) => buttons(job.may_move && [move(job, "First"), move(job, "Last")], job.may_control && controls(job))],
    ],
    jobs,
    (job) => job.job,
  );
}

function queues(all) {
  const quota = ({ quota, most }) => h("span.chip", `${quota.replaceAll("_", " ")}: ${most}`);
  return table(
    [
      ["Queue", (queue) => [h("b", queue.name), " ", queue.default && badge("open", "default")]],
      ["Within", (queue) => queue.parent ?? "–", "minor"],
      ["Order", (queue) => queue.policy, "minor"],
      ["Nodes", (queue) => number(queue.nodes.length), "number minor"],
      ["Slots in use", (queue) => `${number(queue.used_slots)} / ${number(queue.slots)}`, "number"],
      ["Running", (queue) => number(queue.running), "number minor"],
      ["Waiting", (queue) => number(queue.waiting), "number"],
      ["Quotas", (queue) => queue.quotas.map(quota), "wide minor"],
    ],
    all,
    (queue) => queue.name,
  );
}

function blocked({ blocked, blockable }) {
  const path = (node) => `nodes/${encodeURIComponent(node)}/block`;
  const unblock = ({ id }) =>
    (isAdministrator() || blockable.includes(id)) && button("Unblock", () => send("DELETE", path(id)), { of: id });
  const columns = [
    ["Node", (node) => nodeLink(node.id)],
    ["Host", (node) => node.host, "wide"],
    ["State", (node) => badge("pending", node.state)],
    ["", unblock],
  ];
  const submit = ({ node, drain }) => send("PUT", withQuery(path(node.trim()), { drain }));
  return (
    blocked.length + blockable.length > 0 &&
    card(
      "Blocked nodes",
      null,
      blocked.length > 0 && table(columns, blocked, (node) => node.id),
      blockable.length > 0 &&
        form(
          { key: "block", label: "Block", submit, clears: true },
          field("Node or host", "node", { required: true, list: "blockable" }),
          h(
            "datalist",
            { id: "blockable" },
            blockable.slice(0, 500).map((value) => h("option", { value })),
          ),
          choiceField("Its running closures", "drain", [
            ["true", "finish first"],
            ["false", "move elsewhere at once"],
          ]),
        ),
    )
  );
}

function holds({ holds, queues }) {
  const operated = queues.filter((queue) => queue.may_operate).map(({ name }) => name);
  const path = ({ user, queue }) => withQuery(`users/${encodeURIComponent(user.trim())}/hold`, { queue });
  const release = (hold) =>
    (isAdministrator() || operated.includes(hold.queue)) &&
    button("Release", () => send("DELETE", path(hold)), { of: path(hold) });
  const columns = [
    ["User", (hold) => hold.user],
    ["In", (hold) => hold.queue ?? "the whole network", "wide"],
    ["", release],
  ];
  const operates = isAdministrator() || operated.length > 0;
  return (
    (holds.length > 0 || operates) &&
    card(
      "Held users",
      null,
      holds.length > 0 && table(columns, holds, path),
      operates &&
        form(
          { key: "hold", label: "Hold", submit: (hold) => send("PUT", path(hold)), clears: true },
          field("User", "user", { required: true }),
          choiceField("In", "queue", [["", "all that you operate"], ...operated.map((name) => [name])]),
        ),
    )
  );
}
