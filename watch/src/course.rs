//! The course of one run: it numbers and names the events, makes the picks, and follows the model.

use std::collections::VecDeque;

use ride_closure::{Value, Values};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::experiment::{Act, Event, Experiment, Mention, Origin, Pick, Which};
use crate::model::{Follower, Misstep};
use crate::pattern::Bound;

/// So many alternatives are listed in a departure.
const EXPECTED_MAX: usize = 12;
/// From here up are the numbers that stand for the variables of an event that never came.
const STAND_IN: i64 = 1_000_000_000_000_000_000;
/// An event that fits the model in the wrong place makes a later one misfit. So many in sure places must fit after it.
const DOUBT: u8 = 2;
const UNORDERED: &str = "lines and files were written between two looks, in an order that is not known";

/// `C` stands for an event's bytes.
pub struct Course<'e, C> {
    events: &'e [Event],
    /// How often each has come, or for `every` its source.
    counts: Vec<i64>,
    /// For each pick, by the values that its two events share: the last two sources, or the triggers that wait for one.
    held: Vec<FxHashMap<Values, Vec<Occurrence<C>>>>,
    /// Gone after the first departure.
    follower: Option<Follower<'e>>,
    /// The last event that the model minded.
    last: Option<String>,
    /// How many more such events must fit before a misfit counts.
    doubt: u8,
    /// What has come of the events. The caller takes it away.
    pub blocks: Vec<Made<C>>,
    /// The names of the events, private ones too, but no picks.
    pub names: Vec<String>,
    pub departure: Option<String>,
    pub troubles: Vec<String>,
    has_skipped_unordered: bool,
}

/// How sure a line's place among the files is, or a file's among the lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Order {
    Known,
    /// To within a moment. That is enough for a pick, but not to find fault with the run.
    Close,
    Unknown,
}

/// A block for the job.
#[derive(Debug, PartialEq)]
pub struct Made<C> {
    pub family: String,
    pub segments: Values,
    /// Without it, the block is skipped.
    pub content: Option<C>,
}

#[derive(Clone)]
struct Occurrence<C> {
    event: usize,
    segments: Values,
    content: Option<C>,
    is_unordered: bool,
}

impl<'e, C: Clone> Course<'e, C> {
    pub fn new(Experiment { events, net }: &'e Experiment) -> Self {
        Self {
            events,
            counts: vec![0; events.len()],
            held: vec![FxHashMap::default(); events.len()],
            follower: net.as_ref().map(Follower::new),
            last: None,
            doubt: 0,
            blocks: Vec::new(),
            names: Vec::new(),
            departure: None,
            troubles: Vec::new(),
            has_skipped_unordered: false,
        }
    }

    /// `event` counts the file's statements `event`, and `what` tells the user what the program did.
    pub fn see(&mut self, event: usize, bound: &Bound, what: &str, content: Option<C>, order: Order) {
        let Event { family, variables, .. } = &self.events[event];
        let value = |variable: &String| {
            bound.iter().find(|(name, _)| name == variable).map(|(_, text)| Value::text(text))
        };
        let counter = Value::Int(self.counts[event]);
        self.counts[event] += 1;
        let segments =
            Values::from_iter([counter].into_iter().chain(variables[1..].iter().filter_map(value)));
        let name = segments.iter().fold(family.clone(), |name, segment| name + "." + &segment.quoted());
        if let Some(follower) = self.follower.as_mut().filter(|follower| follower.minds(event)) {
            if order != Order::Known {
                self.doubt = DOUBT + 1;
            }
            match follower.step(event) {
                Ok(()) => (self.last, self.doubt) = (Some(name.clone()), self.doubt.saturating_sub(1)),
                Err(misstep) => self.depart(misstep, &format!("{name}, {what}")),
            }
        }
        let is_unordered = order == Order::Unknown;
        self.names.push(name);
        let mut open = VecDeque::from([Occurrence { event, segments, content, is_unordered }]);
        while let Some(occurrence) = open.pop_front() {
            for pick in occurrence.event + 1..self.events.len() {
                self.offer(pick, &occurrence, &mut open);
            }
            self.give(occurrence);
        }
    }

    fn is_line(&self, event: usize) -> bool {
        match &self.events[event].origin {
            Origin::Seen(act) => matches!(act, Act::Printed(_) | Act::Logged(..)),
            Origin::Pick(pick) => self.is_line(pick.trigger.event),
        }
    }

    /// A run that was stopped is not expected to be complete.
    pub fn end(&mut self, was_stopped: bool) {
        if let Some(Err(misstep)) = self.follower.as_ref().filter(|_| !was_stopped).map(Follower::end) {
            self.depart(misstep, "the end of the run");
        }
        for event in 0..self.events.len() {
            if let Origin::Pick(pick @ Pick { which: Which::Next, .. }) = &self.events[event].origin {
                let mut waiting =
                    Vec::from_iter(std::mem::take(&mut self.held[event]).into_values().flatten());
                waiting.sort_by(|a, b| a.segments.cmp(&b.segments));
                waiting.iter().for_each(|trigger| self.skip(event, pick, trigger));
            }
        }
    }

    fn depart(&mut self, misstep: Misstep, came: &str) {
        let Some(follower) = self.follower.take() else { return };
        let mut expected = match misstep {
            Misstep::Expected(expected) => expected,
            Misstep::TooAmbiguous(trouble) => return self.troubles.push(trouble),
        };
        if expected.len() > EXPECTED_MAX {
            let more = expected.drain(EXPECTED_MAX - 1..).count();
            expected.push(format!("one of {more} more"));
        }
        let when = self.last.as_ref().map_or("at its start".to_owned(), |last| format!("after {last}"));
        let minds =
            |is_line| (0..self.events.len()).any(|it| follower.minds(it) && self.is_line(it) == is_line);
        if self.doubt > 0 && minds(true) && minds(false) {
            let expected = expected.join(" or ");
            return self.troubles.push(format!(
                "the run does not fit its model {when} (expected: {expected}; came: {came}), but {UNORDERED}; \
                 the model is followed no further"
            ));
        }
        let expected = expected.join("\n        or: ");
        self.departure = Some(format!(
            "the run departs from its model {when}\n  expected: {expected}\n      came: {came}"
        ));
    }

    /// An event may be both source and trigger of a pick, and is then neither its own previous one nor its next.
    fn offer(&mut self, event: usize, seen: &Occurrence<C>, open: &mut VecDeque<Occurrence<C>>) {
        let Origin::Pick(pick) = &self.events[event].origin else { return };
        let key =
            |mention: &Mention| (mention.event == seen.event).then(|| pick.key(mention, &seen.segments));
        let (as_source, mut as_trigger) = (key(&pick.source), key(&pick.trigger));
        let is_unordered = seen.is_unordered && self.is_line(pick.source.event) != self.is_line(seen.event);
        // The only source with these values is the one that is meant, whenever it came.
        let is_paired = |shared: &Values| {
            matches!(pick.which, Which::Previous)
                && !shared.is_empty()
                && self.held[event].get(shared).is_some_and(|last| last.len() == 1)
        };
        if as_trigger.take_if(|shared| is_unordered && !is_paired(shared)).is_some() {
            if !std::mem::replace(&mut self.has_skipped_unordered, true) {
                self.troubles.push(format!("{UNORDERED}, so picks among them are skipped, unless a variable such as the step pairs a line with its previous file"));
            }
            self.skip(event, pick, seen);
        }
        match pick.which {
            Which::Every(count) => {
                self.counts[event] += i64::from(as_source.is_some());
                if as_source.is_some() && self.counts[event].unsigned_abs().is_multiple_of(count) {
                    open.push_back(self.picked(event, pick, Some(seen), seen));
                }
            }
            Which::Previous => {
                match as_trigger.map(|key| self.held[event].get(&key).and_then(|last| last.last())) {
                    Some(Some(source)) => open.push_back(self.picked(event, pick, Some(source), seen)),
                    Some(None) => self.skip(event, pick, seen),
                    None => {}
                }
                if let Some(last) = as_source.map(|key| self.held[event].entry(key).or_default()) {
                    let earlier = last.pop().map(|earlier| Occurrence { content: None, ..earlier });
                    *last = earlier.into_iter().chain([seen.clone()]).collect();
                }
            }
            Which::Next => {
                let waiting = as_source.and_then(|key| self.held[event].remove(&key)).unwrap_or_default();
                open.extend(waiting.iter().map(|trigger| self.picked(event, pick, Some(seen), trigger)));
                if let Some(key) = as_trigger {
                    self.held[event]
                        .entry(key)
                        .or_default()
                        .push(Occurrence { content: None, ..seen.clone() });
                }
            }
        }
    }

    fn picked(
        &self,
        event: usize,
        pick: &Pick,
        source: Option<&Occurrence<C>>,
        trigger: &Occurrence<C>,
    ) -> Occurrence<C> {
        let value = |variable: &String| {
            pick.trigger
                .value(variable, &trigger.segments)
                .or_else(|| pick.source.value(variable, &source?.segments))
        };
        let stand_in = Value::Int(STAND_IN + trigger.segments[0].as_int().unwrap_or(0));
        let rest = self.events[event].variables[1..]
            .iter()
            .map(|variable| value(variable).unwrap_or(stand_in.clone()));
        let segments = [trigger.segments[0].clone()].into_iter().chain(rest).collect();
        Occurrence {
            event,
            segments,
            content: source.and_then(|source| source.content.clone()),
            is_unordered: trigger.is_unordered,
        }
    }

    /// So that a rule which joins the pick with its trigger is not stuck.
    fn skip(&mut self, event: usize, pick: &Pick, trigger: &Occurrence<C>) {
        let (events, skipped) = (self.events, self.picked(event, pick, None, trigger));
        self.give(skipped.clone());
        for (later, Event { origin, .. }) in events.iter().enumerate().skip(event + 1) {
            if let Origin::Pick(pick @ Pick { which: Which::Previous | Which::Next, .. }) = origin
                && pick.trigger.event == event
            {
                self.skip(later, pick, &skipped);
            }
        }
    }

    fn give(&mut self, Occurrence { event, segments, content, .. }: Occurrence<C>) {
        if !self.events[event].is_private() {
            self.blocks.push(Made { family: self.events[event].family.clone(), segments, content });
        }
    }
}

impl Pick {
    /// The values of the variables that both events have.
    fn key(&self, mention: &Mention, segments: &Values) -> Values {
        let shared =
            self.source.variables.iter().filter(|variable| self.trigger.variables.contains(variable));
        shared.filter_map(|variable| mention.value(variable, segments)).collect()
    }
}

impl Mention {
    fn value(&self, variable: &str, segments: &Values) -> Option<Value> {
        segments.get(self.variables.iter().position(|known| known == variable)?).cloned()
    }
}
