//! The tables of the settings that say where jobs' notifications may go.

use serde::Deserialize;
use toml::Spanned;

use super::file::{Flaw, flaw};
use super::is_url;
use crate::notifications::is_mail_address;

#[derive(Clone, Debug, PartialEq)]
pub struct MailServer {
    pub host: String,
    pub port: u16,
    pub security: Security,
    pub from: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Security {
    Tls,
    Starttls,
    None,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MailTable {
    host: Spanned<String>,
    port: Option<u16>,
    security: Option<Security>,
    from: Spanned<String>,
    user: Option<Spanned<String>>,
    password: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WebhooksTable {
    allow: Vec<Spanned<String>>,
}

impl MailTable {
    pub(super) fn read(self) -> Result<MailServer, Flaw> {
        let host = self.host.get_ref();
        let address = host.parse::<core::net::IpAddr>().ok();
        let is_name = !host.is_empty()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        if address.is_none() && !is_name {
            return Err(flaw(&self.host, "`host` is a name or an address alone; the port goes in `port`"));
        }
        if !is_mail_address(self.from.get_ref()) {
            return Err(flaw(&self.from, "`from` is an address such as ride@example.org"));
        }
        let is_here = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        let security = self.security.unwrap_or(match self.port {
            Some(465) => Security::Tls,
            _ if is_here => Security::None,
            _ => Security::Starttls,
        });
        let login = match (self.user, self.password) {
            (None, None) => None,
            (Some(_), Some(password)) if security == Security::None && !is_here => {
                return Err(flaw(
                    &password,
                    "a password goes to another machine only with `tls` or `starttls`",
                ));
            }
            (Some(user), Some(password)) => Some((user.into_inner(), password.into_inner())),
            (Some(one), None) | (None, Some(one)) => {
                return Err(flaw(&one, "`user` and `password` go together"));
            }
        };
        let port = self.port.unwrap_or(match security {
            Security::Tls => 465,
            Security::Starttls => 587,
            Security::None => 25,
        });
        Ok(MailServer { host: self.host.into_inner(), port, security, from: self.from.into_inner(), login })
    }
}

impl WebhooksTable {
    pub(super) fn read(self) -> Result<Vec<String>, Flaw> {
        let start = |url: Spanned<String>| match is_url(url.get_ref()) && !url.get_ref().contains(['?', '#'])
        {
            true => Ok(url.into_inner()),
            false => Err(flaw(&url, "`allow` lists the beginnings of URLs, such as https://HOST/PATH")),
        };
        self.allow.into_iter().map(start).collect()
    }
}
