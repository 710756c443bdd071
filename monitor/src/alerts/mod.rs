//! Alerts: the rules that raise them, and what they say.

mod trigger;

use std::time::Duration;

use ride_overlay::NodeId;
use serde::{Deserialize, Serialize};

pub use self::trigger::Trigger;
use crate::config::{MailServer, Program, Tags};
use crate::sensors::{Millis, names};

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub name: String,
    pub cause: Cause,
    pub action: Action,
    /// Of the nodes that it watches.
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Threshold(Threshold),
    Lost,
    Returned,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Threshold {
    pub sensor: String,
    pub comparison: Comparison,
    pub limit: f32,
    pub lasting: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    AtLeast,
    AtMost,
    Above,
    Below,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Run(Program),
    /// To this URL, which may be a secret.
    Post(String),
    /// To this address.
    Mail(MailServer, String),
}

/// It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// No other has it, and a repeated delivery has the same.
    pub id: String,
    pub rule: String,
    pub kind: Kind,
    pub at: Millis,
    pub node: NodeId,
    pub host: String,
    pub cluster: String,
    /// These two are a threshold's.
    pub sensor: Option<String>,
    pub value: Option<f32>,
    pub message: String,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Threshold,
    Lost,
    Returned,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    Pending,
    Delivered,
    Failed(String),
}

/// What a command or a webhook is told of an alert, as JSON.
#[derive(Serialize)]
pub struct Facts<'a> {
    pub id: &'a str,
    pub alert: &'a str,
    pub kind: Kind,
    pub time: String,
    pub node: String,
    pub host: &'a str,
    pub cluster: &'a str,
    pub sensor: Option<&'a str>,
    pub value: Option<f32>,
    /// Chat services show a field of this name.
    pub text: &'a str,
}

impl Comparison {
    /// None begins with one that comes before it.
    pub const SIGNS: [(&str, Self); 4] =
        [(">=", Self::AtLeast), ("<=", Self::AtMost), (">", Self::Above), ("<", Self::Below)];
}

impl Threshold {
    pub fn is_crossed_by(&self, value: f32) -> bool {
        match self.comparison {
            Comparison::AtLeast => value >= self.limit,
            Comparison::AtMost => value <= self.limit,
            Comparison::Above => value > self.limit,
            Comparison::Below => value < self.limit,
        }
    }

    /// What follows the name of the node in a sentence.
    pub fn tell(&self, value: f32) -> String {
        let how = match self.comparison {
            Comparison::AtLeast => "at least",
            Comparison::AtMost => "at most",
            Comparison::Above => "above",
            Comparison::Below => "below",
        };
        let (sensor, [value, limit]) =
            (&self.sensor, [value, self.limit].map(|v| names::show(&self.sensor, v)));
        match self.lasting {
            Duration::ZERO => format!("has {sensor} at {value}, which is {how} {limit}"),
            time => {
                format!("has {sensor} at {value}, and {how} {limit} for {}", humantime::format_duration(time))
            }
        }
    }
}

impl Alert {
    pub fn facts(&self) -> Facts<'_> {
        Facts {
            id: &self.id,
            alert: &self.rule,
            kind: self.kind,
            time: crate::sensors::date(self.at),
            node: self.node.to_string(),
            host: &self.host,
            cluster: &self.cluster,
            sensor: self.sensor.as_deref(),
            value: self.value,
            text: &self.message,
        }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Threshold => "threshold",
            Self::Lost => "lost",
            Self::Returned => "returned",
        }
    }
}

impl Delivery {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Failed(_) => "failed",
        }
    }

    pub fn fault(&self) -> Option<&str> {
        if let Self::Failed(cause) = self { Some(cause) } else { None }
    }
}
