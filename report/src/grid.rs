//! A job's time in equal steps.

use std::ops::Range;

use ride_monitor::usage::{Micros, Span, Sums};

use crate::records::{Node, Piece, Records, seconds};

pub const STEPS: usize = 240;

/// A rate in each step.
pub type Profile = [f64; STEPS];

#[derive(Clone, Copy)]
pub struct Grid {
    start: Micros,
    /// That of a step, in microseconds.
    width: f64,
}

impl Grid {
    pub fn of(records: &Records) -> Self {
        Self { start: records.start, width: (records.end - records.start).max(1) as f64 / STEPS as f64 }
    }

    pub fn step_seconds(self) -> f64 {
        self.width / 1e6
    }

    /// The steps that a stretch of time touches, each with the part of the stretch that lies in it.
    pub fn spread(self, time: Range<Micros>) -> impl Iterator<Item = (usize, f64)> {
        let place = |time: Micros| (time as i128 - self.start as i128) as f64 / self.width;
        let (from, to) = (place(time.start), place(time.end.max(time.start)));
        let steps = (from as usize).min(STEPS - 1)..=(to as usize).min(STEPS - 1);
        let part = move |step: f64| match to > from {
            true => (to.min(step + 1.0) - from.max(step)).max(0.0) / (to - from),
            false => 1.0,
        };
        steps.map(move |step| (step, part(step as f64)))
    }

    /// The same, with the seconds that lie in each.
    pub fn overlaps(self, time: Range<Micros>) -> impl Iterator<Item = (usize, f64)> {
        let length = seconds(time.end.saturating_sub(time.start));
        self.spread(time).map(move |(step, part)| (step, part * length))
    }

    /// How much a second, if each amount is spread evenly over its time.
    pub fn rates(self, amounts: impl IntoIterator<Item = (Range<Micros>, f64)>) -> Profile {
        let mut rates = [0.0; STEPS];
        for (time, amount) in amounts {
            self.spread(time).for_each(|(step, part)| rates[step] += amount * part / self.step_seconds());
        }
        rates
    }

    /// How many at once, of something that the pieces' sums give as a time.
    pub fn loads<'a>(
        self,
        pieces: impl IntoIterator<Item = &'a Piece>,
        time: impl Fn(&Sums) -> Micros,
    ) -> Profile {
        self.rates(
            pieces.into_iter().map(|Piece { span, .. }| (span.start..span.end, seconds(time(&span.sums)))),
        )
    }

    /// The slots of a node that other jobs left to this one.
    pub fn available(self, records: &Records, node: &Node) -> Profile {
        let own = node.stays.iter().map(|(stay, slots)| {
            let time = stay.start.min(records.end)..stay.end.min(records.end);
            (time.clone(), seconds(time.end.saturating_sub(time.start)) * f64::from(*slots))
        });
        let taken = |span: &Span| (span.start..span.end, -seconds(span.sums.held));
        self.rates(own.chain(node.others.iter().map(taken))).map(|slots| slots.max(0.0))
    }
}

pub fn add(sum: Profile, more: Profile) -> Profile {
    std::array::from_fn(|step| sum[step] + more[step])
}
