//! A plug-in at work: a thread starts its program, reads its lines, and starts it again when it ends.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ride_executors::Stopper;
use ride_monitor::config::PlugIn;
use ride_monitor::sensors::lines;
use ride_overlay::NodeId;

use super::sheet::Values;
use crate::console;
use crate::errand::{self, Errand, Started};
use crate::local::lock;

const LINE_BYTES_MAX: u64 = 1024;
const VALUES_MAX: usize = 128;
/// A program that prints more waits for its pipe.
const LINES_PER_SECOND_MAX: u32 = 2000;
/// The pause before a new start doubles from the first to the second, unless the program ran for that long.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// For how long a bad line or an end is shown as a fault.
const FAULT_TIME: Duration = Duration::from_secs(90);

/// Dropping it ends the program, without waiting.
pub struct Running {
    pub plug_in: PlugIn,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    stopped: Condvar,
}

#[derive(Default)]
struct State {
    /// By their whole names, with when they were printed.
    values: BTreeMap<Arc<str>, (f32, Instant)>,
    /// What follows the plug-in's name in a sentence, and since when.
    fault: Option<(String, Instant)>,
    /// While the program runs.
    stopper: Option<(Stopper, Instant)>,
    is_stopped: bool,
}

impl Running {
    pub fn start(plug_in: PlugIn, dir: &Path, node: NodeId, interval: Duration) -> Self {
        let errand = Errand {
            awaits_children: false,
            name: format!("plugin-{}", plug_in.name),
            program: plug_in.program.clone(),
            dir: dir.to_owned(),
            variables: vec![
                ("RIDE_NODE".to_owned(), node.to_string()),
                ("RIDE_INTERVAL".to_owned(), interval.as_secs_f64().to_string()),
                // Python would hold its lines back, since they go to a pipe.
                ("PYTHONUNBUFFERED".to_owned(), "1".to_owned()),
            ],
        };
        let shared = Arc::<Shared>::default();
        let (theirs, what) = (shared.clone(), plug_in.clone());
        if let Err(error) =
            thread::Builder::new().name("plug-in".into()).spawn(move || theirs.keep(&what, &errand))
        {
            shared.complain(&plug_in, format!("cannot be started: {error}"));
        }
        Self { plug_in, shared }
    }

    pub fn read(&self, values: &mut Values, faults: &mut Vec<String>) {
        let (mut state, PlugIn { name, holds, .. }) = (lock(&self.shared.state), &self.plug_in);
        state.values.retain(|_, (_, at)| at.elapsed() <= *holds);
        values.extend(state.values.iter().map(|(name, (value, _))| (name.clone(), *value)));
        state.fault.take_if(|(_, at)| at.elapsed() > FAULT_TIME);
        let is_silent =
            state.values.is_empty() && state.stopper.as_ref().is_some_and(|(_, at)| at.elapsed() > *holds);
        let silence = is_silent.then(|| {
            format!(
                "has printed no value for {}; it may not flush its lines",
                humantime::format_duration(*holds)
            )
        });
        let fault = state.fault.as_ref().map(|(fault, _)| fault.clone()).or(silence);
        faults.extend(fault.map(|fault| format!("the plug-in `{name}` {fault}")));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.is_stopped = true;
        state.stopper.iter().for_each(|(stopper, _)| stopper.stop());
        self.shared.stopped.notify_all();
    }
}

impl Shared {
    fn keep(&self, plug_in: &PlugIn, errand: &Errand) {
        let mut pause = PAUSES.0;
        loop {
            let began = Instant::now();
            let fault = match errand.start() {
                Ok(started) => format!("has ended, and is started again: {}", self.attend(plug_in, started)),
                Err(error) => format!("cannot be started: {error}"),
            };
            let mut state = lock(&self.state);
            (state.values, state.stopper) = (BTreeMap::new(), None);
            if state.is_stopped {
                return;
            }
            drop(state);
            self.complain(plug_in, fault);
            pause = if began.elapsed() > PAUSES.1 { PAUSES.0 } else { pause };
            let waited = self.stopped.wait_timeout_while(lock(&self.state), pause, |state| !state.is_stopped);
            if !waited.is_ok_and(|(_, waited)| waited.timed_out()) {
                return;
            }
            pause = (pause * 2).min(PAUSES.1);
        }
    }

    /// Returns how the program ended.
    fn attend(&self, plug_in: &PlugIn, Started { mut supervisor, input, output, errors }: Started) -> String {
        let mut state = lock(&self.state);
        if state.is_stopped {
            return String::new();
        }
        state.stopper = Some((supervisor.stopper(), Instant::now()));
        drop((state, input));
        let last_words = errand::last_line(errors);
        let (mut output, mut line, mut pace) = (BufReader::new(output), Vec::new(), (Instant::now(), 0));
        let mut is_overlong = false;
        while output.by_ref().take(LINE_BYTES_MAX).read_until(b'\n', &mut line).is_ok_and(|bytes| bytes > 0) {
            let was_overlong = std::mem::replace(&mut is_overlong, !line.ends_with(b"\n"));
            if line.len() as u64 == LINE_BYTES_MAX && is_overlong {
                self.complain(plug_in, format!("has printed a line of more than {LINE_BYTES_MAX} bytes"));
            } else if !was_overlong {
                self.take_line(plug_in, &String::from_utf8_lossy(&line));
            }
            line.clear();
            pace.1 += 1;
            if pace.1 == LINES_PER_SECOND_MAX / 10 {
                thread::sleep(Duration::from_millis(100).saturating_sub(pace.0.elapsed()));
                pace = (Instant::now(), 0);
            }
        }
        errand::outcome(&supervisor.await_end(), &last_words)
    }

    fn take_line(&self, plug_in: &PlugIn, line: &str) {
        let fault = match lines::read(line) {
            Ok(None) => return,
            Ok(Some((name, value))) => {
                let (name, mut state) = (format!("{}.{name}", plug_in.name), lock(&self.state));
                if state.values.len() < VALUES_MAX || state.values.contains_key(&*name) {
                    state.values.insert(name.into(), (value, Instant::now()));
                    return;
                }
                format!("has printed more than {VALUES_MAX} names; the rest are left out")
            }
            Err(flaw) => format!("has printed a line that {flaw}: {}", errand::excerpt(line)),
        };
        self.complain(plug_in, fault);
    }

    /// The node's own output has only the first of a run of faults.
    fn complain(&self, plug_in: &PlugIn, fault: String) {
        let mut state = lock(&self.state);
        if state.fault.is_none() {
            console::tell(format!("warning: the plug-in `{}` {fault}", plug_in.name));
        }
        state.fault = Some((fault, Instant::now()));
    }
}
