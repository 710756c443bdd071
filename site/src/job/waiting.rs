//! The closures that wait, as the cards that `ride find` shows.

use ride_closure::{Card, Search};
use serde::{Deserialize, Serialize};

use super::Job;
use super::life::Phase;
use crate::JobId;
use crate::memory::Memory;

/// What some sites know of the closures that wait in one generation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WaitingPart {}

impl WaitingPart {
    pub fn merge(&mut self, _other: Self) {}
}

impl Job {
    pub fn waiting_part(&self, _search: &Search) -> WaitingPart {
        WaitingPart::default()
    }

    /// The first `limit` that match, in name order, from the parts of all sites.
    pub fn waiting_cards(&self, _part: WaitingPart, _search: &Search, _limit: usize) -> Vec<Card> {
        Vec::new()
    }

    /// Its names must then be on their way to the buddy, before any terminal hears of the end.
    pub fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Ending(_) | Phase::Over)
    }
}

impl Memory {
    /// The first `limit` that match, in name order, of the closures that waited here when the job ended.
    pub fn waiting_cards(&self, _job: JobId, _search: &Search, _limit: usize) -> Vec<Card> {
        Vec::new()
    }
}
