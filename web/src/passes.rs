//! Passes. A browser streams a download to its disk only from a plain link, which can bring no header, and whose address
//! it notes beside the file. So the link has a pass in place of the token: for one request of one path, within a minute.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::token::Token;

const LIFE: Duration = Duration::from_secs(60);
/// For one account. A new one takes the place of the oldest.
const PASSES_MAX: usize = 32;

#[derive(Default)]
pub struct Passes(Mutex<Vec<Pass>>);

struct Pass {
    secret: Token,
    path: String,
    user: String,
    /// The text of the account's token that it stands for.
    token: String,
    made: Instant,
}

impl Passes {
    pub fn issue(&self, path: String, user: &str, token: &str) -> anyhow::Result<String> {
        let (secret, mut passes) = (Token::random()?, self.0.lock().unwrap_or_else(PoisonError::into_inner));
        passes.retain(|pass| pass.made.elapsed() < LIFE);
        if let Some(oldest) =
            (0..passes.len()).rev().filter(|&at| passes[at].user == user).nth(PASSES_MAX - 1)
        {
            passes.remove(oldest);
        }
        let text = secret.text().to_owned();
        passes.push(Pass {
            secret,
            path,
            user: user.to_owned(),
            token: token.to_owned(),
            made: Instant::now(),
        });
        Ok(text)
    }

    /// Gives the token, once.
    pub fn redeem(&self, offered: &str, path: &str) -> Option<String> {
        let mut passes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let at = passes.iter().position(|pass| pass.secret.is(offered))?;
        let pass = passes.remove(at);
        (pass.path == path && pass.made.elapsed() < LIFE).then_some(pass.token)
    }
}
