//! What a lesser ticket stands for.

use serde::{Deserialize, Serialize};

/// The hello proves it. Whether it still holds, and what it allows, is for the voters to say. Its number is random, so
/// that none comes back after damage to their log, and is no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Grant {
    /// To offer a password, and nothing else.
    SignIn,
    /// An account's rights.
    Token(u64),
    /// To borrow closures, as a volunteer.
    Invitation(u64),
}
