//! What the commands find out, as values, for the dashboard. The JSON is what `--json` prints.

pub use crate::accounts::{
    actor_json, profile_json, profiles, role, token_id, token_json, token_number, tokens,
};
pub use crate::applications::{Choice, Package, Started, revise, showing_json, showings};
pub use crate::args::{Selection, job_id, selection, setting};
pub use crate::contact::Contact;
pub use crate::error::{Error, Exit, Result};
pub use crate::find::{Row as Hit, remarks as search_remarks, search};
pub use crate::graph::Drawing;
pub use crate::listings::{job_json, member_json, status_json};
pub use crate::output::silence_this_thread;
pub use crate::queues::{blocked_state, change_queues, overview, queued_job_json, queues_json};
pub use crate::sensors::{node_json, number};
pub use crate::settings::alert_json;
pub use crate::submit::Wishes;
pub use crate::target::{list as statuses, status};
pub use crate::text::name;
pub use crate::transcripts::{Transcripts, Window};
pub use crate::volunteers::{
    checking, invitation_number, invitations_json, revoke_invitation, volunteer_list, volunteers_json,
};
pub use crate::why::json as why_json;
