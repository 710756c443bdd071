//! From recorded calls to events. A `close` names only a number, so each process's descriptors are followed.

use std::collections::BTreeMap;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};

use super::contents::{Held, Recorded, modified};
use super::record::{Record, Records};
use crate::sources::calls::{self, Call, Flags};
use crate::sources::lookout::{Lookout, Named, as_invoked, normal};
use crate::sources::spool::Spool;
use crate::sources::{Note, Sighting};

/// A process that a signal kills leaves no record of that. Past so many, those without a file are forgotten.
const PROCESSES_MAX: usize = 100_000;

pub struct Processes {
    lookout: Lookout,
    /// Its own reading of files is no event.
    own_program: Option<PathBuf>,
    processes: FxHashMap<(String, i64), Process>,
    /// What children were born with, until their first records. Many are threads, which never have one.
    births: FxHashMap<(String, i64), Birth>,
    /// The children whose first records came before those of their births.
    early: FxHashSet<(String, i64)>,
    /// The last opening for writing of each file that is open, with its time.
    writing: FxHashMap<PathBuf, (Weak<Open>, f64)>,
    has_warned: bool,
    pub held: Held,
}

#[derive(Default)]
struct Process {
    /// Each with whether it is closed on `exec`.
    fds: BTreeMap<i32, (Arc<Open>, bool)>,
    endings: Vec<Sighting>,
}

struct Birth {
    fds: Vec<(i32, Weak<Open>, bool)>,
    /// The same, if it is sure to be a process that runs beside its parent.
    held: Vec<Arc<Open>>,
}

/// What an `open` has made. Duplicates and children share it.
struct Open {
    file: Recorded,
    /// If it can write.
    writing: Option<Writing>,
}

enum Writing {
    Certain,
    /// It may only read, as Fortran's files often do. With the time of the `open`.
    Possible(f64),
}

impl Processes {
    pub fn new(lookout: Lookout, spool: Spool) -> Self {
        Self {
            lookout,
            own_program: std::env::current_exe().ok(),
            processes: <_>::default(),
            births: <_>::default(),
            early: <_>::default(),
            writing: <_>::default(),
            has_warned: false,
            held: Held::new(spool),
        }
    }

    /// Records that make no sense are passed over.
    pub fn take(&mut self, records: &Records) -> Option<()> {
        let syscall = records.first("SYSCALL")?;
        let call = Call::of(syscall.number("arch", 16)? as u32, syscall.number("syscall", 10)?)?;
        let (key, result) =
            ((records.node.clone(), syscall.decimal("pid")?), syscall.decimal("exit").unwrap_or(0));
        let is_connecting = call == Call::Connect && result == -i64::from(libc::EINPROGRESS);
        let is_own = syscall.path("exe").is_some_and(|program| Some(program) == self.own_program);
        if syscall.get("success") == Some("no") && !is_connecting
            || is_own && !self.processes.contains_key(&key)
        {
            return None;
        }
        if self.processes.len() + self.births.len() + self.early.len() >= PROCESSES_MAX {
            self.births.retain(|_, birth| !birth.held.is_empty());
            self.early.clear();
            self.processes.retain(|_, process| !process.fds.is_empty());
        }
        let mut process = self.processes.remove(&key).unwrap_or_else(|| {
            let parent = syscall
                .decimal("ppid")
                .and_then(|parent| self.processes.get(&(records.node.clone(), parent)));
            let fds = match self.births.remove(&key) {
                Some(birth) => birth
                    .fds
                    .iter()
                    .filter_map(|(fd, open, flag)| Some((*fd, (open.upgrade()?, *flag))))
                    .collect(),
                None => {
                    self.early.insert(key.clone());
                    parent.map(|parent| parent.fds.clone()).unwrap_or_default()
                }
            };
            Process { fds, endings: Vec::new() }
        });
        let child = (records.node.clone(), result);
        if matches!(call, Call::Fork | Call::Clone | Call::Clone3) && !self.early.remove(&child) {
            let is_plain =
                |flags: u64| flags as i32 & (libc::CLONE_THREAD | libc::CLONE_VFORK | libc::CLONE_FILES) == 0;
            let is_process =
                call == Call::Fork || call == Call::Clone && syscall.number("a0", 16).is_some_and(is_plain);
            let held = process.fds.values().filter(|_| is_process).map(|(open, _)| open.clone()).collect();
            let fds = process.fds.iter().map(|(&fd, (open, flag))| (fd, Arc::downgrade(open), *flag));
            self.births.insert(child, Birth { fds: fds.collect(), held });
        }
        self.apply(&mut process, call, records, syscall, result as i32);
        self.processes.extend((call != Call::ExitGroup).then_some((key, process)));
        Some(())
    }

    /// The events' files that were opened, and never closed.
    pub fn unclosed(&self) -> Vec<String> {
        let open = self.processes.values().flat_map(|process| process.fds.values()).map(|(open, _)| open);
        let written = open.chain(self.births.values().flat_map(|birth| &birth.held)).filter(|open| {
            open.writing.is_some() && self.lookout.written(&Named::by(&&*open.file.path)).is_some()
        });
        let mut paths = Vec::from_iter(written.map(|open| self.lookout.show(&open.file.path)));
        paths.sort();
        paths.dedup();
        paths
    }

    fn apply(
        &mut self,
        process: &mut Process,
        call: Call,
        records: &Records,
        syscall: &Record,
        result: i32,
    ) -> Option<()> {
        let [a, b, c] = ["a0", "a1", "a2"].map(|key| syscall.number(key, 16).unwrap_or(0) as i32);
        let (time, here) = (records.time()?, libc::AT_FDCWD);
        let mut closed = Vec::new();
        let mut duplicate = |process: &mut Process, is_closed_on_exec: bool| {
            let open = process.fds.get(&a).map(|(open, _)| (open.clone(), is_closed_on_exec));
            closed.extend(process.fds.remove(&result));
            process.fds.extend(open.map(|open| (result, open)));
        };
        match call {
            Call::Open | Call::Creat | Call::Openat | Call::Openat2 => {
                let (folder, flags) = match call {
                    Call::Open => (here, Flags(b)),
                    Call::Creat => (here, Flags::OF_CREAT),
                    Call::Openat => (a, Flags(c)),
                    _ => (a, Flags(records.first("OPENAT2")?.number("oflag", 8)? as i32)),
                };
                // The record of its close is missing.
                self.close(process.fds.remove(&result), time);
                let open = self.open(process, folder, flags, records)?;
                process.fds.insert(result, (open, flags.has(libc::O_CLOEXEC)));
            }
            Call::Rename | Call::Link => self.place(process, here, records)?,
            Call::Renameat | Call::Renameat2 | Call::Linkat => self.place(process, c, records)?,
            Call::Dup | Call::Dup2 => duplicate(process, false),
            Call::Dup3 => duplicate(process, Flags(c).has(libc::O_CLOEXEC)),
            Call::Fcntl if b == libc::F_SETFD => process.fds.get_mut(&a)?.1 = c & libc::FD_CLOEXEC != 0,
            Call::Fcntl if [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC].contains(&b) => {
                duplicate(process, b != libc::F_DUPFD)
            }
            Call::Close => closed.extend(process.fds.remove(&a)),
            Call::CloseRange => {
                let is_meant = |fd: &i32| (a as u32..=b as u32).contains(&(*fd as u32));
                if c as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 {
                    closed.extend(process.fds.extract_if(.., |fd, _| is_meant(fd)).map(|(_, open)| open));
                }
                process.fds.iter_mut().filter(|(fd, _)| is_meant(fd)).for_each(|(_, open)| open.1 = true);
            }
            Call::Execve | Call::Execveat => {
                self.close(process.fds.extract_if(.., |_, open| open.1).map(|(_, open)| open), time);
                let command = command(records)?;
                self.held.extend(self.lookout.started(&command));
                process.endings.extend(self.lookout.ending(&command));
            }
            Call::ExitGroup => {
                self.close(std::mem::take(&mut process.fds).into_values(), time);
                let status = (a & 0xff).to_string();
                self.held.extend(
                    process.endings.drain(..).rev().map(|ending| ending.with_line(status.as_bytes())),
                );
            }
            Call::Connect => {
                let address = calls::address(&records.first("SOCKADDR")?.bytes("saddr")?)?;
                self.held.extend(self.lookout.connected(&address));
            }
            _ => {}
        }
        self.close(closed, time);
        Some(())
    }

    fn open(&mut self, process: &Process, folder: i32, flags: Flags, records: &Records) -> Option<Arc<Open>> {
        let item = records.all("PATH").rfind(|item| kind(item) != Some("PARENT"))?;
        let (file, is_new) = (self.resolve(process, folder, item, records)?, kind(item) == Some("CREATE"));
        let is_regular =
            item.number("mode", 8).is_none_or(|mode| mode as u32 & libc::S_IFMT == libc::S_IFREG);
        if is_regular && !is_new && flags.may_read() {
            self.held.add(self.lookout.read(&Named::by(&&*file.path)), &file, records.time()?);
        } else if flags.may_write() {
            self.held.change(&file.path);
        }
        let writing =
            if is_new || !flags.may_read() { Writing::Certain } else { Writing::Possible(records.time()?) };
        if !is_regular || !flags.may_write() {
            return Some(Open { file, writing: None }.into());
        }
        // Writers that overlap give one event. One that empties the file much later has outlived a killed one.
        let (earlier, time) = (self.writing.get(&file.path), records.time()?);
        let joins = earlier.filter(|(_, at)| !is_new && (!flags.has(libc::O_TRUNC) || time - at < 1.0));
        let open = joins
            .and_then(|(open, _)| open.upgrade())
            .unwrap_or_else(|| Open { file, writing: Some(writing) }.into());
        self.writing.insert(open.file.path.clone(), (Arc::downgrade(&open), time));
        Some(open)
    }

    fn place(&mut self, process: &Process, folder: i32, records: &Records) -> Option<()> {
        let item = records.all("PATH").rfind(|item| kind(item) == Some("CREATE"))?;
        let file = self.resolve(process, folder, item, records)?;
        let is_folder =
            item.number("mode", 8).is_some_and(|mode| mode as u32 & libc::S_IFMT == libc::S_IFDIR);
        let paths = if is_folder { self.lookout.written_in(&file.path) } else { [file.path].into() };
        for path in paths {
            self.held.change(&path);
            self.held.add(
                self.lookout.written(&Named::by(&&*path)),
                &Recorded { path, device: file.device.clone() },
                records.time()?,
            );
        }
        Some(())
    }

    fn resolve(
        &mut self,
        process: &Process,
        folder: i32,
        item: &Record,
        records: &Records,
    ) -> Option<Recorded> {
        let name = item.path("name")?;
        let folder = match folder {
            _ if name.is_absolute() => PathBuf::new(),
            libc::AT_FDCWD => records.first("CWD")?.path("cwd")?,
            fd if process.fds.contains_key(&fd) => process.fds[&fd].0.file.path.clone(),
            _ => {
                if self.lookout.may_want(name.file_name()?.as_bytes())
                    && !std::mem::replace(&mut self.has_warned, true)
                {
                    let trouble =
                        "is named from a folder whose opening is not recorded, and such files go unseen";
                    self.held.extend([Note::Trouble(format!("{} {trouble}", name.display()))]);
                }
                return None;
            }
        };
        Some(Recorded {
            path: normal(&folder.join(name)),
            device: item.get("dev").unwrap_or_default().to_owned(),
        })
    }

    fn close(&mut self, fds: impl IntoIterator<Item = (Arc<Open>, bool)>, time: f64) {
        for Open { file, writing } in fds.into_iter().filter_map(|(open, _)| Arc::into_inner(open)) {
            let is_written = match writing {
                Some(Writing::Possible(opened)) => {
                    modified(&file.path).is_none_or(|modified| modified >= opened)
                }
                writing => writing.is_some(),
            };
            if self.writing.get(&file.path).is_some_and(|(open, _)| open.strong_count() == 0) {
                self.writing.remove(&file.path);
            }
            if is_written {
                self.held.change(&file.path);
                self.held.add(self.lookout.written(&Named::by(&&*file.path)), &file, time);
            }
        }
    }
}

fn kind(item: &Record) -> Option<&str> {
    item.get("nametype").or(item.get("objtype"))
}

/// For a script it is the script, which the records name first, and not the interpreter.
fn command(records: &Records) -> Option<Vec<Vec<u8>>> {
    let mut words = Some(records.arguments()).filter(|words| !words.is_empty())?;
    let item = records.all("PATH").find(|item| item.get("item") == Some("0"));
    if let Some(program) =
        item.and_then(|item| item.path("name")).map(|path| path.into_os_string().into_vec())
    {
        let is_script = words[0] != program && records.all("PATH").count() > 1;
        words = as_invoked(words, program, is_script);
    }
    Some(words)
}
