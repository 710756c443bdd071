//! The limits on guessing passwords. Every guess is charged before it is checked, and one that was right is refunded.
//!
//! One address cannot use up an account's allowance, since its own for that account fills more slowly. Many together can,
//! so that does not hold for an address from which the account has signed in.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Denial, Ground};

const KNOWN_SOURCES_MAX: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// A try at an account's password. Whether the account exists makes no difference here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guess {
    pub user: String,
    /// Stands for its address, or for all that one machine could choose from.
    pub source: u128,
}

#[derive(Default)]
pub struct Throttle {
    /// When each allowance will be full again.
    full_at: BTreeMap<Allowance, Duration>,
    /// Where each account last signed in from.
    known: BTreeMap<String, VecDeque<u128>>,
    next_sweep: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Allowance {
    Pair(u128, String),
    Source(u128),
    Account(String),
}

impl Allowance {
    /// How many guesses it holds, and how long it takes to gain one.
    fn rate(&self) -> (u32, Duration) {
        let (guesses, seconds) = match self {
            Self::Pair(..) => (5, 15),
            Self::Source(_) => (30, 2),
            Self::Account(_) => (20, 3),
        };
        (guesses, Duration::from_secs(seconds))
    }
}

impl Throttle {
    /// A guess that is turned away costs nothing, so a wait never grows.
    pub fn charge(&mut self, guess: &Guess, now: Duration) -> Result<(), Denial> {
        if self.next_sweep <= now {
            self.full_at.retain(|_, full_at| now < *full_at);
            self.next_sweep = now + SWEEP_INTERVAL;
        }
        let debt =
            |allowance| self.full_at.get(allowance).map_or(Duration::ZERO, |at| at.saturating_sub(now));
        let wait = |allowance| {
            let (guesses, step) = Allowance::rate(allowance);
            debt(allowance).saturating_sub(step * (guesses - 1))
        };
        let allowances = self.allowances(guess);
        if let Some(wait) = allowances.iter().map(wait).max().filter(|wait| !wait.is_zero()) {
            let cause = format!("too many wrong passwords; try again in {} s", wait.as_secs_f64().ceil());
            return Err(Denial::new(Ground::Throttled, cause));
        }
        for allowance in allowances {
            let (_, step) = allowance.rate();
            let full_at = self.full_at.entry(allowance).or_default();
            *full_at = now.max(*full_at) + step;
        }
        Ok(())
    }

    pub fn refund(&mut self, guess: &Guess) {
        for allowance in self.allowances(guess) {
            let (_, step) = allowance.rate();
            self.full_at.entry(allowance).and_modify(|full_at| *full_at = full_at.saturating_sub(step));
        }
        let known = self.known.entry(guess.user.clone()).or_default();
        known.retain(|&source| source != guess.source);
        known.push_front(guess.source);
        known.truncate(KNOWN_SOURCES_MAX);
    }

    fn allowances(&self, Guess { user, source }: &Guess) -> Vec<Allowance> {
        let is_known = self.known.get(user).is_some_and(|known| known.contains(source));
        let account = (!is_known).then(|| Allowance::Account(user.clone()));
        [Allowance::Pair(*source, user.clone()), Allowance::Source(*source)]
            .into_iter()
            .chain(account)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guess(user: &str, source: u128) -> Guess {
        Guess { user: user.to_owned(), source }
    }

    fn passed(throttle: &mut Throttle, second: u64, guesses: impl Iterator<Item = Guess>) -> usize {
        guesses.filter(|guess| throttle.charge(guess, Duration::from_secs(second)).is_ok()).count()
    }

    #[test]
    fn guesses_are_limited_by_address_by_account_and_by_both() {
        let at_once = |guesses: fn(u128) -> Guess| passed(&mut Throttle::default(), 0, (0..100).map(guesses));
        assert_eq!(at_once(|_| guess("analyst", 1)), 5);
        assert_eq!(at_once(|n| guess(&format!("user-{n}"), 1)), 30);
        assert_eq!(at_once(|n| guess("analyst", n)), 20);
    }

    #[test]
    fn right_passwords_are_never_limited() {
        let (mut throttle, right) = (Throttle::default(), guess("analyst", 1));
        for _ in 0..100 {
            throttle.charge(&right, Duration::ZERO).unwrap();
            throttle.refund(&right);
        }
    }

    #[test]
    fn a_stranger_who_never_stops_does_not_lock_the_user_out() {
        let mut throttle = Throttle::default();
        let tried: usize =
            (0..600).map(|at| passed(&mut throttle, at, (0..9).map(|_| guess("analyst", 1)))).sum();
        assert_eq!(tried, 5 + 599 / 15);
        assert_eq!(passed(&mut throttle, 599, [guess("analyst", 2)].into_iter()), 1);
        throttle.refund(&guess("analyst", 2));

        passed(&mut throttle, 600, (10..99).map(|source| guess("analyst", source)));
        assert_eq!(passed(&mut throttle, 600, [guess("analyst", 3)].into_iter()), 0);
        assert_eq!(passed(&mut throttle, 600, [guess("analyst", 2)].into_iter()), 1);
        assert_eq!(passed(&mut throttle, 603, [guess("analyst", 3)].into_iter()), 1);
    }
}
