// Forms, and buttons that change something.

import { act, stateOf } from "../actions.js";
import { h } from "../dom.js";
import { redraw } from "../feeds.js";
import { percent, sentence } from "../format.js";

const FAILURE = "failure";

/** `submit` gets the fields by name, and a function for its progress. `done` draws its result. */
export function form({ key, label, submit, done, clears }, ...fields) {
  const state = stateOf(key);
  const onsubmit = async (event) => {
    event.preventDefault();
    const element = event.currentTarget;
    const values = Object.fromEntries(new FormData(element));
    if ((await act(key, (onProgress) => submit(values, onProgress))) && clears) element.reset();
  };
  return h(
    "form.form",
    { key, onsubmit, "aria-label": label },
    fields,
    h(
      "footer",
      h("button.button.primary", { disabled: state.isBusy }, label),
      state.isBusy && h("span.muted", state.progress < 1 ? `Sending: ${percent(state.progress)}` : "Working…"),
    ),
    state.error &&
      h("p.fault", { role: "alert" }, state.error.includes("\n") ? h("pre", state.error) : sentence(state.error)),
    state.result && done && h("div.success", { role: "status" }, done(state.result)),
  );
}

export function field(label, name, props = {}, hint) {
  return labelled(label, h("input", { name, autocomplete: "off", spellcheck: "false", ...props }), hint);
}

export function passwordField(label, name, autocomplete, props = {}) {
  return field(label, name, { type: "password", autocomplete, required: true, ...props });
}

export function textField(label, name, value) {
  return labelled(label, h("textarea", { name, rows: 3, value }), null, "whole");
}

/** Each choice is a value and its label. */
export function choiceField(label, name, all, chosen) {
  const options = all.map(([value, text = value]) =>
    h("option", { key: value, value, selected: value === chosen }, text),
  );
  return labelled(label, h("select", { name, "aria-label": label }, options));
}

export function checkField(label, name, checked) {
  return h("label.check", { key: name }, h("input", { type: "checkbox", name, value: "true", checked }), label);
}

/** With a `question`, it takes a second click. `of` tells it from its like on the page. */
export function button(label, work, { of = "", question, style } = {}) {
  const key = `${label} ${of}`;
  const state = stateOf(key);
  const ask = (isAsking) => ((state.isAsking = isAsking), redraw());
  const onclick = async () => {
    if (question && !state.isAsking) return ask(true);
    state.isAsking = false;
    stateOf(FAILURE).error = undefined;
    if (!(await act(key, work))) stateOf(FAILURE).error = state.error;
    redraw();
  };
  return h(
    "button.button",
    {
      key,
      type: "button",
      class: state.isAsking ? "danger" : style,
      disabled: state.isBusy,
      onclick,
      onblur: () => state.isAsking && ask(false),
    },
    state.isAsking ? question : label,
  );
}

export function buttons(...all) {
  return h("div.buttons", all);
}

/** Why the last button has failed, if it has. */
export function failure() {
  const state = stateOf(FAILURE);
  const dismiss = () => ((state.error = undefined), redraw());
  return (
    state.error &&
    h(
      "div.banner.bad",
      { key: FAILURE, role: "alert" },
      sentence(state.error),
      h("button.button", { onclick: dismiss }, "Dismiss"),
    )
  );
}

/** A token or a ticket, which the node gives only once. */
export function secret(advice, text) {
  return [h("p", advice), h("pre.secret", { tabindex: 0 }, text)];
}

function labelled(label, control, hint, style) {
  return h("div.field", { key: label, class: style }, h("label", h("span", label), control), hint && h("small", hint));
}
