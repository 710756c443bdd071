//! The slot time that users have had, fading with age. Every voter must reach the same figures, so none is a float.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A half-life has so many steps, each of which leaves so many thousandths.
const STEPS: u128 = 8;
const LEFT_BY_A_STEP: u32 = 917;

/// Less than this is forgotten.
const LEAST: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Since the Unix epoch.
    at: Duration,
    by_user: BTreeMap<String, Duration>,
}

impl Usage {
    pub fn of(&self, user: &str) -> Duration {
        self.by_user.get(user).copied().unwrap_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, Duration)> {
        self.by_user.iter().map(|(user, time)| (user.as_str(), *time))
    }

    pub fn add(&mut self, user: &str, time: Duration) {
        self.by_user.insert(user.to_owned(), self.of(user).saturating_add(time));
    }

    /// A clock that goes back takes nothing away, and neither does its first reading.
    pub fn fade(&mut self, now: Duration, half_life: Duration) {
        let step = |time: Duration| time.as_millis() * STEPS / half_life.as_millis().max(1);
        let steps = if self.at.is_zero() { 0 } else { step(now).saturating_sub(step(self.at)) };
        self.at = now;
        self.by_user.retain(|_, time| {
            for _ in 0..steps {
                *time = *time / 1000 * LEFT_BY_A_STEP;
                if *time < LEAST {
                    return false;
                }
            }
            true
        });
    }
}
