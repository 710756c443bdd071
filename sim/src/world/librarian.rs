//! The librarian: a terminal that uploads the versions of an application while faults strike, fetches each in the
//! audit, and purges them all before the disks are to be empty.

use std::collections::BTreeMap;
use std::time::Duration;

use ride_access::applications::{Outline, Revision};
use ride_site::{Event, LibraryReply, LibraryRequest, Reply, Request, RequestId, Upload};
use tracing::info;

use super::{Phase, World};
use crate::check::Checker;
use crate::code::{self, Content};

const NAME: &str = "application";
/// It asks again after this, at any node.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Librarian {
    /// Each upload, each fetch, the deletion and the purge are one step.
    step: usize,
    /// The version of the newest view when that step was first asked for.
    first_view: Option<u64>,
    requests: BTreeMap<RequestId, usize>,
    next_request: Duration,
}

impl Librarian {
    pub fn has_asked(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }
}

fn package(version: usize) -> Content {
    code::load(&format!("large/package-{version}")).expect("only what is absent cannot be loaded")
}

impl World<'_> {
    /// Returns whether all is done.
    pub(super) fn tend_library(&mut self) -> bool {
        let (step, uploads) = (self.librarian.step, self.scenario.uploads);
        if uploads == 0 || step == 2 * uploads + 2 {
            return true;
        }
        if self.now < self.librarian.next_request || (step >= uploads && self.phase != Phase::Audit) {
            return false;
        }
        let members = Vec::from_iter(self.survivors().filter(|&node| self.is_in(node)));
        let Some(node) = self.rng.choice(members) else { return false };
        let (name, version) = (NAME.to_owned(), (step % uploads).to_string());
        let request = match step.checked_sub(2 * uploads) {
            None if step < uploads => {
                let (outline, package) = (Outline::default(), self.hold(node, package(step)));
                LibraryRequest::Upload(Upload { name, version, outline, package, uploaded_at: 0 }.into())
            }
            None => LibraryRequest::Fetch(name, Some(version)),
            Some(0) => LibraryRequest::Revise(name, Revision::Delete(None)),
            Some(_) => LibraryRequest::Revise(name, Revision::Purge(None)),
        };
        let id = RequestId(self.next_serial());
        self.librarian.first_view.get_or_insert(self.members.newest().version());
        self.librarian.requests.insert(id, step);
        self.librarian.next_request = self.now + PATIENCE;
        self.post(node, Event::Request { id, request: Request::Library(request) });
        false
    }

    pub(super) fn answer_librarian(&mut self, node: usize, id: RequestId, reply: Reply) {
        let (step, uploads) = (self.librarian.step, self.scenario.uploads);
        info!("answers the librarian with {reply:?}");
        if self.librarian.requests.remove(&id) != Some(step) {
            return;
        }
        match reply {
            Reply::Done if step < uploads => {
                self.check_package(node, self.librarian.first_view.unwrap_or(0), &package(step))
            }
            Reply::Done => {}
            Reply::Library(LibraryReply::Package(_, block)) => {
                let is_held = block.stored().is_some_and(|stored| {
                    self.nodes[self.positions[&stored.holder]].disk.sound(stored.id).is_some()
                });
                if !is_held || Content::from(&block) != package(step - uploads) {
                    self.complain(
                        Checker::Durable,
                        node,
                        &format!("gives {block:?} for version {}", step - uploads),
                    );
                }
            }
            // A user would start a keeper that it names.
            Reply::Denied(denial) if denial.cause.contains("not in the network") => {
                return self.heal_named(&denial.cause);
            }
            Reply::Denied(denial) => {
                self.complain(Checker::Durable, node, &format!("tells the librarian: {denial}"))
            }
            _ => return,
        }
        self.librarian = Librarian {
            step: step + 1,
            requests: std::mem::take(&mut self.librarian.requests),
            ..<_>::default()
        };
        self.stay_until(self.now);
    }
}
