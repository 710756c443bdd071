// Signing in, or why that cannot be done here.

import { h } from "../dom.js";
import { field, form, passwordField } from "../parts/forms.js";
import { empty, notes } from "../parts/states.js";
import { go, link, route } from "../route.js";
import { me, sessionHasLapsed, signIn } from "../session.js";

export function signInPage() {
  const submit = async ({ user, password }) => {
    await signIn(user.trim(), password);
    if (route().path[0] === "sign-in") go(link(""));
  };
  // Behind a proxy only the browser knows, and it trusts `localhost` by its name.
  const isSafe = me().private !== false && isSecureContext;
  if (me().has_accounts === false)
    return empty("This network has no accounts", "Make one with ", h("code", "ride user add NAME"), ".");
  return h(
    "section.card.entrance",
    h("h1", "Sign in"),
    notes([sessionHasLapsed() && "your session has ended"]),
    isSafe
      ? form(
          { key: "sign in", label: "Sign in", submit },
          field("User", "user", { autocomplete: "username", autocapitalize: "none", required: true, autofocus: true }),
          passwordField("Password", "password", "current-password"),
        )
      : empty(
          "This connection is not encrypted, so it takes no password",
          "The node must be started with ",
          h("code", "--web-tls"),
          ", or be opened as ",
          h("code", "localhost"),
          ", such as through ",
          h("code", "ssh -L"),
          ".",
        ),
  );
}
