//! Folding the repeats in a sequence of events: `a b c b c d` is `a (b c)^2 d`.
//!
//! Each round replaces the repeats with the shortest periods by new symbols, which later rounds fold like any other.

mod notation;
mod repeats;

use rustc_hash::FxHashMap;

pub use self::notation::unfold;
use self::repeats::Repeat;

/// A round nests the fold at most one level deeper.
const ROUNDS_MAX: usize = 200;
const WIDENED_MAX: usize = 8;

/// A position in [`Folded::events`], or past those in [`Folded::loops`].
type Symbol = u32;

pub struct Folded<'e> {
    events: Vec<&'e str>,
    /// Each a body with its count.
    loops: Vec<(Vec<Symbol>, u64)>,
    top: Vec<Symbol>,
}

/// It takes fewer than 2^31 events.
pub fn fold<'e>(events: impl IntoIterator<Item = &'e str>) -> Folded<'e> {
    Folded::new(events, true)
}

/// A statement `model` that accepts these events, with any count for each loop. The error is an event that cannot stand in one.
pub fn draft_model<'e>(events: impl IntoIterator<Item = &'e str>) -> Result<String, &'e str> {
    let folded = Folded::new(events, false);
    match folded.events.iter().find(|event| !crate::is_family(event)) {
        Some(event) => Err(event),
        None => Ok(format!("model = {folded};")),
    }
}

impl<'e> Folded<'e> {
    /// Without counts, each loop has the count 0, so that loops with one body are one symbol.
    fn new(sequence: impl IntoIterator<Item = &'e str>, has_counts: bool) -> Self {
        let (mut events, mut symbols) = (Vec::new(), FxHashMap::default());
        let symbol = |event| {
            *symbols.entry(event).or_insert_with(|| {
                events.push(event);
                (events.len() - 1) as Symbol
            })
        };
        let top = sequence.into_iter().map(symbol).collect();
        let (mut folded, mut known) = (Self { events, loops: Vec::new(), top }, FxHashMap::default());
        for _ in 0..ROUNDS_MAX {
            let repeats = repeats::shortest(&folded.top);
            if repeats.is_empty() {
                break;
            }
            let (old, mut at) = (std::mem::take(&mut folded.top), 0);
            for Repeat { start, period, count } in repeats {
                folded.top.extend(&old[at..start]);
                let (body, times) = (&old[start..start + period], if has_counts { count as u64 } else { 0 });
                let whole = match folded.as_loop(body[0]).filter(|_| period == 1) {
                    Some((inner, inner_times)) => (inner.clone(), inner_times * times),
                    None => (body.to_vec(), times),
                };
                let symbol = *known.entry(whole).or_insert_with_key(|whole| {
                    folded.loops.push(whole.clone());
                    (folded.events.len() + folded.loops.len() - 1) as Symbol
                });
                folded.top.push(symbol);
                at = start + period * count;
            }
            folded.top.extend(&old[at..]);
            if !has_counts {
                folded.widen(&known);
            }
        }
        folded
    }

    /// Takes a short body that stands alone for a loop of one round.
    fn widen(&mut self, loops: &FxHashMap<(Vec<Symbol>, u64), Symbol>) {
        let bodies = FxHashMap::from_iter(loops.iter().map(|((body, _), &symbol)| (&body[..], symbol)));
        let old = std::mem::take(&mut self.top);
        let mut rest = &old[..];
        while let Some(&first) = rest.first() {
            let body = (1..=WIDENED_MAX).find_map(|length| Some((*bodies.get(rest.get(..length)?)?, length)));
            let (symbol, length) = body.unwrap_or((first, 1));
            self.top.push(symbol);
            rest = &rest[length..];
        }
    }

    fn as_loop(&self, symbol: Symbol) -> Option<&(Vec<Symbol>, u64)> {
        self.loops.get((symbol as usize).checked_sub(self.events.len())?)
    }
}
