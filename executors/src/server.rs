//! The process that runs a node's launches, one at a time, and relays their output.
//!
//! Between launches its only children are idle resident shells, and the [first process](crate::confinement::Init) of
//! confined code. If it finds any other, it kills them all.

use std::io::{self, BufReader, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use ride_monitor::usage::Usage;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use crate::confinement::{Enclosure, hand_over_pipe};
use crate::memory::Gauge;
use crate::meter::{self, Counters, Sampler};
use crate::pin::Pinning;
use crate::shell::{self, Request, Resident};
use crate::spawn::{spawn, spawn_with};
use crate::tree::{Tree, descendants};
use crate::wire::{self, Order, Report};
use crate::{Confinement, End, Launch, via};

const OUTPUT_CHUNK_BYTES: usize = 64 << 10;
/// Rules that see different params need different resident shells, and often take turns.
const RESIDENTS_MAX: usize = 8;

pub struct Server {
    node: BufReader<UnixStream>,
    tree: Tree,
    enclosure: Option<Enclosure>,
    pinning: Pinning,
    allows_residents: bool,
    idle: Vec<Resident>,
    chunk: Vec<u8>,
    sampler: Sampler,
    /// Of the launch's processes that have ended.
    usage: Usage,
}

impl Server {
    pub fn new() -> io::Result<Self> {
        Tree::adopt_orphans()?;
        let tree = Tree::watch()?;
        Ok(Self {
            node: BufReader::new(io::stdin().as_fd().try_clone_to_owned()?.into()),
            allows_residents: tree.can_count() && shell::node_allows_residents(),
            tree,
            enclosure: None,
            pinning: Pinning::new(),
            idle: Vec::new(),
            chunk: vec![0; OUTPUT_CHUNK_BYTES],
            sampler: Sampler::new()?,
            usage: Usage::default(),
        })
    }

    pub fn serve(mut self) -> io::Result<()> {
        let served = self.take_launches();
        self.kill_all();
        served
    }

    fn take_launches(&mut self) -> io::Result<()> {
        wire::send(self.node.get_ref(), &Report::Ready, &[])?;
        while let Ok(order) = wire::receive(&mut self.node) {
            let (launch, is_piped) = match order {
                Order::Run(launch) => (launch, false),
                Order::RunPiped(launch) => (launch, true),
                Order::Confine(confinement) if self.confine(&confinement)? => continue,
                Order::Confine(_) => break,
            };
            self.pinning.pin_self(&launch.cpus);
            let is_measured = launch.is_measured;
            self.sampler.begin(meter::now());
            let (end, reusable) =
                if is_piped { (self.run_piped(&launch)?, false) } else { self.run(&launch)? };
            self.usage.add(&self.sampler.end(meter::now()));
            let usage = Some(std::mem::take(&mut self.usage)).filter(|_| is_measured).unwrap_or_default();
            wire::send(self.node.get_ref(), &Report::Ended { end, usage, reusable }, &[])?;
            if !reusable {
                break;
            }
        }
        Ok(())
    }

    /// Tells whether that has worked.
    fn confine(&mut self, confinement: &Confinement) -> io::Result<bool> {
        let node = self.node.get_ref();
        match Enclosure::raise(confinement, node.as_fd()) {
            Ok(enclosure) => wire::send_descriptors(node, &self.enclosure.insert(enclosure).descriptors())?,
            Err(end) => {
                wire::send_descriptors(node, &[])?;
                wire::send(node, &Report::Ended { end, usage: Usage::default(), reusable: false }, &[])?;
            }
        }
        Ok(self.enclosure.is_some())
    }

    /// How the launch ended, and whether another may follow.
    fn run(&mut self, launch: &Launch) -> io::Result<(End, bool)> {
        if let Some(request) = shell::request(launch).filter(|_| self.allows_residents)
            && let Some(resident) = self.send_to_resident(launch, &request)
        {
            let began = meter::now();
            let (mut end, answered) =
                self.attend(launch, resident.pid, Some(&resident.output), Some(&resident))?;
            if matches!(end, End::Exited(status) if !answered && (status == 0 || !request.is_plain)) {
                end = End::Lost("the shell that ran the code died".to_owned());
            }
            let tidy = answered && self.has_no_strays(1);
            let reusable = tidy || self.kill_all();
            self.drain(&resident.output)?;
            match tidy {
                true if launch.is_measured => {
                    self.measure(resident, Duration::from_micros(meter::now() - began))
                }
                true => self.idle.push(resident),
                false => self.usage = resident.settle(self.usage),
            }
            return Ok((end, reusable));
        }
        let (code, output) = match spawn(launch, self.enclosure.as_ref()) {
            Ok(started) => started,
            Err(end) => return Ok((end, true)),
        };
        let (end, _) = self.attend(launch, code, Some(&output), None)?;
        let reusable = self.has_no_strays(0) || self.kill_all();
        self.drain(&output)?;
        Ok((end, reusable))
    }

    /// Adds what a resident shell's code has used, and keeps the shell if it can.
    fn measure(&mut self, mut resident: Resident, ran: Duration) {
        let (usage, must_end) = resident.measure(ran);
        self.usage.add(&usage);
        if must_end {
            let totals = Tree::end(resident.pid);
            self.usage.add(&resident.settle(totals));
        } else {
            self.idle.push(resident);
        }
    }

    fn run_piped(&mut self, launch: &Launch) -> io::Result<End> {
        if launch.via.is_some() {
            return self.run_tunnelled(launch);
        }
        let ((stdin, requests), (answers, stdout), (output, stderr)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        wire::send_descriptors(self.node.get_ref(), &[requests.as_fd(), answers.as_fd(), output.as_fd()])?;
        drop((requests, answers, output));
        let end =
            match spawn_with(launch, self.enclosure.as_ref(), [stdin.into(), stdout.into(), stderr.into()]) {
                Ok(code) => self.attend(launch, code, None, None)?.0,
                Err(end) => end,
            };
        self.kill_all();
        Ok(end)
    }

    fn run_tunnelled(&mut self, launch: &Launch) -> io::Result<End> {
        let via::Tunnel { launch, node_ends, held, output } = via::Tunnel::dig(launch)?;
        if self.enclosure.is_some() {
            node_ends.iter().try_for_each(|pipe| hand_over_pipe(pipe.as_fd()))?;
        }
        wire::send_descriptors(self.node.get_ref(), &node_ends.each_ref().map(AsFd::as_fd))?;
        drop(node_ends);
        let end = match spawn_with(
            &launch,
            self.enclosure.as_ref(),
            [Stdio::null(), output.try_clone()?.into(), output.into()],
        ) {
            Ok(code) => self.attend(&launch, code, None, None)?.0,
            Err(end) => end,
        };
        self.kill_all();
        drop(held);
        Ok(end)
    }

    /// If that cannot be done, the launch gets a shell of its own, whose start also tells what is wrong.
    fn send_to_resident(&mut self, launch: &Launch, request: &Request) -> Option<Resident> {
        let mut resident =
            match self.idle.iter().position(|resident| resident.environment == launch.environment) {
                Some(found) => self.idle.swap_remove(found),
                None => {
                    if self.idle.len() == RESIDENTS_MAX {
                        Tree::end(self.idle.remove(0).pid);
                    }
                    Resident::start(launch, self.enclosure.as_ref()).ok()?
                }
            };
        if resident.cpus != launch.cpus {
            self.pinning.pin(Some(resident.pid), &launch.cpus);
            resident.cpus.clone_from(&launch.cpus);
        }
        resident.send(request).ok().map(|()| resident)
    }

    /// Relays output until `process` ends, the resident shell answers, the memory limit is passed, or the node closes
    /// its side. Tells how the launch ended, and whether that is the shell's answer.
    fn attend(
        &mut self,
        launch: &Launch,
        process: Pid,
        mut output: Option<&PipeReader>,
        mut resident: Option<&Resident>,
    ) -> io::Result<(End, bool)> {
        let mut gauge = launch.memory.map(Gauge::new);
        // The node samples a worker, since only it knows when that has a closure.
        let is_sampled = launch.is_measured && output.is_some();
        loop {
            if let Some(end) =
                gauge.as_mut().and_then(|gauge| gauge.check(self.idle.iter().map(|idle| idle.pid)))
            {
                return Ok((end, false));
            }
            if is_sampled {
                self.sample(resident)?;
            }
            // The alarm stands in for a source that has closed.
            let alarm = self.tree.alarm();
            let output_fd = output.map_or(alarm, AsFd::as_fd);
            let sources = [
                self.node.get_ref().as_fd(),
                alarm,
                output_fd,
                resident.map_or(alarm, Resident::answer),
                if is_sampled { self.sampler.alarm() } else { alarm },
            ];
            let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            match poll(&mut polled, gauge.as_ref().map(Gauge::pause).as_ref()) {
                Err(Errno::INTR) => continue,
                result => result?,
            };
            let [node_closed, child_ended, has_output, has_answer, _] =
                polled.map(|fd| !fd.revents().is_empty());
            if node_closed {
                return Ok((End::Stopped, false));
            }
            if has_output
                && let Some(open) = output
                && self.relay(open)? == 0
            {
                output = None;
            }
            if let Some(status) = resident.take_if(|_| has_answer).and_then(Resident::status) {
                return Ok((End::Exited(status), true));
            }
            if child_ended && let Some(status) = self.reap(process) {
                let end = match status.signal() {
                    Some(signal) => End::Signalled(signal),
                    None => End::Exited(status.code().unwrap_or(-1)),
                };
                return Ok((end, false));
            }
        }
    }

    fn sample(&mut self, resident: Option<&Resident>) -> io::Result<()> {
        let now = meter::now();
        let processes = || descendants(getpid(), &Vec::from_iter(self.idle.iter().map(|idle| idle.pid)));
        self.sampler.check(now, processes);
        let Some(mut usage) = self.sampler.news(now) else { return Ok(()) };
        usage.add(&self.usage);
        usage.add(&resident.map_or(&Counters::default(), |resident| &resident.counters).peek(&processes()));
        wire::send(self.node.get_ref(), &Report::Using(usage), &[])
    }

    /// Collects the children that have ended, and gives the status of `wanted` if it is among them.
    fn reap(&mut self, wanted: Pid) -> Option<ExitStatus> {
        let mut found = None;
        self.tree.reap(|pid, status, usage| {
            match self.idle.iter().position(|resident| resident.pid == pid) {
                Some(idle) => drop(self.idle.swap_remove(idle)),
                None => self.usage.add(&usage),
            }
            found = found.or((pid == wanted).then_some(status));
        });
        found
    }

    /// Whether the only children are the idle resident shells and `busy` others. A child that has ended counts
    /// until it is reaped, so one cannot hide its own children by ending.
    fn has_no_strays(&self, busy: usize) -> bool {
        let init = self.enclosure.as_ref().map(|enclosure| &enclosure.init);
        self.tree.has_children(self.idle.len() + busy + usize::from(init.is_some()))
            && init.is_none_or(|init| init.has_no_orphans())
    }

    /// Tells whether another launch may follow, which it cannot once confined code has lost its first process.
    fn kill_all(&mut self) -> bool {
        let init = self.enclosure.as_mut().map(|enclosure| {
            enclosure.init.dismiss();
            enclosure.init.pid
        });
        let idle = Vec::from_iter(self.idle.drain(..).map(|resident| resident.pid));
        let all_gone = self.tree.kill(init, |pid, usage| {
            if !idle.contains(&pid) {
                self.usage.add(&usage);
            }
        });
        all_gone && init.is_none()
    }

    /// Passes on what is in the pipe now, so that a process that could not be killed cannot prolong it.
    fn drain(&mut self, output: &PipeReader) -> io::Result<()> {
        let mut left = rustix::io::ioctl_fionread(output)? as usize;
        while left > 0 {
            left = left.saturating_sub(self.relay(output)?.max(1));
        }
        Ok(())
    }

    /// Passes on one read of a pipe that is ready, and tells its length.
    fn relay(&mut self, mut output: &PipeReader) -> io::Result<usize> {
        let length = output.read(&mut self.chunk)?;
        if length > 0 {
            wire::send(self.node.get_ref(), &Report::Output(length), &self.chunk[..length])?;
        }
        Ok(length)
    }
}
