//! What the machine's owner allows confined code: the `[isolation]` table of the configuration, and a volunteer's wrapper.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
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
