//! `config` and `alerts`: the network's settings, and what they have raised.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use ride_monitor::alerts::Alert;
use ride_monitor::config::{Settings, TEXT_BYTES_MAX};
use ride_site::{Reply, Request};
use serde_json::{Value, json};

use crate::args::Place;
use crate::error::{Error, Result};
use crate::input;
use crate::output::{note, print, print_json};
use crate::target::{self, Target};
use crate::text::{self, table};

#[derive(Subcommand)]
pub enum Command {
    /// Replace the settings of the whole network with a TOML file, or with - for standard input
    Set { file: PathBuf },
    /// Check such a file, and change nothing
    Check { file: PathBuf },
    /// Print the settings that are in force, with any secrets in them
    Show,
}

pub async fn config(place: &Place, command: Command, json: bool) -> Result<()> {
    let (settings, outcome) = match command {
        Command::Check { file } => (read(&file)?, "the settings are sound"),
        Command::Set { file } => {
            let settings = read(&file)?;
            // Not a run's nodes, which start again for each query, and would then raise alerts.
            match target::node(place).await?.request(Request::Configure(settings.text.clone())).await? {
                Reply::Done => (settings, "the network has its new settings"),
                other => return Err(Error::from_reply(other)),
            }
        }
        Command::Show => {
            return match ask(place, Request::Configuration).await? {
                Reply::Configuration(text) if json => print_json(&json!({ "text": text })),
                Reply::Configuration(text) => print(text),
                other => Err(Error::from_reply(other)),
            };
        }
    };
    let Settings { interval, plug_ins, alerts, queues, .. } = settings;
    let queues = Vec::from_iter(queues.by_name.keys());
    if json {
        let plug_ins = Vec::from_iter(plug_ins.iter().map(|plug_in| &plug_in.name));
        let alerts = Vec::from_iter(alerts.iter().map(|rule| &rule.name));
        return print_json(
            &json!({ "interval": interval.as_secs_f64(), "plugins": plug_ins, "alerts": alerts, "queues": queues }),
        );
    }
    let (plug_ins, alerts) = (text::count(plug_ins.len(), "plug-in"), text::count(alerts.len(), "alert"));
    let queues = if queues.is_empty() { String::new() } else { text::count(queues.len(), "queue") + ", " };
    note(&format!(
        "{outcome}: {queues}a sample every {}, {plug_ins} and {alerts}",
        humantime::format_duration(interval)
    ));
    Ok(())
}

pub async fn alerts(place: &Place, json: bool) -> Result<()> {
    let alerts = match ask(place, Request::Alerts).await? {
        Reply::Alerts(alerts) => alerts,
        other => return Err(Error::from_reply(other)),
    };
    if json {
        return print_json(&Vec::from_iter(alerts.iter().map(alert_json)));
    }
    let row = |Alert { at, rule, delivery, message, .. }: &Alert| {
        let message = delivery.fault().map_or_else(|| message.clone(), |fault| format!("{message}; {fault}"));
        [text::date(at / 1000), rule.clone(), delivery.name().to_owned(), message]
    };
    print(table(["TIME", "ALERT", "DELIVERY", "WHAT"], alerts.iter().map(row)))
}

pub fn alert_json(alert: &Alert) -> Value {
    let mut value = json!(alert.facts());
    value["value"] = json!(alert.value.map(crate::sensors::number));
    value["delivery"] = json!(alert.delivery.name());
    value["fault"] = json!(alert.delivery.fault());
    value
}

fn read(file: &Path) -> Result<Settings> {
    let (name, bytes) = input::read(file, TEXT_BYTES_MAX, "the settings")?;
    let text = String::from_utf8(bytes).map_err(|_| "it is not text in UTF-8".to_owned());
    text.and_then(|text| Settings::parse(&text))
        .map_err(|flaw| Error::refused(format!("cannot use the settings {name}: {flaw}")))
}

async fn ask(place: &Place, request: Request) -> Result<Reply> {
    Target::find(place).await?.ask_live(async |contact| contact.request(request).await).await
}
