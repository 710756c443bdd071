//! Finding the repeats with the shortest periods.
//!
//! A repeat of period p covers a multiple of p, and from there it matches its next round for at least half a period,
//! forwards or backwards. So a period costs n/p comparisons of hashes, and all periods n log n. A hash only saves
//! work: what it finds is compared symbol by symbol.

use super::Symbol;

/// Hashes are modulo this prime.
const PRIME: u64 = (1 << 61) - 1;
const BASE: u64 = 0x0bad_5eed_1234_5679;
/// For a shorter period, comparing the symbols is as quick as comparing hashes.
const HASHED_PERIOD_MIN: usize = 32;

pub struct Repeat {
    pub start: usize,
    pub period: usize,
    pub count: usize,
}

/// Those of the lowest band of periods from 2^k to 2^(k+1) that has any. They are in order, and do not overlap.
pub fn shortest(symbols: &[Symbol]) -> Vec<Repeat> {
    let (mut found, mut is_taken, mut hashes) = (Vec::new(), vec![false; symbols.len()], None);
    // That of half the period.
    let mut power = 1;
    for period in 1..=symbols.len() / 2 {
        if period.is_power_of_two() && !found.is_empty() {
            break;
        }
        if period == HASHED_PERIOD_MIN {
            hashes = Some(Hashes::new(symbols));
        }
        let (half, mut anchor) = (period / 2, 0);
        if period.is_multiple_of(2) {
            power = multiply(power, BASE);
        }
        while anchor + period < symbols.len() {
            let is_equal =
                |at: &usize| symbols[*at] == symbols[at + period] && !is_taken[*at] && !is_taken[at + period];
            let may_repeat = |hashes: &Hashes| {
                let is_alike = |at: usize| {
                    at + period + half <= symbols.len()
                        && hashes.of(at, half, power) == hashes.of(at + period, half, power)
                };
                is_alike(anchor) || (anchor + 1).checked_sub(half).is_some_and(is_alike)
            };
            let mut end = anchor + 1;
            if is_equal(&anchor) && hashes.as_ref().is_none_or(may_repeat) {
                let start = anchor - (0..anchor).rev().take_while(is_equal).count();
                end = anchor + (anchor..symbols.len() - period).take_while(is_equal).count();
                let count = (end - start) / period + 1;
                if count > 1 {
                    is_taken[start..start + period * count].fill(true);
                    found.push(Repeat { start, period, count });
                }
            }
            anchor = end.next_multiple_of(period);
        }
    }
    found.sort_by_key(|repeat| repeat.start);
    found
}

/// That of each prefix.
struct Hashes(Vec<u64>);

impl Hashes {
    fn new(symbols: &[Symbol]) -> Self {
        let prefixes = symbols.iter().scan(0, |hash, &symbol| {
            *hash = (multiply(*hash, BASE) + u64::from(symbol)) % PRIME;
            Some(*hash)
        });
        Self([0].into_iter().chain(prefixes).collect())
    }

    /// `power` is that of the length.
    fn of(&self, start: usize, length: usize, power: u64) -> u64 {
        (self.0[start + length] + PRIME - multiply(self.0[start], power)) % PRIME
    }
}

fn multiply(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    ((product >> 61) as u64 + (product as u64 & PRIME)) % PRIME
}
