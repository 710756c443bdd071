//! Audit records, and the system calls that they tell of. The records of several calls may be interleaved.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use data_encoding::HEXUPPER_PERMISSIVE;

/// A call that lacks its last record is given up waiting for after so many later ones.
const CALLS_MAX: usize = 256;
/// An `execve` with the longest of command lines has far fewer.
const RECORDS_MAX: usize = 10_000;
const KINDS: [&str; 8] = ["SYSCALL", "CWD", "PATH", "EXECVE", "SOCKADDR", "OPENAT2", "PROCTITLE", "EOE"];

/// The text of its fields.
pub struct Record(String);

/// The records of one system call.
pub struct Records {
    /// The machine, if the records name one.
    pub node: String,
    id: String,
    records: Vec<(&'static str, Record)>,
    is_whole: bool,
}

#[derive(Default)]
pub struct Assembly {
    calls: VecDeque<Records>,
}

impl Assembly {
    /// Gives whether the line is a record at all.
    pub fn add(&mut self, line: &str) -> bool {
        // What follows this character is the same again, interpreted.
        let line = line.split('\x1d').next().unwrap_or_default();
        let Some((head, (id, fields))) =
            line.split_once("msg=audit(").and_then(|(head, rest)| Some((head, rest.split_once(')')?)))
        else {
            return false;
        };
        let head = Record(head.to_owned());
        let Some(kind) = KINDS.into_iter().find(|&kind| head.get("type") == Some(kind)) else { return true };
        let node = head.get("node").unwrap_or_default();
        let at = match self.calls.iter().rposition(|call| call.id == id && call.node == node) {
            Some(at) => at,
            None if kind == "EOE" => return true,
            None => {
                self.calls.push_back(Records {
                    node: node.to_owned(),
                    id: id.to_owned(),
                    records: Vec::new(),
                    is_whole: false,
                });
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[at];
        // The daemon writes no EOE to its log, where the title is a call's last record.
        call.is_whole |= matches!(kind, "EOE" | "PROCTITLE") && call.first("SYSCALL").is_some();
        call.records.extend((call.records.len() < RECORDS_MAX).then(|| (kind, Record(fields.to_owned()))));
        true
    }

    /// In the order in which they began. `is_quiet` if no more records are to be expected for them.
    pub fn next(&mut self, is_quiet: bool) -> Option<Records> {
        let is_full = self.calls.len() > CALLS_MAX;
        self.calls.pop_front_if(|call| call.is_whole || is_quiet || is_full)
    }
}

impl Records {
    pub fn all(&self, kind: &str) -> impl DoubleEndedIterator<Item = &Record> {
        self.records.iter().filter(move |record| record.0 == kind).map(|(_, record)| record)
    }

    pub fn first(&self, kind: &str) -> Option<&Record> {
        self.all(kind).next()
    }

    /// When the call began, in seconds.
    pub fn time(&self) -> Option<f64> {
        self.id.split_once(':')?.0.parse().ok()
    }

    /// The arguments of an `execve`. A long one comes in pieces, as `a1[0]` and `a1[1]`.
    pub fn arguments(&self) -> Vec<Vec<u8>> {
        let mut arguments = Vec::<Vec<u8>>::new();
        for (key, value) in self.all("EXECVE").flat_map(Record::fields) {
            let position =
                key.strip_prefix('a').and_then(|rest| rest.split('[').next()?.parse::<usize>().ok());
            if position == Some(arguments.len()) {
                arguments.push(Vec::new());
            }
            if let Some(argument) = position.and_then(|position| arguments.get_mut(position)) {
                argument.extend(decode(value).unwrap_or_default());
            }
        }
        arguments
    }
}

impl Record {
    /// A text with a space or a quote in it is written in hexadecimal, so spaces part the fields.
    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_ascii_whitespace().filter_map(|field| field.split_once('='))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields().find(|field| field.0 == key).map(|field| field.1)
    }

    pub fn decimal(&self, key: &str) -> Option<i64> {
        self.get(key)?.parse().ok()
    }

    pub fn number(&self, key: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.get(key)?, radix).ok()
    }

    pub fn bytes(&self, key: &str) -> Option<Vec<u8>> {
        decode(self.get(key)?)
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.bytes(key).map(|bytes| OsString::from_vec(bytes).into())
    }
}

fn decode(value: &str) -> Option<Vec<u8>> {
    match value.strip_prefix('"') {
        Some(quoted) => quoted.strip_suffix('"').map(Vec::from),
        None => HEXUPPER_PERMISSIVE.decode(value.as_bytes()).ok(),
    }
}
