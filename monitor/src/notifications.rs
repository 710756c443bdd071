//! Notifications: what a job's submitter is told when it starts and ends, and where that may go.

use serde::{Deserialize, Serialize};

use crate::alerts::Action;
use crate::config::{Settings, is_url};
use crate::sensors::{Millis, date};

pub const RECIPIENTS_MAX: usize = 8;
const ADDRESS_BYTES_MAX: usize = 254;
const URL_BYTES_MAX: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Recipient {
    Mail(String),
    /// Its URL may be a secret.
    Webhook(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// No other has it, and a repeated delivery has the same.
    pub id: String,
    pub recipient: Recipient,
    pub job: u64,
    /// Its program's file, or its application and version.
    pub title: String,
    pub user: Option<String>,
    /// How it has ended. Without that it has started.
    pub state: Option<String>,
    pub remark: Option<String>,
    pub at: Millis,
}

/// What a webhook is told, as JSON.
#[derive(Serialize)]
pub struct Facts<'a> {
    pub id: &'a str,
    pub event: &'static str,
    pub time: String,
    pub job: String,
    pub title: &'a str,
    pub user: Option<&'a str>,
    pub state: &'a str,
    pub remark: Option<&'a str>,
    /// Chat services show a field of this name.
    pub text: String,
}

impl Recipient {
    /// The error is a whole sentence, without the URL.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Mail(address) if !is_mail_address(address) => {
                Err(format!("{address:.80?} is no mail address; write it like name@example.org"))
            }
            Self::Webhook(url) if !is_url(url) || url.len() > URL_BYTES_MAX => Err(format!(
                "a webhook is a URL such as https://HOST/PATH, with no spaces and up to {URL_BYTES_MAX} bytes"
            )),
            _ => Ok(()),
        }
    }

    /// How it is reached under these settings. A voter makes the call, so an account must not choose freely where to.
    pub fn action(&self, settings: &Settings, is_for_account: bool) -> Result<Action, String> {
        self.check()?;
        match (self, &settings.mail) {
            (Self::Mail(to), Some(server)) => Ok(Action::Mail(server.clone(), to.clone())),
            (Self::Mail(_), None) => Err(
                "the network has no mail server; an administrator sets one under `[mail]` in its settings"
                    .into(),
            ),
            (Self::Webhook(url), _)
                if is_for_account && !settings.webhooks.iter().any(|start| is_under(url, start)) =>
            {
                Err("accounts may not call that webhook; an administrator lists those that they may under \
                     `[webhooks]` in the network's settings"
                    .into())
            }
            (Self::Webhook(url), _) => Ok(Action::Post(url.clone())),
        }
    }
}

impl Notification {
    pub fn headline(&self) -> String {
        let Self { job, title, state, .. } = self;
        match state {
            None => format!("job {job} ({title}) has started"),
            Some(state) => format!("job {job} ({title}) has ended: {state}"),
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            id: &self.id,
            event: if self.state.is_some() { "ended" } else { "started" },
            time: date(self.at),
            job: self.job.to_string(),
            title: &self.title,
            user: self.user.as_deref(),
            state: self.state.as_deref().unwrap_or("running"),
            remark: self.remark.as_deref(),
            // Chat services read what stands in angle brackets as a command.
            text: self.headline().replace(['<', '>'], ""),
        }
    }
}

/// Only the plain form, with no name, quotes or comments.
pub(crate) fn is_mail_address(text: &str) -> bool {
    let is_made_of = |part: &str, signs: &[u8]| {
        let is_word =
            |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || signs.contains(&byte));
        part.split('.').all(|word| !word.is_empty() && is_word(word))
    };
    let fits = |(name, host)| is_made_of(name, b"_-+='") && is_made_of(host, b"-");
    text.len() <= ADDRESS_BYTES_MAX && text.split_once('@').is_some_and(fits)
}

/// Whole steps of the path must agree, so that `https://a.org` covers neither `https://a.org.net` nor `https://a.org@b`.
fn is_under(url: &str, start: &str) -> bool {
    url.strip_prefix(start.trim_end_matches('/')).is_some_and(|rest| {
        let path = rest.split(['?', '#']).next().unwrap_or_default().to_lowercase();
        let climbs = ["..", "%2e", "%2f", "%5c", "\\"].iter().any(|step| path.contains(step));
        (path.is_empty() || path.starts_with('/')) && !climbs
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_calls_only_webhooks_under_those_that_are_listed() {
        let settings =
            Settings::parse("webhooks.allow = ['https://a.org/hooks/', 'http://b.org:81']").unwrap();
        let allows = |url: &str| Recipient::Webhook(url.into()).action(&settings, true).is_ok();
        for url in [
            "https://a.org/hooks",
            "https://a.org/hooks/x?next=../y",
            "http://b.org:81/x",
            "http://b.org:81?x",
        ] {
            assert!(allows(url), "{url}");
        }
        for url in [
            "https://a.org/hooks2",
            "https://a.org/hooks/../admin",
            "https://a.org/hooks/%2E%2E/admin",
            "http://a.org/hooks/x",
            "http://b.org:811/",
            "http://b.org:81@c.org/",
        ] {
            assert!(!allows(url), "{url}");
            assert!(Recipient::Webhook(url.into()).action(&settings, false).is_ok(), "{url}");
        }
    }

    #[test]
    fn a_mail_address_is_one_plain_address() {
        assert!(["a@b", "first.last+tag@mail.example.org"].into_iter().all(is_mail_address));
        for text in ["", "a", "@b", "a@", "a@b@c", "a@b, c@d", "A <a@b>", "a@b\r\nBcc: c@d", "a..b@c"] {
            assert!(!is_mail_address(text), "{text:?}");
        }
    }
}
