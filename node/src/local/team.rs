//! What a gang's code is told by its node, and what it tells.

use ride_site::{Task, codec};

use super::logs::{Filter, Log};
use super::machine::Machine;
use crate::mpi::{BRIEFING_VARIABLE, Briefing, FRAME_MARK, PROGRAM_VARIABLE, STREAMS};

/// A stream's log ends here. Its result has all of it.
const STREAM_BYTES_MAX: usize = 100 << 20;
const HEADER_BYTES: usize = 6;
const FRAME_BYTES_MAX: usize = 1 << 20;

/// Takes the frames out of a captain's output.
struct Sifter<'a> {
    machine: &'a Machine,
    task: &'a Task,
    /// Each with how much it has had.
    streams: [(Log<'a>, usize); 2],
    unread: Vec<u8>,
}

pub fn variables(task: &Task, machine: &Machine) -> Vec<(String, String)> {
    let Some(team) = &task.team else { return Vec::new() };
    let briefing = Briefing {
        slots: team.portions.iter().map(|portion| portion.slots).collect(),
        position: team.position,
        host: machine.me.host.clone(),
        addresses: team.addresses.clone(),
        rendezvous: team.rendezvous,
    };
    let program = std::env::current_exe().unwrap_or_default().display().to_string();
    // So the kernel names a program that an upgrade has replaced.
    let program = program.trim_end_matches(" (deleted)").to_owned();
    let briefing = serde_json::to_string(&briefing).expect("a briefing is plain data");
    vec![(PROGRAM_VARIABLE.to_owned(), program), (BRIEFING_VARIABLE.to_owned(), briefing)]
}

pub fn filter<'a>(task: &'a Task, machine: &'a Machine) -> Option<Filter<'a>> {
    task.team.as_ref().filter(|team| team.position == 0)?;
    let streams = STREAMS.map(|family| (machine.logs.begin_stream(task, family), 0));
    let mut sifter = Sifter { machine, task, streams, unread: Vec::new() };
    Some(Box::new(move |bytes| sifter.sift(bytes)))
}

impl Sifter<'_> {
    /// Gives what is in no frame.
    fn sift(&mut self, bytes: &[u8]) -> Vec<u8> {
        let (all, mut plain) = ([&self.unread, bytes].concat(), Vec::new());
        let mut rest = &all[..];
        loop {
            let text;
            (text, rest) =
                rest.split_at(rest.iter().position(|&byte| byte == FRAME_MARK).unwrap_or(rest.len()));
            plain.extend(text);
            let Some((&[_, kind, ref length @ ..], after)) = rest.split_first_chunk::<HEADER_BYTES>() else {
                break;
            };
            let length = (u32::from_be_bytes(*length) as usize).min(FRAME_BYTES_MAX);
            let Some((content, after)) = after.split_at_checked(length) else { break };
            rest = after;
            match self.streams.get_mut(usize::from(kind)) {
                Some((_, had)) if *had >= STREAM_BYTES_MAX => {}
                Some((log, had)) => {
                    log.write(content);
                    *had += content.len();
                    if *had >= STREAM_BYTES_MAX {
                        plain.extend(
                            format!(
                                "[ride: the rest of {} is only in the result]\n",
                                STREAMS[usize::from(kind)]
                            )
                            .bytes(),
                        );
                    }
                }
                None => codec::decode(content)
                    .into_iter()
                    .for_each(|it| self.machine.tell_rendezvous(self.task.attempt, it)),
            }
        }
        self.unread = rest.to_vec();
        plain
    }
}
