//! Telling once that a condition has lasted.

use std::time::Duration;

/// It fires when its condition has held for some time, and can fire again once that has been false for as long.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trigger {
    has_fired: bool,
    /// For how long the samples have spoken against `has_fired`.
    contrary: Duration,
}

impl Trigger {
    /// Takes a sample of this length, and returns whether it fires. One that lacks the sensor only breaks a run.
    pub fn observe(&mut self, holds: Option<bool>, length: Duration, lasting: Duration) -> bool {
        if holds != Some(!self.has_fired) {
            self.contrary = Duration::ZERO;
            return false;
        }
        self.contrary = self.contrary.saturating_add(length);
        let turns = self.contrary >= lasting;
        if turns {
            *self = Self { has_fired: !self.has_fired, contrary: Duration::ZERO };
        }
        turns && self.has_fired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_fires_once_for_each_crossing_that_lasts() {
        let (mut trigger, second) = (Trigger::default(), Duration::from_secs(1));
        let mut fire = |sample| {
            let holds = (sample != '?').then_some(sample == '^');
            if trigger.observe(holds, second, 2 * second) { '!' } else { ' ' }
        };
        let fired = String::from_iter("^_^?^^^^_^^???^^__^^".chars().map(&mut fire));
        assert_eq!(fired, "     !             !");
    }
}
