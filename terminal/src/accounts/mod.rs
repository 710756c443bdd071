//! `user`, `token`, `login`, `logout` and `whoami`.

mod facts;
pub mod login;
mod password;
pub mod tokens;
pub mod users;

pub use self::facts::{actor_json, profile_json, profiles, role, token_id, token_json, token_number, tokens};
