//! Writes a node's chronicle of a job, and keeps the job's clock there.
//!
//! Whether a try gets a span to itself is decided as it ends, and for good, since trails name only those that do.

use std::mem;
use std::time::Duration;

use ride_closure::Value;
use ride_overlay::Time;
use rustc_hash::FxHashMap;

use super::chronicle::step_bits;
use super::{Chronicle, Micros, NodeFacts, Single, Span, Stay, Sums, Trail, micros};

/// About so many tries of a job get a span to themselves, if they fail or are long enough for that not to slow them.
/// Its nodes share this number, and the next.
pub const SINGLES_PER_JOB: u32 = 20_000;
const SINGLE_TIME_MIN: Micros = 250;
/// So do the first few of each rule and order of length, which makes sure of stragglers and of a late rule.
const FIRSTS_PER_JOB: u32 = 100;
const FIRSTS_OF_FAILURES_FACTOR: u32 = 20;
const MERGED_PER_JOB: u32 = 4096;

/// A page follows its first news after a sixteenth of the job's age, within these bounds.
const PAGE_DELAYS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// Or after this long for each node, since many may send their copies to one.
const PAGE_DELAY_PER_NODE: Duration = Duration::from_millis(5);

pub struct Recorder {
    /// What to add to the site's time for the job's. It wraps.
    offset: Micros,
    nodes: u32,
    draft: Chronicle,
    step_bits: u32,
    /// The latest merged span of each slot and rule in the draft.
    open: FxHashMap<(Option<u32>, u32), usize>,
    /// How many spans to themselves each rule's tries have had, by their order of length. Failures have none.
    firsts: FxHashMap<(u32, Option<u32>), u32>,
    singles: u32,
    /// How many slots other jobs hold, and since when.
    others: (u32, Micros),
}

impl Recorder {
    /// The job's clock reads `clock` now, and the job has so many nodes.
    pub fn new(stay: Stay, node: NodeFacts, nodes: usize, now: Time, clock: Micros) -> Self {
        let nodes = u32::try_from(nodes).unwrap_or(u32::MAX).max(1);
        let draft = Chronicle {
            stay,
            node,
            pages: (0, 0),
            from: clock,
            until: clock,
            skew: 0,
            is_closed: false,
            merged_max: (MERGED_PER_JOB / nodes).max(32),
            rules: <_>::default(),
            spans: Vec::new(),
            others: Vec::new(),
            running: Vec::new(),
        };
        let (offset, (open, firsts)) = (clock.wrapping_sub(micros(now)), <_>::default());
        Self { offset, nodes, draft, step_bits: step_bits(0), open, firsts, singles: 0, others: (0, clock) }
    }

    /// A later generation has so many nodes.
    pub fn set_nodes(&mut self, nodes: usize) {
        self.nodes = u32::try_from(nodes).unwrap_or(u32::MAX).max(1);
    }

    pub fn stay(&self) -> Stay {
        self.draft.stay
    }

    #[inline]
    pub fn clock(&self, now: Time) -> Micros {
        micros(now).wrapping_add(self.offset)
    }

    /// Takes another node's reading. The job follows its fastest clock, so nothing happens before its cause.
    #[inline]
    pub fn catch_up(&mut self, now: Time, theirs: Micros) {
        self.offset = self.offset.wrapping_add(theirs.saturating_sub(self.clock(now)));
    }

    /// Whether the last page said that the node had done its part.
    pub fn is_closed(&self) -> bool {
        self.draft.is_closed
    }

    pub fn has_news(&self) -> bool {
        !self.draft.spans.is_empty()
    }

    pub fn page_delay(&self, now: Time) -> Duration {
        let age = Duration::from_micros(self.clock(now).saturating_sub(self.draft.from));
        (age / 16).clamp(PAGE_DELAYS.0, PAGE_DELAYS.1).max(PAGE_DELAY_PER_NODE * self.nodes)
    }

    /// Takes the span of one try, whose end the site has learnt of `at` this time. Gives its sequel.
    pub fn record(
        &mut self,
        mut span: Span,
        cause: &Trail,
        at: Micros,
        describe: impl FnOnce() -> Single,
    ) -> Trail {
        if self.admits(&span) {
            let anchor = Value::Int(self.singles.into()).mix_into(self.draft.stay.0.0) as u32;
            span.sequel = Trail { anchor: anchor.max(1), ..Trail::bare(at) };
            span.single = Some(Box::new(describe()));
            return self.draft.spans.push_mut(span).sequel;
        }
        span.sequel = cause.extended(at, span.length().saturating_sub(span.sums.transfer));
        let sequel = span.sequel;
        match self.open_span(span.slot, span.rule, span.end) {
            Some(open) => open.absorb(&span),
            None => {
                self.open.insert((span.slot, span.rule), self.draft.spans.len());
                self.draft.spans.push(span);
            }
        }
        sequel
    }

    /// The same for a closure that needed no slot. A site may do a million of those in a second.
    #[inline]
    pub fn record_instant(
        &mut self,
        rule: u32,
        is_done: bool,
        cause: &Trail,
        at: Micros,
        describe: impl FnOnce() -> Single,
    ) -> Trail {
        let wait = at.saturating_sub(cause.at);
        if is_done && let Some(open) = self.open_span(None, rule, at) {
            (open.end, open.sequel) = (at, cause.extended(at, 0));
            (open.sums.done, open.sums.wait) = (open.sums.done + 1, open.sums.wait.saturating_add(wait));
            return open.sequel;
        }
        let sums = Sums { done: is_done.into(), failed: (!is_done).into(), wait, ..Sums::default() };
        self.record(Span { rule, cores: 1, start: at, end: at, sums, ..Span::default() }, cause, at, describe)
    }

    /// From now on other jobs hold so many of the node's slots.
    pub fn share(&mut self, now: Time, slots: u32) {
        if slots != self.others.0 {
            self.close_others(self.clock(now));
            self.others.0 = slots;
        }
    }

    /// All since the last page, but for the facts of its rules. `wall` is the node's own clock.
    pub fn page(&mut self, now: Time, wall: Micros, running: Vec<Span>, is_closed: bool) -> Chronicle {
        let until = self.clock(now);
        self.close_others(until);
        self.open.clear();
        self.step_bits = step_bits(until.saturating_sub(self.draft.from));
        self.draft.is_closed = is_closed;
        let (spans, others) = (mem::take(&mut self.draft.spans), mem::take(&mut self.draft.others));
        let skew = wall.wrapping_sub(until).cast_signed();
        let page = Chronicle { until, skew, spans, others, running, ..self.draft.clone() };
        self.draft.pages = (page.pages.1 + 1, page.pages.1 + 1);
        page
    }

    #[inline]
    fn open_span(&mut self, slot: Option<u32>, rule: u32, end: Micros) -> Option<&mut Span> {
        let open = &mut self.draft.spans[*self.open.get(&(slot, rule))?];
        (open.end >> self.step_bits == end >> self.step_bits).then_some(open)
    }

    fn admits(&mut self, Span { rule, sums, .. }: &Span) -> bool {
        let (order, factor) = match sums.failed {
            0 => (Some((sums.run / SINGLE_TIME_MIN).checked_ilog2().map_or(0, |order| order + 1)), 1),
            _ => (None, FIRSTS_OF_FAILURES_FACTOR),
        };
        let firsts = self.firsts.entry((*rule, order)).or_default();
        let admits = *firsts < (factor * FIRSTS_PER_JOB / self.nodes).max(factor * 4)
            || (order != Some(0) && self.singles < SINGLES_PER_JOB / self.nodes);
        *firsts += u32::from(admits);
        self.singles += u32::from(admits);
        admits
    }

    fn close_others(&mut self, end: Micros) {
        let (slots, start) = (self.others.0, mem::replace(&mut self.others.1, end));
        if slots > 0 {
            // A job that is idle here writes no page, and its steps must still grow with its age.
            self.step_bits = step_bits(end.saturating_sub(self.draft.from));
            let sums =
                Sums { held: end.saturating_sub(start).saturating_mul(slots.into()), ..Sums::default() };
            let span = Span { start, end, sums, ..Span::default() };
            match self
                .draft
                .others
                .last_mut()
                .filter(|last| last.end >> self.step_bits == end >> self.step_bits)
            {
                Some(last) => last.absorb(&span),
                None => self.draft.others.push(span),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ride_overlay::NodeId;

    use super::*;

    const START: Micros = 1 << 50;

    fn recorder() -> Recorder {
        Recorder::new((NodeId(1), 1, 1), NodeFacts::default(), 1, Time::ZERO, START)
    }

    /// A chain of tries of these lengths, with a page after every thousand, and its last trail.
    fn chain(lengths: impl Iterator<Item = Micros>) -> (Vec<Chronicle>, Trail) {
        let (mut recorder, mut trail, mut pages) = (recorder(), Trail::bare(START), Vec::new());
        let mut lengths = lengths.enumerate().peekable();
        while let Some((number, run)) = lengths.next() {
            let sums = Sums { done: 1, run, ..Sums::default() };
            let span = Span { slot: Some(0), start: trail.at, end: trail.at + run, sums, ..Span::default() };
            trail = recorder
                .record(span, &trail, trail.at + run, || Single { cause: trail, ..Single::default() });
            if number % 1000 == 999 || lengths.peek().is_none() {
                pages.push(recorder.page(Duration::from_micros(trail.at - START), 0, Vec::new(), false));
            }
        }
        (pages, trail)
    }

    fn tries(chronicles: &[Chronicle]) -> u64 {
        chronicles.iter().flat_map(|chronicle| &chronicle.spans).map(|span| span.sums.tries()).sum()
    }

    #[test]
    fn a_long_chain_takes_bounded_room_and_keeps_its_sums_and_its_straggler() {
        let lengths = (0..300_000).map(|number| if number == 200_000 { 9_000_000 } else { 1000 });
        let (pages, trail) = chain(lengths);
        let whole = Chronicle::assemble(pages);
        assert_eq!((whole.len(), tries(&whole)), (1, 300_000));
        assert!(whole[0].spans.len() < SINGLES_PER_JOB as usize + 300);
        let straggler = whole[0]
            .spans
            .iter()
            .find(|span| span.sequel == Trail { anchor: trail.anchor, ..Trail::bare(trail.root()) });
        assert_eq!(straggler.unwrap().sums.run, 9_000_000);
        assert_eq!((trail.closures, trail.run), (99_999, 99_999_000));
        assert_eq!(straggler.unwrap().single.as_ref().unwrap().cause.closures, 180_000);
    }

    #[test]
    fn copies_count_once_and_a_gap_stays_a_gap() {
        let (pages, _) = chain(std::iter::repeat_n(10, 5000));
        let copies = [Chronicle::assemble(pages[..3].to_vec()), pages[1..].to_vec(), pages.clone()];
        assert_eq!(
            Chronicle::assemble(copies.concat()).iter().map(|it| it.pages).collect::<Vec<_>>(),
            [(0, 4)]
        );
        assert_eq!(tries(&Chronicle::assemble(copies.concat())), 5000);
        let parts = Chronicle::assemble([&pages[..2], &pages[3..]].concat());
        assert_eq!((parts[0].pages, parts[1].pages, tries(&parts)), ((0, 1), (3, 4), 4000));
    }

    #[test]
    fn other_jobs_take_little_room_in_a_job_that_is_idle() {
        let mut recorder = recorder();
        (0..1_000_000)
            .for_each(|change| recorder.share(Duration::from_millis(10 * change), change as u32 % 2 + 1));
        assert!(recorder.draft.others.len() < 3000);
    }

    #[test]
    fn the_clock_follows_a_faster_one_and_never_a_slower() {
        let (mut recorder, second) = (recorder(), Duration::from_secs(1));
        recorder.catch_up(second, START);
        assert_eq!(recorder.clock(second), START + 1_000_000);
        recorder.catch_up(second, START + 1_500_000);
        assert_eq!(recorder.clock(2 * second), START + 2_500_000);
    }
}
