// The buttons that suspend, resume and cancel a job.

import { send } from "../actions.js";
import { button } from "./forms.js";

export function controls({ job, state }) {
  const control = (label, question) =>
    button(label, () => send("POST", `jobs/${job}/${label.toLowerCase()}`), { of: job, question });
  return [control(state === "suspended" ? "Resume" : "Suspend"), control("Cancel", "Really cancel")];
}
