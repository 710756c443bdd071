//! Taking up the log after a restart: as one voter among others, as the only one, or by the operator's take-over.

use std::sync::Arc;

use ride_overlay::View;

use super::log::{Log, Page};
use super::{Council, REIGN_BITS, reign};
use crate::ledger::Ledger;
use crate::{Book, Config, Effect, JobId};

/// A take-over outranks this many restarts of a sole voter that it has deposed.
const TAKE_OVER_REIGNS: u64 = 1024;

impl Council {
    /// `view` is the one that the node last knew, and `next_job` is above every job that it has a book of.
    pub fn restart(
        config: &Config,
        book: &[u8],
        view: Option<&Arc<View>>,
        next_job: JobId,
        out: &mut Vec<Effect>,
    ) -> Result<Option<Self>, String> {
        let me = config.me.id;
        let pages = Book::Council.read(book)?;
        if let Some(complaint) = pages.complaint(Book::Council) {
            out.extend([Effect::Warn(complaint), Effect::SetAside(Book::Council)]);
        }
        let sound = Log::sound(&pages);
        let mut salvage = Log::salvage(&pages, view.map(|view| Ledger::new(view.clone(), JobId(1))));
        // A book that was cut between two records looks sound, and only the view can tell.
        let later =
            view.filter(|view| salvage.as_ref().is_some_and(|ledger| view.version() > ledger.head.version));
        if let Some((ledger, view)) = salvage.as_mut().zip(later) {
            ledger.head.view = view.clone();
        }
        let is_sole = |view: &View| view.voters().iter().all(|voter| voter.id == me);
        let damaged = pages.damage.is_some() || sound.is_none() || later.is_some();
        let was_sole = |log: &Log| {
            let mut ledger = log.ledger.clone()?;
            // The view may have reached the disk before the note that its entry is committed.
            let commit =
                view.filter(|view| is_sole(view)).map_or(0, |view| view.version()).max(log.vote.commit);
            let committed = log.entries.iter().take_while(|entry| entry.index <= commit);
            committed.for_each(|entry| super::log::apply(&mut ledger, entry));
            Some(is_sole(ledger.view()))
        };
        let was_sole = sound.as_ref().and_then(was_sole).unwrap_or(true);
        let has_hole = pages.damage.is_some_and(|(before, _)| before < pages.records.len());
        let has_head = matches!(pages.records.first(), Some(Page::Head { .. }));

        match salvage {
            Some(ledger) if config.take_over && !has_head && !is_sole(ledger.view()) => {
                let voters =
                    Vec::from_iter(ledger.view().voters().iter().map(ToString::to_string)).join(", ");
                Err(format!("this node has no copy of the voters' log; take over on one of them: {voters}"))
            }
            None if config.take_over => Err("this node remembers no network to take over".to_owned()),
            Some(mut ledger) if config.take_over || (is_sole(ledger.view()) && (damaged || was_sole)) => {
                let reigns = if config.take_over { TAKE_OVER_REIGNS } else { 1 };
                let version =
                    (reign(ledger.head.version.max(ledger.view().version())) + reigns) << REIGN_BITS;
                let known = next_job.0.max(ledger.head.docket.next_job);
                let spared_below = if damaged || config.take_over || known > ledger.head.docket.next_job {
                    known
                } else {
                    0
                };
                ledger.seize(&config.me, version, known, spared_below);
                Ok(Some(Self::found(me, ledger)))
            }
            // It has lost entries that it acknowledged, or what is left would make it a majority of one beside the
            // real voters. It has no vote until they have sent it the log.
            _ if has_hole || (was_sole && later.is_some()) => Ok(None),
            _ => Ok(sound.map(|log| Self::new(me, reign(log.base.0), log))),
        }
    }
}
