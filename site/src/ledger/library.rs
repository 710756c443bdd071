//! The library: the applications, and the package of each version as a deposit.
//!
//! A package takes a number from the jobs' sequence, and stands in the docket as a job that has ended. So its keepers
//! hold it as they hold kept results, and let it go once it is purged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ride_access::applications::{Applications, Outline, Revision, Showing, Version};
use ride_access::{Actor, Denial, Owner};
use ride_overlay::{NodeId, View};
use serde::{Deserialize, Serialize};

use super::deposit::{Content, Deposit};
use super::{Docket, Ledger, Listing};
use crate::{Block, JobId, Miss, Reply, Terms};

/// Of the archive as it is sent.
pub const PACKAGE_BYTES_MAX: u64 = 1 << 30;
const FAULTS_MAX: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LibraryRequest {
    /// Gets [`LibraryReply::Showings`]: all that the asker sees, or just that one.
    List(Option<String>),
    /// Gets [`LibraryReply::Package`]: that version, or else the latest.
    Fetch(String, Option<String>),
    /// Gets [`Reply::Done`] once the package is safe. A stored one must be in the asked node's store, and the site owns
    /// it from now on.
    Upload(Arc<Upload>),
    /// Gets [`Reply::Done`].
    Revise(String, Revision),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LibraryReply {
    Showings(Vec<Showing>),
    Package(Box<Version>, Block),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub name: String,
    pub version: String,
    pub outline: Outline,
    pub package: Block,
    /// Seconds since the Unix epoch, by the terminal's clock. It is only shown.
    pub uploaded_at: u64,
}

/// Each is judged again as it is applied, since another may have come between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LibraryCommand {
    /// Its package gets at least this number.
    Upload(JobId, Actor, Arc<Upload>),
    Revise(Actor, String, Revision),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Library {
    pub applications: Applications,
    /// Each with its deposit's number.
    packages: BTreeMap<JobId, (u64, Deposit)>,
    /// Why the latest packages that no disk would take were given up.
    faults: VecDeque<(Block, String)>,
}

impl Upload {
    fn as_version(&self, package: JobId, actor: &Actor) -> Result<Version, Denial> {
        let digest = match &self.package {
            Block::Inline { bytes, .. } => blake3::hash(bytes).into(),
            Block::Stored(stored) if !self.package.is_folder() && stored.size <= PACKAGE_BYTES_MAX => {
                stored.digest
            }
            _ => {
                return Err(Denial::invalid(format!(
                    "a package is one file of at most {} MiB",
                    PACKAGE_BYTES_MAX >> 20
                )));
            }
        };
        Ok(Version {
            name: self.version.clone(),
            outline: self.outline.clone(),
            package: package.0,
            digest,
            size: self.package.size(),
            uploader: actor.owner().map(|owner| owner.user.clone()),
            uploaded_at: self.uploaded_at,
            is_safe: self.package.stored().is_none(),
            is_verified: false,
            is_deleted: false,
        })
    }
}

impl Library {
    pub fn deposits(&self) -> impl Iterator<Item = (JobId, u64, &Deposit)> {
        self.packages.iter().map(|(&package, (number, deposit))| (package, *number, deposit))
    }

    pub(super) fn listings(&self) -> impl Iterator<Item = (JobId, Listing)> {
        self.packages.keys().map(|&package| (package, Listing::Ended))
    }

    pub(super) fn has(&self, package: JobId) -> bool {
        self.packages.contains_key(&package)
    }

    pub(super) fn kept(&mut self, package: JobId, keepers: Vec<NodeId>) {
        if self.packages.get_mut(&package).is_some_and(|(_, deposit)| deposit.add_keepers(keepers)) {
            self.applications.confirm(package.0);
        }
    }

    pub(super) fn unkept(&mut self, package: JobId, source: Option<NodeId>, miss: Miss) {
        let Some((_, deposit)) = self.packages.get_mut(&package) else { return };
        match (&deposit.content, miss) {
            (_, Miss::Spoilt(..)) if deposit.safe => deposit.keepers.retain(|&keeper| Some(keeper) != source),
            _ if deposit.safe => {}
            (Content::Package(block), Miss::Local(cause) | Miss::Unreachable(cause)) => {
                self.faults.push_front((block.clone(), cause));
                self.faults.truncate(FAULTS_MAX);
                self.withdraw(package)
            }
            // The node has let go of the upload, and the terminal sends it again.
            _ => self.withdraw(package),
        }
    }

    fn hand_out(&self, view: &View, version: Version, turn: u64) -> Result<LibraryReply, String> {
        match self.packages.get(&JobId(version.package)) {
            Some((_, deposit @ Deposit { content: Content::Package(block), .. }))
                if deposit.is_at_hand(view) =>
            {
                Ok(LibraryReply::Package(version.into(), deposit.locate(view, block, turn)))
            }
            Some((_, Deposit { keepers, .. })) if !keepers.is_empty() => {
                let keepers = Vec::from_iter(keepers.iter().map(ToString::to_string)).join(" or ");
                Err(format!("its package is on node {keepers}, which is not in the network now"))
            }
            _ => {
                Err("no sound copy of its package is left; delete and purge the version, and upload it again"
                    .to_owned())
            }
        }
    }

    fn withdraw(&mut self, package: JobId) {
        self.packages.remove(&package);
        self.applications.withdraw(package.0);
    }
}

impl Ledger {
    /// What to log for a request, or else its reply.
    pub fn consider_library(
        &self,
        actor: &Actor,
        request: LibraryRequest,
        turn: u64,
    ) -> Result<LibraryCommand, Reply> {
        let (applications, directory) = (&self.head.library.applications, &|name: &str| self.account(name));
        let reply = match request {
            LibraryRequest::Upload(upload) => match self.judge_upload(actor, &upload) {
                Ok(_) => {
                    return Ok(LibraryCommand::Upload(
                        JobId(self.head.docket.next_job),
                        actor.clone(),
                        upload,
                    ));
                }
                Err(denial) => Err(denial),
            },
            LibraryRequest::Revise(name, revision) => {
                match applications.judge(&name, &revision, actor, directory) {
                    Ok(()) => return Ok(LibraryCommand::Revise(actor.clone(), name, revision)),
                    Err(denial) => Err(denial),
                }
            }
            LibraryRequest::List(None) => Ok(LibraryReply::Showings(applications.show_all(actor, directory))),
            LibraryRequest::List(Some(name)) => applications
                .show(&name, actor, directory)
                .map(|showing| LibraryReply::Showings(vec![showing])),
            LibraryRequest::Fetch(name, version) => {
                let version = applications.choose(&name, version.as_deref(), actor, directory);
                version.and_then(|version| {
                    self.head.library.hand_out(self.view(), version, turn).map_err(Denial::invalid)
                })
            }
        };
        Err(reply.map_or_else(Reply::Denied, Reply::Library))
    }

    /// Once the upload is in the log: nothing while its package is being copied, and no reply if it must be sent again.
    pub fn verdict_on_upload(&self, actor: &Actor, upload: &Upload) -> Option<Option<Reply>> {
        let fault = self.head.library.faults.iter().find(|(block, _)| *block == upload.package);
        match self.judge_upload(actor, upload) {
            Ok(Some(is_safe)) => is_safe.then_some(Some(Reply::Done)),
            Ok(None) => {
                Some(fault.map(|(_, cause)| Reply::Refused(format!("the package cannot be stored: {cause}"))))
            }
            Err(denial) => Some(Some(Reply::Denied(denial))),
        }
    }

    /// Others may see a job for its application, so it must be one that its submitter may run.
    pub fn judge_application(&self, actor: &Actor, terms: &mut Arc<Terms>) -> Result<(), Denial> {
        let Some((name, version)) = &terms.application else { return Ok(()) };
        let applications = &self.head.library.applications;
        let version = applications.choose(name, Some(version), actor, &|name| self.account(name))?;
        Arc::make_mut(terms).has_accounts_code = version.uploader.is_some();
        Ok(())
    }

    pub(super) fn apply_to_library(&mut self, docket: &mut Docket, command: LibraryCommand) {
        match command {
            LibraryCommand::Upload(at_least, actor, upload) => {
                let package = JobId(docket.next_job.max(at_least.0));
                let (Ok(None), Ok(version), false) = (
                    self.judge_upload(&actor, &upload),
                    upload.as_version(package, &actor),
                    self.has_lost(&upload.package),
                ) else {
                    return;
                };
                docket.next_job = package.0 + 1;
                let deposit = Deposit::new(Content::Package(upload.package.clone()), upload.package.stored());
                let library = Arc::make_mut(&mut self.head.library);
                library.packages.insert(package, (self.head.version, deposit));
                library.applications.enter(upload.name.clone(), version);
                library.kept(package, Vec::new());
            }
            LibraryCommand::Revise(actor, name, revision) => {
                if self
                    .head
                    .library
                    .applications
                    .judge(&name, &revision, &actor, &|name| self.account(name))
                    .is_ok()
                {
                    let library = Arc::make_mut(&mut self.head.library);
                    for package in library.applications.revise(&name, revision) {
                        library.packages.remove(&JobId(package));
                    }
                }
            }
        }
    }

    /// Gives up the packages that were only at these nodes.
    pub(super) fn lose_packages(&mut self, lost: &[NodeId]) {
        let is_lost =
            |deposit: &Deposit| !deposit.safe && deposit.blocks.iter().any(|b| lost.contains(&b.holder));
        let packages = self.head.library.deposits().filter(|(.., deposit)| is_lost(deposit));
        for package in Vec::from_iter(packages.map(|(package, ..)| package)) {
            Arc::make_mut(&mut self.head.library).withdraw(package);
        }
    }

    /// If the library has that version with that package already, whether it is safe.
    fn judge_upload(&self, actor: &Actor, upload: &Upload) -> Result<Option<bool>, Denial> {
        let (applications, version) = (&self.head.library.applications, upload.as_version(JobId(0), actor)?);
        let known = applications.judge_upload(&upload.name, &version, actor, &|name| self.account(name))?;
        Ok(known.map(|version| version.is_safe))
    }

    fn account(&self, name: &str) -> Option<Owner> {
        self.head.accounts.owner(name)
    }
}
