//! How far volunteers' results are believed, without I/O.
//!
//! The [`Evidence`] on a closure says who may run it next and when its result stands. Each verdict is a [`Deed`] in a
//! host's [`Record`], and the voters keep all records in the [`Ratings`].

mod evidence;
mod host;
mod ratings;
mod record;

use serde::{Deserialize, Serialize};

pub use evidence::{Digest, Evidence, Need, Ruling, Standing, TESTIMONIES_MAX, Testimony, Word};
pub use host::{Host, Maker, Profile};
pub use ratings::{INVITATIONS_MAX, Invitation, Ratings, Report};
pub use record::{Deed, Deeds, Record, is_spot_checked};

/// Which of a volunteer's results are made a second time before anything reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Checking {
    All,
    SpotCheck,
}
