// One's own account: its password and its tokens.

import { send } from "../actions.js";
import { h } from "../dom.js";
import { feed } from "../feeds.js";
import { moment } from "../format.js";
import { button, buttons, choiceField, field, form, passwordField, secret } from "../parts/forms.js";
import { badge, card, heading, table } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";
import { me } from "../session.js";

const LIFETIMES = [
  ["30d", "30 days"],
  ["365d", "a year"],
  ["", "never"],
];

export function account() {
  const { user, role, organisation } = me();
  const issue = ({ label, expires, password }) => send("POST", "tokens", { label, expires: expires || null, password });
  const done = ({ token }) =>
    secret(["It is shown only this once. Give it to ", h("code", "ride --ticket"), " or to the API."], token);
  return [
    heading(user, badge(role), organisation && h("span.muted", `of ${organisation}`)),
    tokens(user),
    h(
      "div.halves",
      card(
        "New token",
        null,
        form(
          { key: "token", label: "Make a token", submit: issue, done, clears: true },
          field("What it is for", "label", { maxlength: 100 }),
          choiceField("Expires after", "expires", LIFETIMES),
          passwordField("Your password", "password", "current-password"),
        ),
      ),
      passwordCard(user),
    ),
  ];
}

export function passwordCard(user) {
  const submit = ({ old, fresh, again }) => {
    if (fresh !== again) throw new Error("the two new passwords differ");
    return send("PUT", `users/${user}/password`, { old, new: fresh });
  };
  const done = () => "The password is changed, and the account's other tokens are revoked.";
  return card(
    "Password",
    null,
    form(
      { key: "password", label: "Change the password", submit, done, clears: true },
      user === me().user && passwordField("Old password", "old", "current-password"),
      passwordField("New password", "fresh", "new-password", { minlength: 8 }),
      passwordField("The same again", "again", "new-password"),
    ),
  );
}

export function tokens(user) {
  const revoke = ({ id }) =>
    id === me().token_id
      ? badge("running", "this session")
      : buttons(button("Revoke", () => send("DELETE", `tokens/${id}`), { of: id }));
  const columns = [
    ["Token", (token) => h("span.node", token.id), "minor"],
    ["Label", (token) => [token.label, token.issuer && h("span.muted", ` made by ${token.issuer}`)], "wide"],
    ["Made", (token) => moment(token.made), "minor"],
    ["Expires", (token) => (token.expires ? moment(token.expires) : "never")],
    ["", revoke, "number"],
  ];
  return card(
    "Tokens and sessions",
    null,
    loaded(feed("tokens", { user, limit: 1000 }, { every: 5000 }), ({ tokens }) =>
      tokens.length ? table(columns, tokens, (token) => token.id) : empty("It has none"),
    ),
  );
}
