//! The audit rules that make the kernel record what the events need.

use std::collections::BTreeSet;
use std::path::Path;

use crate::experiment::{Act, Experiment};
use crate::sources::calls::{Call, OPENS, PLACINGS};
use crate::sources::lookout::Lookout;

/// For `auditctl -R`, on a machine like this one. They cover the processes of one user, and paths are relative to `base`.
pub fn rules(experiment: &Experiment, base: &Path, user: u32) -> String {
    let lookout = Lookout::new(experiment, base);
    let has = |is: fn(&Act) -> bool| lookout.acts().any(is);
    let (written, ended) =
        (has(|act| matches!(act, Act::Written(_))), has(|act| matches!(act, Act::Ended(_))));
    let mut rules = String::new();
    let mut rule = |calls: &[Call], fields: &str| {
        let names = Vec::from_iter(calls.iter().filter_map(|call| Some(call.native()?.0))).join(",");
        rules += &format!("-a always,exit -F arch=b64 -S {names}{fields} -F uid={user} -k ride\n");
    };
    let folders = lookout.acts().filter_map(|act| match act {
        Act::Written(pattern) | Act::Read(pattern) => Some(lookout.folder_of(pattern)),
        _ => None,
    });
    // The kernel takes only a folder that exists, and a rule has no quotes.
    let is_fit = |folder: &&Path| {
        folder.is_dir() && folder.to_str().is_some_and(|text| !text.contains(char::is_whitespace))
    };
    let folders =
        BTreeSet::from_iter(folders.filter_map(|folder| folder.ancestors().find(is_fit).map(Path::to_owned)));
    for folder in
        folders.iter().filter(|folder| folder.ancestors().skip(1).all(|outer| !folders.contains(outer)))
    {
        let calls = [&OPENS[..], if written { &PLACINGS } else { &[] }].concat();
        rule(&calls, &format!(" -F dir={} -F success=1", folder.display()));
    }
    if written {
        rule(&[Call::Close, Call::CloseRange, Call::Dup, Call::Dup2, Call::Dup3], " -F success=1");
        rule(&[Call::Fork, Call::Clone, Call::Clone3], " -F success=1");
        for command in [libc::F_DUPFD, libc::F_SETFD, libc::F_DUPFD_CLOEXEC] {
            rule(&[Call::Fcntl], &format!(" -F a1={command} -F success=1"));
        }
    }
    if written || ended || has(|act| matches!(act, Act::Started(_))) {
        rule(&[Call::Execve, Call::Execveat], " -F success=1");
    }
    if written || ended {
        rule(&[Call::ExitGroup], "");
    }
    if has(|act| matches!(act, Act::Connected(_))) {
        rule(&[Call::Connect], "");
    }
    rules
}
