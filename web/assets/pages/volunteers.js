// Volunteers' machines with their ratings, and the invitations that they have come by.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { moment, number } from "../format.js";
import { button, field, form, secret } from "../parts/forms.js";
import { badge, card, choices, filter, heading, offsetOf, pager, table } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";
import { link } from "../route.js";

const LIMIT = 50;
const VIEWS = [
  ["", "machines"],
  ["invitations", "invitations"],
];

export function volunteers(query) {
  const [page, isHosts] = [{ offset: offsetOf(query), limit: LIMIT }, query.view !== "invitations"];
  const done = ({ ticket }) =>
    secret(["It is shown only this once. Its owner runs ", h("code", "ride-node join TICKET"), "."], ticket);
  return [
    heading(
      "Volunteers",
      isHosts && filter("match", query.match, "Host, platform or state"),
      choices("view", query.view, VIEWS),
    ),
    card("", null, isHosts ? hosts(page, query.match) : invitations(page)),
    card(
      "New invitation",
      null,
      form(
        { key: "invite", label: "Invite", submit: (values) => send("POST", "invitations", values), done, clears: true },
        field("Whom it is for", "label", {}, "Give each owner of machines one of their own"),
      ),
    ),
  ];
}

function hosts(page, match) {
  const columns = [
    ["Volunteer", (host) => h("span.node", host.id), "minor"],
    ["Host", (host) => h("span.name", host.host)],
    ["Platform", (host) => host.platform, "minor"],
    ["State", (host) => badge(host.state)],
    ["Standing", (host) => badge(host.standing), "wide"],
    ["Rating", (host) => host.rating.toFixed(2), "number"],
    ["Slots in use", (host) => `${host.running} / ${host.slots}`, "number minor"],
    ...["Agreed", "Unchecked", "Wrong", "Lost", "Failed"].map((deed) => [
      deed,
      (host) => number(host[deed.toLowerCase()]),
      "number minor",
    ]),
  ];
  return loaded(
    feed("volunteers", { ...page, match }, { every: 3000, slot: "volunteers" }),
    ({ volunteers, total }) => [
      total
        ? table(columns, volunteers, (host) => host.invitation + host.id)
        : empty(match ? "No volunteer matches" : "No volunteer has come yet"),
      pager({ ...page, shown: volunteers.length, total }),
    ],
  );
}

function invitations(page) {
  const revoke = ({ id, revoked }) =>
    revoked
      ? badge("revoked")
      : button("Revoke", () => send("DELETE", `invitations/${id}`), { of: id, question: "Really revoke" });
  const columns = [
    ["Invitation", ({ id }) => h("a.node", { href: link("volunteers", { match: id }) }, id), "minor"],
    ["For", (invitation) => invitation.label, "wide"],
    ["Made", (invitation) => moment(invitation.made), "minor"],
    ["Machines", (invitation) => number(invitation.volunteers), "number"],
    ["", revoke, "number"],
  ];
  return loaded(feed("invitations", page, { every: 5000, slot: "invitations" }), ({ invitations, total }) => [
    total ? table(columns, invitations, ({ id }) => id) : empty("Nobody is invited yet"),
    pager({ ...page, shown: invitations.length, total }),
  ]);
}
