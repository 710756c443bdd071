//! Applications: programs with their code under a name, in versions that never change, and who may use and change them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Actor, Denial, Owner};

const NAME_BYTES_MAX: usize = 64;
const DESCRIPTION_BYTES_MAX: usize = 16 << 10;
/// Of a version's program, params and inputs together.
const OUTLINE_BYTES_MAX: usize = 64 << 10;
const DEVELOPERS_MAX: usize = 256;
/// Each holds for applications, and for their versions together.
const COUNT_MAX: usize = 16_384;
const COUNT_PER_ACCOUNT_MAX: usize = 1024;

/// Gives an account by its name, as it is now.
pub type Directory<'a> = &'a dyn Fn(&str) -> Option<Owner>;

/// A name stays taken once it has been listed, since who may see a job depends on its application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applications(BTreeMap<String, Application>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Application {
    /// Of its first version. The operator is none.
    pub uploader: Option<String>,
    pub description: String,
    pub developers: BTreeSet<String>,
    pub is_public: bool,
    pub is_deleted: bool,
    /// In the order of their upload.
    pub versions: Vec<Version>,
    /// Whether a version of it has ever been safe.
    was_listed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub name: String,
    pub outline: Outline,
    /// The voters' number for the archive, and its digest and size.
    pub package: u64,
    pub digest: [u8; 32],
    pub size: u64,
    pub uploader: Option<String>,
    /// Seconds since the Unix epoch, by the terminal's clock.
    pub uploaded_at: u64,
    /// Whether its package is on its keepers' disks. Until then nobody sees it.
    pub is_safe: bool,
    pub is_verified: bool,
    pub is_deleted: bool,
}

/// What a form needs to know of a version. Its uploader's terminal has said so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// Its path within the package.
    pub program: String,
    /// Each with its default, as `--set` would take it.
    pub params: Vec<(String, String)>,
    /// The paths that it loads, as they are written.
    pub inputs: Vec<String>,
}

/// Where one has a version that is `None`, it is for the whole application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Revision {
    Describe(String),
    Developers(BTreeSet<String>),
    Publish(bool),
    Verify(String, bool),
    Delete(Option<String>),
    Restore(Option<String>),
    /// Frees the packages of what is deleted, for good.
    Purge(Option<String>),
}

/// What an actor may do with an application. Each includes those before it, but that one who oversees may also verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sway {
    Use,
    Change,
    Purge,
    Oversee,
}

/// An application as one actor sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Showing {
    pub name: String,
    pub application: Application,
    pub sway: Sway,
}

impl Application {
    /// The named one, or else the latest, unless that is deleted.
    pub fn version(&self, name: Option<&str>) -> Option<&Version> {
        let mut live = self.versions.iter().filter(|version| version.is_safe && !version.is_deleted);
        live.rfind(|version| name.is_none_or(|name| version.name == name)).filter(|_| !self.is_deleted)
    }

    fn sway(&self, actor: &Actor, directory: Directory) -> Option<Sway> {
        let makers =
            Vec::from_iter(self.uploader.iter().chain(&self.developers).filter_map(|name| directory(name)));
        let own = actor.owner();
        let is_colleague = |maker: &Owner| {
            maker.organisation.is_some() && own.is_some_and(|own| own.organisation == maker.organisation)
        };
        if actor.administers() || makers.iter().any(|maker| actor.oversees(Some(maker))) {
            Some(Sway::Oversee)
        } else if own.is_some_and(|own| self.uploader.as_ref() == Some(&own.user)) {
            Some(Sway::Purge)
        } else if own.is_some_and(|own| self.developers.contains(&own.user)) {
            Some(Sway::Change)
        } else {
            let is_shared = self.is_public || makers.iter().any(is_colleague);
            (is_shared && self.version(None).is_some()).then_some(Sway::Use)
        }
    }
}

impl Applications {
    pub fn is_public(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|application| application.is_public && !application.is_deleted)
    }

    pub fn show_all(&self, actor: &Actor, directory: Directory) -> Vec<Showing> {
        let shown = self.0.keys().filter_map(|name| self.show(name, actor, directory).ok());
        shown.filter(|showing| !showing.application.versions.is_empty()).collect()
    }

    /// One that the actor may not see looks like none. Only those who could restore them see deleted versions.
    pub fn show(&self, name: &str, actor: &Actor, directory: Directory) -> Result<Showing, Denial> {
        let listed = self.0.get(name).filter(|application| application.was_listed);
        let (application, sway) = listed
            .and_then(|application| Some((application, application.sway(actor, directory)?)))
            .ok_or_else(|| Denial::invalid(format!("there is no application `{name:.80}`")))?;
        let mut application = application.clone();
        application.versions.retain(|version| version.is_safe && (sway > Sway::Use || !version.is_deleted));
        Ok(Showing { name: name.to_owned(), application, sway })
    }

    /// The version that the actor may run.
    pub fn choose(
        &self,
        name: &str,
        version: Option<&str>,
        actor: &Actor,
        directory: Directory,
    ) -> Result<Version, Denial> {
        let Showing { application, .. } = self.show(name, actor, directory)?;
        application.version(version).cloned().ok_or_else(|| match version {
            _ if application.is_deleted => is_deleted(name),
            Some(version) if application.versions.iter().any(|known| known.name == version) => {
                is_deleted(&format!("{name}@{version}"))
            }
            Some(version) => no_version(name, version),
            None => Denial::invalid(format!("every version of `{name}` is deleted")),
        })
    }

    /// Gives the version of that name if it has the same package already, and nothing if the upload may be entered.
    pub fn judge_upload(
        &self,
        name: &str,
        new: &Version,
        actor: &Actor,
        directory: Directory,
    ) -> Result<Option<&Version>, Denial> {
        check_name(name, "an application's name")?;
        check_name(&new.name, "a version")?;
        let Outline { program, params, inputs } = &new.outline;
        let texts = params.iter().flat_map(|(name, default)| [name, default]).chain(inputs).chain([program]);
        if texts.map(|text| text.len() + 1).sum::<usize>() > OUTLINE_BYTES_MAX {
            return Err(Denial::invalid(format!(
                "the program's params and inputs take more than {} KiB",
                OUTLINE_BYTES_MAX >> 10
            )));
        }
        let application = self.0.get(name);
        if let Some(application) = application {
            if application.sway(actor, directory) < Some(Sway::Change) {
                return Err(Denial::forbidden(format!(
                    "the name `{name}` is taken by an application that you may not change"
                )));
            }
            match application.versions.iter().find(|known| known.name == new.name) {
                _ if application.is_deleted && !application.versions.is_empty() => {
                    return Err(is_deleted(name));
                }
                Some(known) if known.is_deleted => return Err(is_deleted(&format!("{name}@{}", new.name))),
                Some(known) if (known.digest, &known.outline.program) == (new.digest, program) => {
                    return Ok(Some(known));
                }
                Some(_) => {
                    return Err(Denial::invalid(format!(
                        "`{name}` has a version {} with other files; give this one a new name",
                        new.name
                    )));
                }
                None => {}
            }
        }
        let versions = self.0.values().flat_map(|application| &application.versions);
        has_room("versions", versions.map(|version| &version.uploader), actor)?;
        if application.is_none() {
            has_room("applications", self.0.values().map(|application| &application.uploader), actor)?;
        }
        Ok(None)
    }

    pub fn enter(&mut self, name: String, version: Version) {
        let first = || Application { uploader: version.uploader.clone(), ..Application::default() };
        let application = self.0.entry(name).or_insert_with(first);
        application.is_deleted = false;
        application.versions.push(version);
    }

    pub fn confirm(&mut self, package: u64) {
        for Application { versions, was_listed, .. } in self.0.values_mut() {
            if let Some(version) = versions.iter_mut().find(|version| version.package == package) {
                (version.is_safe, *was_listed) = (true, true);
            }
        }
    }

    /// Its package was lost before it was safe.
    pub fn withdraw(&mut self, package: u64) {
        self.0.retain(|_, application| {
            application.versions.retain(|version| version.package != package);
            application.was_listed || !application.versions.is_empty()
        });
    }

    pub fn judge(
        &self,
        name: &str,
        revision: &Revision,
        actor: &Actor,
        directory: Directory,
    ) -> Result<(), Denial> {
        let Showing { application, sway, .. } = self.show(name, actor, directory)?;
        let (needed, who) = match revision {
            Revision::Verify(..) => {
                (Sway::Oversee, "only its developers' moderator or an administrator may verify")
            }
            Revision::Purge(_) => {
                (Sway::Purge, "only its uploader, a moderator or an administrator may purge")
            }
            _ => (
                Sway::Change,
                "only its uploader, its developers, their moderator or an administrator may change",
            ),
        };
        if sway < needed {
            return Err(Denial::forbidden(format!("{who} `{name}`")));
        }
        let version = |wanted: &String| {
            application
                .versions
                .iter()
                .find(|version| version.name == *wanted)
                .ok_or_else(|| no_version(name, wanted))
        };
        match revision {
            Revision::Describe(text) if text.len() > DESCRIPTION_BYTES_MAX => {
                Err(Denial::invalid(format!("a description has at most {} KiB", DESCRIPTION_BYTES_MAX >> 10)))
            }
            Revision::Developers(names) if names.len() > DEVELOPERS_MAX => {
                Err(Denial::invalid(format!("an application has at most {DEVELOPERS_MAX} developers")))
            }
            Revision::Developers(names) => {
                let stranger =
                    names.difference(&application.developers).find(|name| directory(name).is_none());
                stranger
                    .map_or(Ok(()), |name| Err(Denial::invalid(format!("there is no account `{name:.80}`"))))
            }
            Revision::Purge(which) => {
                let is_deleted =
                    which.as_ref().map(version).transpose()?.is_some_and(|version| version.is_deleted);
                match is_deleted || application.is_deleted {
                    true => Ok(()),
                    false => Err(Denial::invalid("only what is deleted can be purged")),
                }
            }
            Revision::Verify(wanted, _)
            | Revision::Delete(Some(wanted))
            | Revision::Restore(Some(wanted)) => version(wanted).map(drop),
            _ => Ok(()),
        }
    }

    /// Gives the packages that are free now.
    pub fn revise(&mut self, name: &str, revision: Revision) -> Vec<u64> {
        let Some(application) = self.0.get_mut(name) else { return Vec::new() };
        let mut change = |wanted: String, change: &dyn Fn(&mut Version)| {
            application.versions.iter_mut().filter(|version| version.name == wanted).for_each(change)
        };
        match revision {
            Revision::Verify(wanted, is_verified) => {
                change(wanted, &|version| version.is_verified = is_verified)
            }
            Revision::Delete(Some(wanted)) => change(wanted, &|version| version.is_deleted = true),
            Revision::Restore(Some(wanted)) => change(wanted, &|version| version.is_deleted = false),
            Revision::Describe(text) => application.description = text,
            Revision::Developers(names) => application.developers = names,
            Revision::Publish(is_public) => application.is_public = is_public,
            Revision::Delete(None) => application.is_deleted = true,
            Revision::Restore(None) => application.is_deleted = false,
            Revision::Purge(which) => {
                let goes = |version: &mut Version| {
                    (application.is_deleted || version.is_deleted)
                        && which.as_ref().is_none_or(|name| version.name == *name)
                };
                let freed =
                    application.versions.extract_if(.., goes).map(|version| version.package).collect();
                // Nothing shows it any more, so its uploader takes the next upload for a new application.
                if application.is_deleted && application.versions.is_empty() {
                    (application.is_public, application.description, application.developers) =
                        Default::default();
                }
                return freed;
            }
        }
        Vec::new()
    }
}

fn check_name(text: &str, what: &str) -> Result<(), Denial> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte));
    match is_plain && text.len() <= NAME_BYTES_MAX && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        true => Ok(()),
        false => Err(Denial::invalid(format!(
            "{what} has up to {NAME_BYTES_MAX} letters, digits, `.`, `_`, `+` and `-`, and begins with a letter or a digit"
        ))),
    }
}

fn has_room<'a>(
    what: &str,
    uploaders: impl Iterator<Item = &'a Option<String>> + Clone,
    actor: &Actor,
) -> Result<(), Denial> {
    let own = actor.owner().map(|owner| &owner.user).filter(|_| !actor.administers());
    if uploaders.clone().count() >= COUNT_MAX {
        Err(Denial::invalid(format!("the network has {COUNT_MAX} {what}, which is the most")))
    } else if own.is_some()
        && uploaders.filter(|uploader| uploader.as_ref() == own).count() >= COUNT_PER_ACCOUNT_MAX
    {
        Err(Denial::invalid(format!("you have uploaded {COUNT_PER_ACCOUNT_MAX} {what}, which is the most")))
    } else {
        Ok(())
    }
}

fn is_deleted(what: &str) -> Denial {
    Denial::invalid(format!("`{what}` is deleted; `ride app restore {what}` brings it back"))
}

fn no_version(name: &str, version: &str) -> Denial {
    Denial::invalid(format!("`{name}` has no version `{version:.80}`"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Role;

    /// An account's name begins with its organisation's.
    fn directory(name: &str) -> Option<Owner> {
        Some(Owner { user: name.to_owned(), organisation: Some(name.split_once('-')?.0.to_owned()) })
    }

    fn actor(name: &str) -> Actor {
        let role = match name.split_once('-').unwrap().1 {
            "moderator" => Role::Moderator,
            "administrator" => Role::Administrator,
            _ => Role::User,
        };
        Actor::Account(directory(name).unwrap(), role)
    }

    fn version(name: &str, package: u8) -> Version {
        Version {
            name: name.to_owned(),
            outline: Outline::default(),
            package: package.into(),
            digest: [package; 32],
            size: 1,
            uploader: Some("lab-uploader".to_owned()),
            uploaded_at: 0,
            is_safe: false,
            is_verified: false,
            is_deleted: false,
        }
    }

    /// Versions 1 and 2, with a developer in another organisation.
    fn solver() -> Applications {
        let mut all = Applications::default();
        for package in [1, 2] {
            all.enter("solver".to_owned(), version(&package.to_string(), package));
            all.confirm(package.into());
        }
        all.revise("solver", Revision::Developers(["firm-developer".to_owned()].into()));
        all
    }

    fn latest(all: &Applications, who: &str) -> Result<String, Denial> {
        all.choose("solver", None, &actor(who), &directory).map(|version| version.name)
    }

    #[test]
    fn each_role_may_do_what_it_should_and_no_more() {
        let mut all = solver();
        all.revise("solver", Revision::Delete(Some("2".into())));
        let table = [
            // Runs, uploads, describes, purges, verifies.
            ("lab-uploader", [true, true, true, true, false]),
            ("firm-developer", [true, true, true, false, false]),
            ("lab-colleague", [true, false, false, false, false]),
            ("firm-colleague", [true, false, false, false, false]),
            ("lab-moderator", [true; 5]),
            ("firm-moderator", [true; 5]),
            ("other-administrator", [true; 5]),
            ("other-moderator", [false; 5]),
            ("other-user", [false; 5]),
        ];
        for (who, rights) in table {
            let may = |revision| all.judge("solver", &revision, &actor(who), &directory).is_ok();
            let found = [
                latest(&all, who).is_ok(),
                all.judge_upload("solver", &version("3", 3), &actor(who), &directory).is_ok(),
                may(Revision::Describe(String::new())),
                may(Revision::Purge(Some("2".into()))),
                may(Revision::Verify("1".into(), true)),
            ];
            assert_eq!(found, rights, "{who}");
        }
        all.revise("solver", Revision::Publish(true));
        assert_eq!(all.show("solver", &actor("other-user"), &directory).unwrap().sway, Sway::Use);
    }

    #[test]
    fn deleting_can_be_undone_until_a_purge() {
        let mut all = solver();
        assert!(all.judge("solver", &Revision::Purge(None), &Actor::Operator, &directory).is_err());
        all.revise("solver", Revision::Delete(Some("2".into())));
        assert_eq!(latest(&all, "lab-colleague").unwrap(), "1");
        all.revise("solver", Revision::Delete(None));
        assert_eq!(latest(&all, "lab-colleague").unwrap_err().cause, "there is no application `solver`");
        assert!(latest(&all, "lab-uploader").unwrap_err().cause.contains("ride app restore solver"));
        all.revise("solver", Revision::Restore(None));
        all.revise("solver", Revision::Restore(Some("2".into())));
        assert_eq!(latest(&all, "lab-colleague").unwrap(), "2");
        all.revise("solver", Revision::Delete(None));
        assert_eq!(all.revise("solver", Revision::Purge(None)), [1, 2]);
        assert!(all.judge_upload("solver", &version("1", 3), &actor("other-user"), &directory).is_err());
        assert_eq!(
            all.judge_upload("solver", &version("1", 3), &actor("lab-uploader"), &directory),
            Ok(None)
        );
    }

    #[test]
    fn a_version_never_changes_and_is_unseen_until_it_is_safe() {
        let (mut all, uploader) = (solver(), actor("lab-uploader"));
        assert!(all.judge_upload("solver", &version("2", 2), &uploader, &directory).unwrap().is_some());
        assert!(
            all.judge_upload("solver", &version("2", 9), &uploader, &directory)
                .unwrap_err()
                .cause
                .contains("other files")
        );
        all.enter("solver".to_owned(), version("3", 3));
        all.enter("new".to_owned(), version("1", 4));
        assert_eq!(latest(&all, "lab-uploader").unwrap(), "2");
        assert_eq!(all.show_all(&uploader, &directory).len(), 1);
        all.withdraw(4);
        assert_eq!(all.judge_upload("new", &version("1", 5), &actor("other-user"), &directory), Ok(None));
    }
}
