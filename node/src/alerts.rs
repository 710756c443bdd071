//! One try at delivering an alert or a notification. Whether there is another is for the site to say.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use ride_executors::End;
use ride_monitor::alerts::{Action, Alert};
use ride_monitor::config::Program;
use ride_site::{Event, Matter, Parcel, Undelivered};
use serde::Serialize;
use serde_json::Value;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Error, Timeout};

use crate::driver::Report;
use crate::errand::{self, Errand, Started};
use crate::mail;

pub struct Notifier {
    /// The node's folder, as an absolute path.
    pub dir: PathBuf,
    pub report: Report,
}

impl Notifier {
    /// Returns at once.
    pub fn notify(&self, parcel: Arc<Parcel>) {
        let (dir, report, number) = (self.dir.clone(), self.report.clone(), parcel.number);
        let deliver = move || {
            let (Parcel { matter, action, .. }, limit) = (&*parcel, parcel.time_limit);
            let result = match (action, matter) {
                (Action::Post(url), Matter::Alert(alert)) => post(url, &parcel, &alert.facts()),
                (Action::Post(url), Matter::Notification(news)) => post(url, &parcel, &news.facts()),
                (Action::Run(program), Matter::Alert(alert)) => run(program, dir, alert, limit),
                (Action::Mail(server, to), Matter::Notification(news)) => mail::send(server, to, news, limit),
                _ => Err(miss("it cannot be delivered in that way", false)),
            };
            report(Event::Notified { number, result });
        };
        if let Err(error) = thread::Builder::new().name("alert".into()).spawn(deliver) {
            (self.report)(Event::Notified { number, result: Err(miss(error.to_string(), true)) });
        }
    }
}

fn miss(cause: impl Into<String>, is_worth_repeating: bool) -> Undelivered {
    Undelivered { cause: cause.into(), is_worth_repeating }
}

/// The facts are on standard input, and each in a variable.
fn run(program: &Program, dir: PathBuf, alert: &Alert, limit: Duration) -> Result<(), Undelivered> {
    let facts = serde_json::to_string(&alert.facts()).unwrap_or_default();
    let fields: serde_json::Map<_, _> = serde_json::from_str(&facts).unwrap_or_default();
    let variable = |(field, value): (String, Value)| {
        let name = if field == "alert" { "RIDE_ALERT".to_owned() } else { format!("RIDE_ALERT_{field}") };
        let text = match value {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        (name.to_uppercase(), text)
    };
    let (name, variables) = (format!("alert-{}", alert.rule), fields.into_iter().map(variable).collect());
    let Started { mut supervisor, mut input, output, errors } =
        (Errand { name, program: program.clone(), dir, variables, awaits_children: true })
            .start()
            .map_err(|error| miss(format!("its command cannot be started: {error}"), true))?;
    let (stopper, (ended, end_came)) = (supervisor.stopper(), mpsc::channel::<()>());
    let (_, last_words) = (errand::last_line(output), errand::last_line(errors));
    let line = format!("{facts}\n");
    let watch = move || {
        // The command need not read it, and it fits in the pipe.
        input.write_all(line.as_bytes()).ok();
        drop(input);
        end_came.recv_timeout(limit).ok();
        stopper.stop();
    };
    thread::Builder::new()
        .name("alert-watch".into())
        .spawn(watch)
        .map_err(|error| miss(error.to_string(), false))?;
    let end = supervisor.await_end();
    drop(ended);
    match end {
        End::Exited(0) => Ok(()),
        End::Stopped => Err(miss(format!("its command was stopped after {} s", limit.as_secs()), false)),
        end => Err(miss(format!("its command failed: {}", errand::outcome(&end, &last_words)), false)),
    }
}

fn post(url: &str, parcel: &Parcel, facts: &impl Serialize) -> Result<(), Undelivered> {
    let facts = serde_json::to_string(facts).unwrap_or_default();
    #[expect(deprecated, reason = "the other provider, with post-quantum key exchange, is a large C library")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(parcel.time_limit))
        .timeout_resolve(Some(parcel.time_limit / 4))
        .timeout_connect(Some(parcel.time_limit / 4))
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("ride/", env!("CARGO_PKG_VERSION")));
    let request = config.build().new_agent().post(url).content_type("application/json");
    let status = request.header("Idempotency-Key", parcel.matter.id()).send(facts).map_err(explain)?.status();
    let is_unavailable = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    status
        .is_success()
        .then_some(())
        .ok_or_else(|| miss(format!("its webhook answered {status}"), is_unavailable))
}

/// In words of our own, since the library's may quote the URL.
fn explain(error: Error) -> Undelivered {
    use ErrorKind::{AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable};
    let unreached = |why: &str| miss(format!("its webhook cannot be reached: {why}"), true);
    match error {
        Error::HostNotFound | Error::Timeout(Timeout::Resolve) => unreached("its host is not found"),
        Error::ConnectionFailed | Error::ConnectProxyFailed(_) | Error::Timeout(Timeout::Connect) => {
            unreached("no connection could be made")
        }
        Error::Io(error)
            if matches!(
                error.kind(),
                ConnectionRefused | HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable
            ) =>
        {
            unreached(&error.kind().to_string())
        }
        // The standard library gives a failed look-up no kind of its own.
        Error::Io(error) if error.to_string().starts_with("failed to lookup address") => {
            unreached("its host is not found")
        }
        Error::BadUri(_) | Error::Http(_) => miss("its webhook's URL is malformed", false),
        Error::Timeout(_) => miss("its webhook did not answer in time, and may have had it", false),
        Error::Rustls(error) => miss(format!("its webhook's TLS failed: {error}"), false),
        Error::Io(error) if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
            miss(format!("its webhook's TLS failed: {error}"), false)
        }
        _ => miss("its webhook gave no proper answer, and may have had it", false),
    }
}
