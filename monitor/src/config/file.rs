//! Reading and checking the text of the settings.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::mail::{MailTable, WebhooksTable};
use super::queues::{QueueTable, QueuesTable};
use super::{PlugIn, Program, Settings, Tags};
use crate::alerts::{Action, Cause, Comparison, Rule, Threshold};
use crate::sensors::lines::is_name;
use crate::sensors::names::{self, SENSORS, Unit};

const VERSION: u32 = 1;
const PLUG_INS_MAX: usize = 32;
const ALERTS_MAX: usize = 256;
const NAME_BYTES_MAX: usize = 64;
const INTERVALS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(60);
const LASTING: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(7 * 24 * 3600);
const HOLDS: Duration = Duration::from_secs(60);

/// The byte at which the text is wrong, and how.
pub(super) struct Flaw(pub usize, pub String);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    sensors: SensorsTable,
    mail: Option<MailTable>,
    webhooks: WebhooksTable,
    plugin: BTreeMap<Spanned<String>, PlugInTable>,
    alert: BTreeMap<Spanned<String>, AlertTable>,
    queues: QueuesTable,
    queue: BTreeMap<Spanned<String>, QueueTable>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SensorsTable {
    interval: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PlugInTable {
    command: Option<Spanned<Command>>,
    script: Option<Spanned<String>>,
    holds: Option<Spanned<String>>,
    tags: Tags,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AlertTable {
    when: Option<Spanned<String>>,
    #[serde(rename = "for")]
    lasting: Option<Spanned<String>>,
    command: Option<Spanned<Command>>,
    script: Option<Spanned<String>>,
    webhook: Option<Spanned<String>>,
    tags: Tags,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is a text for bash, or a list of words")]
enum Command {
    Shell(String),
    Words(Vec<String>),
}

pub(super) fn read(text: &str) -> Result<Settings, Flaw> {
    let file: File = toml::from_str(text)
        .map_err(|error| Flaw(error.span().map_or(0, |span| span.start), error.message().to_owned()))?;
    if let Some(version) = file.version.filter(|version| *version.get_ref() != VERSION) {
        return Err(flaw(&version, format!("this program reads only `version = {VERSION}`")));
    }
    let mut settings = Settings { text: text.to_owned(), ..Settings::default() };
    settings.interval = duration(file.sensors.interval, INTERVALS)?.unwrap_or(settings.interval);
    settings.mail = file.mail.map(MailTable::read).transpose()?;
    settings.webhooks = file.webhooks.read()?;
    settings.queues = file.queues.read(file.queue)?;
    for (name, table) in file.plugin {
        check_name(&name, "plug-ins", settings.plug_ins.len(), PLUG_INS_MAX)?;
        settings.plug_ins.push(plug_in(name, table)?);
    }
    for (name, table) in file.alert {
        check_name(&name, "alerts", settings.alerts.len(), ALERTS_MAX)?;
        settings.alerts.push(rule(name, table, &settings.plug_ins)?);
    }
    Ok(settings)
}

pub(super) fn flaw<T>(at: &Spanned<T>, cause: impl Into<String>) -> Flaw {
    Flaw(at.span().start, cause.into())
}

pub(super) fn check_name(name: &Spanned<String>, what: &str, count: usize, most: usize) -> Result<(), Flaw> {
    let text = name.get_ref();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_plain || !(1..=NAME_BYTES_MAX).contains(&text.len()) {
        return Err(flaw(name, format!("a name has up to {NAME_BYTES_MAX} letters, digits, `_` and `-`")));
    }
    if count >= most {
        return Err(flaw(name, format!("there are more than {most} {what}")));
    }
    Ok(())
}

pub(super) fn duration(
    text: Option<Spanned<String>>,
    bounds: RangeInclusive<Duration>,
) -> Result<Option<Duration>, Flaw> {
    let Some(text) = text else { return Ok(None) };
    let duration = ride_closure::parse_duration(text.get_ref())
        .ok()
        .ok_or_else(|| flaw(&text, "write the time with a unit, like 500ms, 90s or 5m"))?;
    let [least, most] = [bounds.start(), bounds.end()].map(|bound| humantime::format_duration(*bound));
    let is_within = bounds.contains(&duration);
    is_within
        .then_some(Some(duration))
        .ok_or_else(|| flaw(&text, format!("the time must be from {least} to {most}")))
}

fn plug_in(name: Spanned<String>, table: PlugInTable) -> Result<PlugIn, Flaw> {
    let start = format!("{}.", name.get_ref());
    if SENSORS.iter().any(|sensor| sensor.name.starts_with(&start)) {
        return Err(flaw(&name, format!("every node has sensors named `{start}…`; choose another name")));
    }
    let program = program(table.command, table.script)?;
    Ok(PlugIn {
        program: program.ok_or_else(|| flaw(&name, "a plug-in needs a `command` or a `script`"))?,
        holds: duration(table.holds, *INTERVALS.start()..=*LASTING.end())?.unwrap_or(HOLDS),
        tags: table.tags,
        name: name.into_inner(),
    })
}

fn program(
    command: Option<Spanned<Command>>,
    script: Option<Spanned<String>>,
) -> Result<Option<Program>, Flaw> {
    match (command, script) {
        (None, None) => Ok(None),
        (Some(_), Some(script)) => Err(flaw(&script, "give a `command` or a `script`, not both")),
        (Some(command), None) => match command.get_ref() {
            Command::Shell(text) if !text.trim().is_empty() => Ok(Some(Program::Shell(text.clone()))),
            Command::Words(words) if words.first().is_some_and(|first| !first.is_empty()) => {
                Ok(Some(Program::Command(words[0].clone(), words[1..].to_vec())))
            }
            _ => Err(flaw(&command, "the command is empty")),
        },
        (None, Some(script)) => {
            let text = script.get_ref().trim_start();
            let first = text.lines().next().and_then(|line| line.strip_prefix("#!")).map(str::trim);
            let first = first.filter(|line| !line.is_empty()).ok_or_else(|| {
                flaw(&script, "a script begins with a line such as `#!/usr/bin/env python3`")
            })?;
            // As the kernel reads that line.
            let (interpreter, argument) = first
                .split_once([' ', '\t'])
                .map_or((first, None), |(first, rest)| (first, Some(rest.trim())));
            let (interpreter, argument) = (interpreter.to_owned(), argument.map(str::to_owned));
            Ok(Some(Program::Script { text: text.to_owned(), interpreter, argument }))
        }
    }
}

fn rule(name: Spanned<String>, table: AlertTable, plug_ins: &[PlugIn]) -> Result<Rule, Flaw> {
    let when = table.when.ok_or_else(|| flaw(&name, "an alert needs a `when`"))?;
    let cause = match (when.get_ref().trim(), table.lasting) {
        ("lost" | "returned", Some(lasting)) => {
            return Err(flaw(&lasting, "`for` goes only with a threshold"));
        }
        ("lost", None) => Cause::Lost,
        ("returned", None) => Cause::Returned,
        (text, lasting) => {
            let lasting = duration(lasting, LASTING)?.unwrap_or_default();
            Cause::Threshold(threshold(text, lasting, plug_ins).map_err(|cause| flaw(&when, cause))?)
        }
    };
    let action = match (program(table.command, table.script)?, table.webhook) {
        (Some(program), None) => Action::Run(program),
        (None, Some(url)) if is_url(url.get_ref()) => Action::Post(url.into_inner()),
        (None, Some(url)) => {
            return Err(flaw(&url, "a webhook is a URL such as https://HOST/PATH, with no spaces"));
        }
        (Some(_), Some(url)) => return Err(flaw(&url, "give a program or a `webhook`, not both")),
        (None, None) => return Err(flaw(&name, "an alert needs a `command`, a `script` or a `webhook`")),
    };
    Ok(Rule { name: name.into_inner(), cause, action, tags: table.tags })
}

pub(crate) fn is_url(text: &str) -> bool {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    let authority =
        rest.and_then(|rest| rest.split(['/', '?', '#']).next()?.rsplit('@').next()).unwrap_or("");
    let (host, port) =
        authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((authority, "0"));
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<core::net::Ipv6Addr>().is_ok(),
        None => {
            !host.is_empty()
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        }
    };
    is_host && port.parse::<u16>().is_ok() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn threshold(text: &str, lasting: Duration, plug_ins: &[PlugIn]) -> Result<Threshold, String> {
    let split = |(sign, comparison): (&str, _)| text.split_once(sign).map(|sides| (sides, comparison));
    let ((sensor, limit), comparison) = (Comparison::SIGNS.into_iter().find_map(split))
        .ok_or("`when` is `lost`, `returned`, or a threshold such as `memory.full > 90%`")?;
    let (sensor, limit) = (sensor.trim(), limit.trim());
    let unit = names::sensor(sensor).map(|sensor| sensor.unit);
    let is_of_plug_in = sensor
        .split_once('.')
        .is_some_and(|(name, value)| is_name(value) && plug_ins.iter().any(|plug_in| plug_in.name == name));
    if unit.is_none() && !is_of_plug_in {
        return Err(format!(
            "there is no sensor `{sensor:.80}`; `ride sensors` lists them, and a plug-in's are named PLUGIN.VALUE"
        ));
    }
    let has_parts = ["disk.", "nfs.", "net.", "gpu."].iter().any(|start| sensor.starts_with(start));
    if let (whole, Some(_)) = names::split(sensor)
        && !has_parts
    {
        return Err(format!("{whole} has no parts"));
    }
    let value = match (limit.strip_suffix('%'), unit) {
        (Some(percent), Some(Unit::Share) | None) => {
            percent.trim().parse().ok().map(|percent: f32| percent / 100.0)
        }
        (_, Some(Unit::Seconds)) => ride_closure::parse_duration(limit).ok().map(|time| time.as_secs_f32()),
        // The unit of a plug-in's value is unknown, and `5m` may be meant as a time.
        (_, None) if limit.contains(char::is_lowercase) => None,
        (_, Some(Unit::Bytes | Unit::BytesPerSecond) | None) => {
            ride_closure::parse_size(limit).map(|bytes| bytes as f32)
        }
        _ => None,
    };
    let value = limit.parse::<f32>().ok().or(value).filter(|value| value.is_finite()).ok_or_else(|| {
        let example = match unit {
            Some(Unit::Share) => "90% or 0.9",
            Some(Unit::Seconds) => "20ms",
            Some(Unit::Bytes | Unit::BytesPerSecond) => "500M or 10G",
            _ => "4 or 0.5",
        };
        format!("`{limit:.40}` is no value of {sensor}; write it like {example}")
    })?;
    if unit == Some(Unit::Share) && !(0.0..=1.0).contains(&value) {
        return Err(format!("{sensor} is a share from 0 to 1; write it like 90% or 0.9"));
    }
    Ok(Threshold { sensor: sensor.to_owned(), comparison, limit: value, lasting })
}
