// The accounts, for administrators and moderators.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { button, choiceField, field, form, passwordField } from "../parts/forms.js";
import { badge, card, filter, heading, offsetOf, pager, table } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";
import { go, link } from "../route.js";
import { isAdministrator, me, oversees } from "../session.js";
import { passwordCard, tokens } from "./account.js";

const LIMIT = 50;
const ROLES = [["user"], ["moderator"], ["administrator"]];

const governs = ({ role, organisation }) => isAdministrator() || (role === "user" && oversees(organisation));

export function users(query) {
  const page = { offset: offsetOf(query), limit: LIMIT };
  const name = (account) =>
    governs(account) ? h("a", { href: link(`users/${account.user}`) }, account.user) : account.user;
  const columns = [
    ["User", name, "id"],
    ["Role", (account) => badge(account.role)],
    ["Organisation", (account) => account.organisation ?? "–", "wide"],
    ["Password", (account) => (account.has_password ? "set" : "none"), "minor"],
  ];
  return [
    heading("Users", filter("match", query.match, "Name, role or organisation")),
    card(
      "",
      null,
      loaded(feed("users", { ...page, match: query.match }, { every: 5000, slot: "users" }), ({ users, total }) => [
        total ? table(columns, users, (account) => account.user) : empty("No account matches"),
        pager({ ...page, shown: users.length, total }),
      ]),
    ),
    oversees(me().organisation) && newUser(),
  ];
}

export function user(name) {
  return loaded(feed("users", { match: name, limit: 1000 }), ({ users }) => {
    const account = users.find((account) => account.user === name);
    if (!account || !governs(account)) return empty(`There is no account ${name} that you may change`);
    const remove = () => send("DELETE", `users/${name}`).then(() => go(link("users")));
    const submit = ({ role, organisation }) =>
      send("PATCH", `users/${name}`, { role, organisation: organisation.trim() || null });
    return [
      heading(
        name,
        badge(account.role),
        h("span.end"),
        button("Remove", remove, { question: "Really remove, for good" }),
      ),
      h(
        "div.halves",
        isAdministrator() &&
          card(
            "Role and organisation",
            null,
            form({ key: "standing", label: "Save", submit, done: () => "Saved." }, standing(account)),
          ),
        passwordCard(name),
      ),
      tokens(name),
    ];
  });
}

function newUser() {
  const submit = async ({ user, role, organisation, password }) => {
    await send("POST", "users", { user, role, organisation: organisation?.trim() || null, password });
    return user;
  };
  return card(
    "New account",
    null,
    form(
      {
        key: "new user",
        label: "Add the account",
        submit,
        done: (user) => `The account ${user} is added.`,
        clears: true,
      },
      field("Name", "user", { required: true, autocapitalize: "none" }),
      passwordField("Password", "password", "new-password", { minlength: 8 }),
      isAdministrator() && standing({}),
    ),
  );
}

function standing({ role, organisation }) {
  return [
    choiceField("Role", "role", ROLES, role),
    field("Organisation", "organisation", { value: organisation ?? "" }),
  ];
}
