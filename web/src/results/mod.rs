//! A job's results, which are its saves and its kept blocks, and how they get to a browser.

mod outlet;
mod packing;

use ride_site::{JobId, Reply, Request, Save, Seen, TypedName};
use ride_terminal::answers::{self, Contact, Error};

pub use self::outlet::{DOWNLOADS, Download, attachment, stream};
pub use self::packing::{Item, Source, base_name, fetch, write_file, write_zip};
use crate::api::Answer;

pub const KEPT_MAX: usize = 100_000;

pub struct Kept {
    /// As messages spell it.
    pub name: String,
    pub typed: TypedName,
    pub size: u64,
}

pub struct KeptList {
    pub blocks: Vec<Kept>,
    pub more: bool,
}

/// Of a job that has ended, by path.
pub async fn saves(contact: &Contact, job: JobId) -> Answer<Vec<Save>> {
    let (mut saves, mut seen) = (Vec::new(), Seen::default());
    loop {
        let progress = match contact.request(Request::Watch { job, seen }).await? {
            Reply::Progress(progress) => progress,
            other => return Err(Error::from_reply(other).into()),
        };
        if progress.seen.generation != seen.generation {
            saves.clear();
        }
        seen = progress.seen;
        saves.extend(progress.saves);
        if progress.status.state.has_ended() {
            saves.sort_by(|a: &Save, b| a.path.cmp(&b.path));
            return Ok(saves);
        }
    }
}

/// The first `limit`, by name.
pub async fn kept(contact: &Contact, job: JobId, limit: usize) -> Answer<KeptList> {
    let mut all = match contact.request(Request::Kept { job, limit: limit + 1 }).await? {
        Reply::Kept(all) => all,
        other => return Err(Error::from_reply(other).into()),
    };
    let more = all.len() > limit;
    all.truncate(limit);
    let blocks = all.into_iter().map(|(typed, size)| Kept { name: answers::name(&typed), typed, size });
    Ok(KeptList { blocks: blocks.collect(), more })
}
