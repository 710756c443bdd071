//! How far volunteers' results are believed, without I/O.

use serde::{Deserialize, Serialize};

/// Which of a volunteer's results are made a second time before anything reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Checking {
    All,
    SpotCheck,
}
