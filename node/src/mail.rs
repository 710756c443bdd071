//! One try at sending a notification by mail.

use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Message};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::{Error, SmtpTransport};
use lettre::{Address, Transport};
use ride_monitor::config::{MailServer, Security};
use ride_monitor::notifications::Notification;
use ride_site::Undelivered;

pub fn send(
    server: &MailServer,
    to: &str,
    news: &Notification,
    time_limit: Duration,
) -> Result<(), Undelivered> {
    let (message, domain) = compose(&server.from, to, news).map_err(|error| Undelivered {
        cause: format!("its mail cannot be written: {error}"),
        is_worth_repeating: false,
    })?;
    let builder = match server.security {
        Security::Tls => SmtpTransport::relay(&server.host).map_err(explain)?,
        Security::Starttls => SmtpTransport::starttls_relay(&server.host).map_err(explain)?,
        Security::None => SmtpTransport::builder_dangerous(&server.host),
    };
    // The limit holds for each step of the dialogue.
    let mut builder =
        builder.port(server.port).timeout(Some(time_limit / 2)).hello_name(ClientId::Domain(domain));
    if let Some((user, password)) = server.login.clone() {
        builder = builder.credentials(Credentials::new(user, password));
    }
    builder.build().send(&message).map(drop).map_err(explain)
}

/// With the sender's domain.
fn compose(from: &str, to: &str, news: &Notification) -> anyhow::Result<(Message, String)> {
    let (from, facts) = (from.parse::<Address>()?, news.facts());
    let domain = from.domain().to_owned();
    let rows = [("Time", Some(&*facts.time)), ("User", facts.user), ("Remark", facts.remark)];
    let rows = rows.into_iter().filter_map(|(what, text)| Some(format!("{what}: {}\n", text?)));
    let body =
        format!("{}\n\n{}\n`ride status {}` tells more.\n", facts.text, String::from_iter(rows), facts.job);
    let message = Message::builder()
        .message_id(Some(format!("<{}@{domain}>", facts.id)))
        .from(Mailbox::new(Some("RiDE".to_owned()), from))
        .to(Mailbox::new(None, to.parse()?))
        .subject(format!("RiDE: {}", facts.text))
        .header(ContentType::TEXT_PLAIN)
        .body(body)?;
    Ok((message, domain))
}

/// A repeated mail has the same `Message-ID`, so one that may have been taken is worth sending again too.
fn explain(error: Error) -> Undelivered {
    let is_final = error.is_permanent() || error.is_tls() || error.is_client();
    Undelivered { cause: format!("the mail server did not take it: {error}"), is_worth_repeating: !is_final }
}
