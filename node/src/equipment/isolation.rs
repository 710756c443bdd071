//! What the machine's owner allows confined code: the `[isolation]` table of the configuration, and a volunteer's wrapper.

use std::env;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use ride_executors::confined_user;
use serde::Deserialize;

use super::tools;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Isolation {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The names of further variables that the code gets from the node.
    pub environment: Vec<String>,
    network: Option<bool>,
    /// The words that go before all its commands. The first is an absolute path.
    #[serde(skip)]
    pub wrapper: Vec<OsString>,
    /// The configuration, which the code must not see.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl Isolation {
    pub fn has_network(&self) -> bool {
        self.network.unwrap_or(true)
    }

    /// The paths of both lists.
    pub fn shared(&self) -> impl Iterator<Item = &PathBuf> {
        self.read.iter().chain(&self.write)
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        for path in self.shared() {
            let is_own = [Path::new(""), "/".as_ref(), "/dev".as_ref()].contains(&path.as_path());
            ensure!(
                !is_own && !path.starts_with("/proc"),
                "`{}` cannot be shared; name the folders or devices that code needs",
                path.display()
            );
        }
        for name in &self.environment {
            ensure!(
                !name.is_empty() && !name.contains('='),
                "`{}` is no variable's name",
                name.escape_debug()
            );
        }
        Ok(())
    }

    /// These stop no node, since one file may serve many machines.
    pub(super) fn warn_of_faults(&self) {
        let lists = [(&self.read, 0o004), (&self.write, 0o002)];
        for (path, right) in lists.iter().flat_map(|(list, right)| list.iter().map(move |path| (path, right)))
        {
            let is_closed = |found: &Metadata| {
                let is_anothers =
                    confined_user().is_some_and(|user| found.uid() != user && found.gid() != user);
                is_anothers && found.mode() & right == 0 && !found.file_type().is_char_device()
            };
            let fault = match path.metadata() {
                Ok(found) if is_closed(&found) => {
                    "its mode closes it to `nobody`, whom confined code runs as".into()
                }
                Ok(_) => continue,
                Err(error) => error.to_string(),
            };
            tracing::warn!("`[isolation]` cannot share {}: {fault}", path.display());
        }
    }

    /// Makes its paths absolute.
    pub(super) fn settle(&mut self, file: &Path) {
        for path in self.read.iter_mut().chain(&mut self.write) {
            *path = match path.strip_prefix("~").ok().zip(env::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => file.with_file_name(&path),
            };
        }
        self.file = Some(file.to_owned());
    }

    /// A stranger's code must not reach what trusts this machine, so it has no network unless the owner says so.
    pub(super) fn volunteer(&mut self, wrapper: &[String]) -> anyhow::Result<()> {
        self.network.get_or_insert(false);
        let Some((program, arguments)) = wrapper.split_first() else { return Ok(()) };
        let program = tools::find(program.as_ref(), ".".as_ref())
            .with_context(|| format!("the wrapper's command is `{program}`, and there is no such program"))?;
        // It starts in the closure's folder.
        let argument = |word: &String| match path::absolute(word) {
            Ok(file) if file.is_file() => file.into(),
            _ => word.into(),
        };
        self.wrapper = [program.into()].into_iter().chain(arguments.iter().map(argument)).collect();
        Ok(())
    }
}
