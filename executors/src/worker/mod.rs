//! The node's side of the [protocol](crate::protocol).
//!
//! A worker has a supervisor of its own, but its pipes lead straight to the node. Output is always read after
//! answers, so all that a closure printed is at hand when its answer is.

mod streams;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ride_monitor::usage::Usage;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::process::Pid;
use serde::de::DeserializeOwned;

use self::streams::{Output, Stream};
use crate::meter::{self, Counters, Sampler};
use crate::pin::Pinning;
use crate::protocol::{Answer, Closure, Code, Hello, RENEW, Request, VERSION, clock};
use crate::supervisor::not_started;
use crate::{End, Launch, Supervisor, memory, tree};

const LINE_BYTES_MAX: usize = 256 << 20;
/// Output behind a mark waits for the answer that came before the mark, which is never long.
const HELD_BYTES_MAX: usize = 16 << 20;
const HELLO_TIME_MAX: Duration = Duration::from_secs(60);
/// For its exit, and an import of numpy.
const RENEWAL_TIME_MAX: Duration = Duration::from_secs(3);
/// For a worker to exit, after either side has closed its pipe.
const EXIT_TIME_MAX: Duration = Duration::from_secs(1);
/// Waking for each answer would cost more than a short closure does, so the node sleeps through most of a batch.
/// A sleep is some 50 µs longer than asked for.
const NAP_MIN: Duration = Duration::from_micros(50);
const NAP_MAX: Duration = Duration::from_millis(1);
/// A worker that has written this much could fill its pipe during a nap.
const NAP_BYTES_MAX: usize = 32 << 10;
/// Going to sleep and waking takes about as long, so a lone closure is awaited awake if the last one was quicker.
const VIGIL_NANOS: u64 = 60_000;
const EXCERPT_BYTES: usize = 120;

/// Dropping it gives it a moment to exit, and then ends all its processes.
pub struct Worker {
    requests: Option<File>,
    /// The last request, and how much of it is written.
    request: (Vec<u8>, usize),
    answers: Stream,
    output: Output,
    supervisor: Supervisor,
    end: Option<End>,
    /// How many closures the last request has, and how many of them are answered.
    asked: usize,
    answered: usize,
    /// The time and the count of answers when the request's first were heard.
    first_heard: Option<(u64, usize)>,
    /// All that the worker had written by this time has been read.
    read_at: u64,
    last_read_bytes: usize,
    last_wait_nanos: u64,
    /// When it closed its answers.
    silent_since: Option<u64>,
    cpus: Vec<u32>,
    /// How many processes it had, with its supervisor's, when it said hello.
    processes: usize,
    /// The last of those, once it has been looked for.
    last_process: Option<Pid>,
    /// The machine's [`tree::last_started`] when it last had no more than those.
    counted_at: Option<u32>,
    renews: bool,
    meter: Option<(Sampler, Counters)>,
}

/// Whoever waits for a worker's closure.
pub trait Listener {
    fn output(&mut self, bytes: &[u8]);

    /// What a long closure has used so far.
    fn using(&mut self, _: Usage) {}

    /// Whether the worker is to be ended now. It is asked before each wait, which a [`Bell`] cuts short.
    fn is_stopped(&self) -> bool;
}

/// Between two jobs, output is nobody's.
struct Deaf;

impl Listener for Deaf {
    fn output(&mut self, _: &[u8]) {}

    fn is_stopped(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub struct Bell(Arc<OwnedFd>);

#[derive(Debug)]
pub enum Heard<T = Answer> {
    Said(T),
    /// The time has come, and it had not answered by then.
    Nothing,
    /// Its processes are gone.
    Ended(End),
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&*self.0, &1u64.to_ne_bytes());
    }
}

impl Worker {
    /// Returns once it has said hello.
    pub fn start(launch: &Launch, bell: &Bell, listener: &mut impl Listener) -> Result<Self, End> {
        Self::start_under(Supervisor::start().map_err(not_started)?, launch, bell, listener)
    }

    /// Like [`Worker::start`], with a supervisor that has run nothing yet.
    pub fn start_under(
        supervisor: Supervisor,
        launch: &Launch,
        bell: &Bell,
        listener: &mut impl Listener,
    ) -> Result<Self, End> {
        let mut worker = Self::spawn(supervisor, launch).map_err(not_started)?;
        match worker.hear_line(Some(clock() + nanos(HELLO_TIME_MAX)), bell, listener) {
            Heard::Said(Hello { protocol: VERSION, renews }) => {
                (worker.processes, worker.renews) = (worker.count_processes(), renews);
                Ok(worker)
            }
            Heard::Said(Hello { protocol, .. }) => Err(worker
                .condemn(format!("it speaks version {protocol}, and this node speaks version {VERSION}"))),
            Heard::Nothing => Err(worker.condemn(format!("it said nothing for {HELLO_TIME_MAX:?}"))),
            Heard::Ended(end) => Err(end),
        }
    }

    fn spawn(mut supervisor: Supervisor, launch: &Launch) -> io::Result<Self> {
        let pipes = supervisor.run_piped(launch)?;
        pipes.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        let [requests, answers, output] = pipes;
        Ok(Self {
            requests: Some(requests.into()),
            request: (Vec::new(), 0),
            answers: Stream::new(answers),
            output: Output::new(output),
            supervisor,
            end: None,
            asked: 0,
            answered: 0,
            first_heard: None,
            read_at: 0,
            last_read_bytes: 0,
            last_wait_nanos: u64::MAX,
            silent_since: None,
            cpus: launch.cpus.clone(),
            processes: 0,
            last_process: None,
            counted_at: None,
            renews: false,
            meter: launch
                .is_measured
                .then(Sampler::new)
                .transpose()?
                .map(|sampler| (sampler, Counters::default())),
        })
    }

    /// Sends a request, without waiting. The last one must be over.
    pub fn ask(&mut self, code: Option<Code>, closures: Vec<Closure>, until: u64) -> io::Result<()> {
        (self.asked, self.answered, self.output.marks, self.first_heard) = (closures.len(), 0, 0, None);
        let request = Request { code, closures, until, mark: self.output.mark.clone() };
        let (line, written) = &mut self.request;
        line.clear();
        serde_json::to_writer(&mut *line, &request)?;
        line.push(b'\n');
        *written = 0;
        self.write();
        self.meter.iter_mut().for_each(|(sampler, _)| sampler.begin(meter::now()));
        Ok(())
    }

    /// Has it forget all that it has run, without waiting. Tells whether it can. [`Worker::await_renewal`] comes next.
    pub fn renew(&mut self) -> bool {
        let can = self.renews && self.is_ready();
        if can {
            self.meter.iter_mut().for_each(|meter| meter.1 = Counters::of(&own_processes(&self.supervisor)));
            (self.asked, self.answered, self.request) = (0, 0, (RENEW.to_vec(), 0));
            self.write();
        }
        can
    }

    /// Tells whether it is as good as new.
    pub fn await_renewal(&mut self, bell: &Bell) -> bool {
        self.last_process = None;
        let heard = self.hear_line::<Hello>(Some(clock() + nanos(RENEWAL_TIME_MAX)), bell, &mut Deaf);
        matches!(heard, Heard::Said(_)) && self.is_ready() && self.count_processes() == self.processes
    }

    /// Waits for the next answer, at most until the [`clock`] reads `deadline`.
    pub fn hear(&mut self, deadline: Option<u64>, bell: &Bell, listener: &mut impl Listener) -> Heard {
        let heard = self.hear_line::<Answer>(deadline, bell, listener);
        if let Heard::Said(answer) = &heard {
            if answer.late && self.answered == 0 {
                return Heard::Ended(self.condemn("it was `late` for a request's first closure".to_owned()));
            }
            self.answered += 1;
            if !answer.clean || answer.late || answer.spent {
                self.asked = self.answered;
            }
        }
        heard
    }

    /// What the closure used that it has just answered, or has ended in.
    pub fn take_usage(&mut self, ran: Duration) -> Usage {
        let Some((sampler, counters)) = &mut self.meter else { return Usage::default() };
        let mut usage = sampler.end(self.read_at / 1000);
        usage.add(&match self.end {
            None => counters.take(ran, || own_processes(&self.supervisor)),
            // The peak of its whole life may be another closure's.
            Some(_) => Usage { peak_memory: 0, ..counters.settle(self.supervisor.take_usage()) },
        });
        usage
    }

    /// Whether the last request is not over.
    pub fn owes_an_answer(&self) -> bool {
        self.answered < self.asked
    }

    /// Whether it can take another request, as far as is known.
    pub fn is_ready(&self) -> bool {
        let (line, written) = &self.request;
        self.end.is_none()
            && !self.owes_an_answer()
            && *written == line.len()
            && self.answers.left().is_empty()
    }

    /// After its end: whether it had begun the first closure that it did not answer.
    pub fn had_begun(&self) -> bool {
        let unread = self.requests.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
        match self.answered {
            0 => unread.is_some_and(|unread| unread < self.request.1 as u64),
            answered => self.output.marks >= answered,
        }
    }

    /// Whether it has more processes than it began with.
    pub fn has_strays(&mut self) -> bool {
        // Counting takes longer than a short closure does.
        let last = tree::last_started();
        let may_have = std::mem::replace(&mut self.counted_at, last) != last || last.is_none();
        may_have && self.count_processes() > self.processes + usize::from(self.renews)
    }

    /// The memory that its processes hold, less mapped files.
    pub fn resident_bytes(&self) -> u64 {
        memory::resident_below(self.supervisor.pid())
    }

    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// Moves all its threads. The calling thread must not be pinned.
    pub fn pin(&mut self, cpus: &[u32]) {
        if self.cpus != cpus {
            let pinning = Pinning::new();
            let processes = tree::descendants(self.supervisor.pid(), &[]);
            processes.into_iter().flat_map(tree::threads).for_each(|thread| pinning.pin(Some(thread), cpus));
            self.cpus = cpus.to_vec();
        }
    }

    /// Moves the calling thread to the CPU that its last process ran on, without pinning it there.
    pub fn visit_its_core(&mut self) {
        self.last_process = self.last_process.or_else(|| own_processes(&self.supervisor).pop());
        if let Some(cpu) = self.last_process.and_then(tree::last_cpu) {
            Pinning::new().visit(cpu);
        }
    }

    /// Ends its input, so that several can exit at the same time before they are dropped.
    pub fn dismiss(&mut self) {
        self.requests = None;
    }

    /// Returns once its processes are gone.
    pub fn kill(&mut self) {
        if self.end.is_none() {
            self.supervisor.stopper().stop();
            self.await_end();
        }
    }

    fn count_processes(&self) -> usize {
        tree::descendants(self.supervisor.pid(), &[]).len()
    }

    fn hear_line<T: DeserializeOwned>(
        &mut self,
        deadline: Option<u64>,
        bell: &Bell,
        listener: &mut impl Listener,
    ) -> Heard<T> {
        loop {
            let said = self.answers.take_line().map(parse);
            let may_follow = self.answered + 1 < self.asked && self.end.is_none();
            self.output.release(self.answered, may_follow, |bytes| listener.output(bytes));
            let patience = self.silent_since.map(|since| since + nanos(EXIT_TIME_MAX));
            let offence = match (said, &self.end) {
                (Some(Ok(said)), _) => return Heard::Said(said),
                (Some(Err(offence)), _) => offence,
                (None, Some(end)) => return Heard::Ended(end.clone()),
                _ if self.answers.left().len() > LINE_BYTES_MAX => {
                    format!("it wrote a line of more than {LINE_BYTES_MAX} bytes")
                }
                _ if self.output.stream.left().len() > HELD_BYTES_MAX => {
                    "it wrote a mark before its answer".to_owned()
                }
                _ if patience.is_some_and(|patience| self.read_at >= patience) => {
                    "it closed its standard input or output".to_owned()
                }
                _ if deadline.is_some_and(|deadline| self.read_at >= deadline) => return Heard::Nothing,
                _ if listener.is_stopped() => {
                    self.kill();
                    continue;
                }
                _ => {
                    self.usage_so_far().into_iter().for_each(|usage| listener.using(usage));
                    self.nap();
                    self.wait(deadline.into_iter().chain(patience).min(), bell);
                    continue;
                }
            };
            let end = self.condemn(offence);
            self.output.release(self.answered, false, |bytes| listener.output(bytes));
            return Heard::Ended(end);
        }
    }

    fn usage_so_far(&mut self) -> Option<Usage> {
        let (sampler, counters) = self.meter.as_mut().filter(|_| self.answered < self.asked)?;
        let mut usage = sampler.news(self.read_at / 1000)?;
        usage.add(&counters.peek(&own_processes(&self.supervisor)));
        Some(usage)
    }

    fn nap(&mut self) {
        let left = self.asked - self.answered;
        if self.answered == 0 || left < 2 {
            return;
        }
        let now = clock();
        let (since, first) = *self.first_heard.get_or_insert((now, self.answered));
        let pace = (now - since).checked_div((self.answered - first) as u64).unwrap_or(0);
        let nap = Duration::from_nanos(pace * left as u64 * 3 / 4).saturating_sub(NAP_MIN);
        if !nap.is_zero() && self.last_read_bytes < NAP_BYTES_MAX {
            std::thread::sleep(nap.min(NAP_MAX));
        }
    }

    fn wait(&mut self, deadline: Option<u64>, bell: &Bell) {
        let (now, is_busy) = (clock(), self.owes_an_answer());
        let sample_alarm = self.meter.as_mut().filter(|_| is_busy).map(|(sampler, _)| {
            sampler.check(now / 1000, || own_processes(&self.supervisor));
            sampler.alarm()
        });
        let timeout = deadline.map(|deadline| timespec(Duration::from_nanos(deadline.saturating_sub(now))));
        // The alarm stands in for a pipe that has closed, or has nothing to take.
        let alarm = self.supervisor.alarm();
        let readable = |source: Option<_>| PollFd::from_borrowed_fd(source.unwrap_or(alarm), PollFlags::IN);
        let unwritten = self.requests.as_ref().filter(|_| self.request.1 < self.request.0.len());
        let mut polled = [
            readable(None),
            readable(Some(bell.0.as_fd())),
            readable(sample_alarm),
            readable(self.answers.source()),
            readable(self.output.stream.source()),
            unwritten.map_or(readable(None), |pipe| PollFd::new(pipe, PollFlags::OUT)),
        ];
        let awake_until =
            if self.asked == 1 && self.last_wait_nanos < VIGIL_NANOS { now + VIGIL_NANOS } else { 0 };
        loop {
            let is_awake = clock() < awake_until;
            match poll(&mut polled, if is_awake { Some(Timespec::default()) } else { timeout }.as_ref()) {
                Err(_) => return,
                Ok(0) if is_awake => std::thread::yield_now(),
                Ok(_) => break,
            }
        }
        let [has_ended, has_rung, .., has_room] = polled.map(|fd| !fd.revents().is_empty());
        self.last_wait_nanos = clock() - now;
        if has_ended {
            return self.await_end();
        }
        if has_rung {
            let _ = rustix::io::read(&*bell.0, &mut [0; 8]);
        }
        if has_room {
            self.write();
        }
        self.read();
    }

    fn write(&mut self) {
        let (Some(pipe), (line, written)) = (&mut self.requests, &mut self.request) else { return };
        match pipe.write(&line[*written..]) {
            Ok(length) => *written += length,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            // It reads no more, so it is ending or will never answer.
            Err(_) => {
                line.truncate(*written);
                self.silent_since.get_or_insert_with(clock);
            }
        }
    }

    fn read(&mut self) {
        self.read_at = clock();
        self.last_read_bytes = self.answers.fill().max(self.output.stream.fill());
        if self.answers.source().is_none() {
            self.silent_since.get_or_insert(self.read_at);
        }
    }

    fn await_end(&mut self) {
        self.end = Some(self.supervisor.await_end());
        self.read();
    }

    fn condemn(&mut self, offence: String) -> End {
        self.kill();
        End::Lost(format!("the worker broke the protocol: {offence}"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.dismiss();
        if self.end.is_none() && !self.owes_an_answer() {
            let mut alarm = [PollFd::from_borrowed_fd(self.supervisor.alarm(), PollFlags::IN)];
            let _ = poll(&mut alarm, Some(&timespec(EXIT_TIME_MAX)));
        }
    }
}

/// Those below the supervisor's server, which is the first below its guard.
fn own_processes(supervisor: &Supervisor) -> Vec<Pid> {
    tree::descendants(supervisor.pid(), &[]).into_iter().skip(1).collect()
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    // Serde would also fill a struct from a list.
    let parsed = match line.trim_ascii_start().first() {
        Some(b'{') => serde_json::from_slice(line).map_err(|error| error.to_string()),
        _ => Err("it is no JSON object".to_owned()),
    };
    parsed.map_err(|why| {
        let excerpt = String::from_utf8_lossy(line[..line.len().min(EXCERPT_BYTES)].trim_ascii_end());
        format!("it wrote {excerpt:?} to its standard output: {why}")
    })
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn timespec(time: Duration) -> Timespec {
    time.try_into().unwrap_or_default()
}
