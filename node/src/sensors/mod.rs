//! The sampler: a thread that reads the machine's counters and the plug-ins' values, and hands them to the site.
//!
//! It reads only what the kernel answers from memory. Whatever may wait for a disk or a driver is asked [`Aside`].

mod aside;
mod gpus;
mod io;
mod layout;
mod load;
mod plug_in;
mod sheet;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use ride_monitor::config::{PlugIn, Settings};
use ride_monitor::sensors::{Millis, is_paging, names};
use ride_overlay::NodeId;
use ride_site::{Event, Measurement};

use self::aside::Aside;
pub use self::gpus::Gpu;
use self::layout::Layout;
use self::plug_in::Running;
use self::sheet::{Sheet, Values};
use crate::driver::Report;

/// A run that is over by then pays nothing for sensors.
const FIRST_PAUSE: Duration = Duration::from_millis(60);
/// The kernel counts CPU time in hundredths of a second, so a shorter sample would be mostly noise.
const SAMPLE_TIME_MIN: Duration = Duration::from_millis(200);
/// A sample takes about a millisecond, unless the machine is overloaded.
const LAST_SAMPLE_WAIT: Duration = Duration::from_millis(100);
const LAYOUT_PAUSE: Duration = Duration::from_secs(15);
const ROOM_PAUSE: Duration = Duration::from_secs(2);
/// A sample begins where the last one ended, unless the wall clock has been set by more than this.
const DRIFT_MILLIS_MAX: u64 = 50;

/// Dropping it ends the thread and the plug-ins, without waiting.
pub struct Sensors {
    orders: Sender<Order>,
    traffic: Arc<Traffic>,
    started: Instant,
}

/// The bytes of packets.
#[derive(Default)]
struct Traffic {
    sent: AtomicU64,
    received: AtomicU64,
}

enum Order {
    /// The sender is dropped once that is done.
    Measure(Option<Sender<()>>),
    Sense(Duration, Vec<PlugIn>),
}

struct Sampler {
    dir: PathBuf,
    node: NodeId,
    traffic: Arc<Traffic>,
    sheet: Sheet,
    layout: Aside<Layout>,
    slow: Vec<Aside<Values>>,
    /// Only while the machine pages, since it takes a look at every process of the node.
    own_faults: Option<Aside<Option<f32>>>,
    plug_ins: Vec<Running>,
    interval: Duration,
    /// When the last sample ended, by both clocks.
    last: (Instant, Millis),
}

impl Sensors {
    pub fn start(dir: &Path, node: NodeId, gpus: Vec<Gpu>, report: Report) -> std::io::Result<Self> {
        let ((orders, taken), traffic) = (mpsc::channel(), Arc::<Traffic>::default());
        let (dir, theirs) = (std::path::absolute(dir)?, traffic.clone());
        thread::Builder::new().name("sampler".into()).spawn(move || {
            thread::sleep(FIRST_PAUSE);
            Sampler::new(dir, node, gpus, theirs).run(&taken, &report);
        })?;
        Ok(Self { orders, traffic, started: Instant::now() })
    }

    pub fn measure(&self) {
        self.orders.send(Order::Measure(None)).ok();
    }

    /// Returns once what is worth a sample has been reported.
    pub fn await_sample(&self) {
        if self.started.elapsed() > FIRST_PAUSE + SAMPLE_TIME_MIN {
            let (done, awaited) = mpsc::channel();
            self.orders.send(Order::Measure(Some(done))).ok();
            awaited.recv_timeout(LAST_SAMPLE_WAIT).ok();
        }
    }

    pub fn sense(&self, interval: Duration, plug_ins: Vec<PlugIn>) {
        self.orders.send(Order::Sense(interval, plug_ins)).ok();
    }

    pub fn note_sent(&self, bytes: usize) {
        self.traffic.sent.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn note_received(&self, bytes: usize) {
        self.traffic.received.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Sampler {
    fn new(dir: PathBuf, node: NodeId, gpus: Vec<Gpu>, traffic: Arc<Traffic>) -> Self {
        let layout =
            Aside::new("list of disks and interfaces", LAYOUT_PAUSE, || Ok(Layout::survey(Path::new("/"))));
        let mut slow = vec![Aside::new("free space", ROOM_PAUSE, io::room(dir.clone(), LAYOUT_PAUSE))];
        if !gpus.is_empty() {
            slow.push(Aside::new("load of the GPUs", Duration::ZERO, gpus::reader(gpus)));
        }
        let (sheet, plug_ins, interval) = (Sheet::default(), Vec::new(), Settings::default().interval);
        Self {
            dir,
            node,
            traffic,
            sheet,
            layout,
            slow,
            own_faults: None,
            plug_ins,
            interval,
            last: (Instant::now(), 0),
        }
    }

    fn run(mut self, orders: &Receiver<Order>, report: &Report) {
        self.layout.refresh();
        // This one only gives the counters their start.
        self.measure();
        let mut due = self.last.0 + SAMPLE_TIME_MIN;
        loop {
            let _done = match orders.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(Order::Measure(_)) if self.last.0.elapsed() < SAMPLE_TIME_MIN => continue,
                Ok(Order::Measure(done)) => done,
                Err(RecvTimeoutError::Timeout) => None,
                Ok(Order::Sense(interval, plug_ins)) => {
                    self.sense(interval, plug_ins);
                    due = due.min(self.last.0 + interval);
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            report(Event::Measured(Box::new(self.measure())));
            due = self.last.0 + self.interval;
        }
    }

    /// Plug-ins that are as they were go on running.
    fn sense(&mut self, interval: Duration, mut wanted: Vec<PlugIn>) {
        self.plug_ins.retain(|running| interval == self.interval && wanted.contains(&running.plug_in));
        wanted.retain(|wanted| self.plug_ins.iter().all(|running| running.plug_in != *wanted));
        self.interval = interval;
        self.plug_ins
            .extend(wanted.into_iter().map(|wanted| Running::start(wanted, &self.dir, self.node, interval)));
    }

    fn measure(&mut self) -> Measurement {
        let (now, wall) = (Instant::now(), UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis);
        let (before, last_end) = std::mem::replace(&mut self.last, (now, wall));
        let (sheet, root) = (&mut self.sheet, Path::new("/"));
        sheet.begin(now - before);
        let unknown = Layout::default();
        let layout = self.layout.last().unwrap_or(&unknown);
        load::read(root, layout, sheet);
        io::read(root, layout, sheet);
        sheet.rate(names::RIDE_SENT, self.traffic.sent.load(Ordering::Relaxed), 1.0);
        sheet.rate(names::RIDE_RECEIVED, self.traffic.received.load(Ordering::Relaxed), 1.0);

        self.layout.refresh();
        let (mut values, mut faults) = (sheet.take(), Vec::from_iter(self.layout.fault()));
        self.add_own_faults(&mut values);
        for aside in &mut self.slow {
            aside.refresh();
            match aside.fault() {
                None => values.extend(aside.last().into_iter().flatten().cloned()),
                fault => faults.extend(fault),
            }
        }
        self.plug_ins.iter().for_each(|running| running.read(&mut values, &mut faults));
        let begin = wall.saturating_sub((now - before).as_millis() as Millis);
        let begin = if begin.abs_diff(last_end) <= DRIFT_MILLIS_MAX { last_end } else { begin };
        Measurement { begin, end: wall, values, faults }
    }

    fn add_own_faults(&mut self, values: &mut Values) {
        if !is_paging(|wanted| values.iter().find(|(name, _)| **name == *wanted).map(|(_, value)| *value)) {
            return self.own_faults = None;
        }
        let aside =
            self.own_faults.get_or_insert_with(|| Aside::new("faults", Duration::ZERO, load::own_faults()));
        aside.refresh();
        values.extend(aside.last().copied().flatten().map(|faults| (names::OWN_FAULTS.into(), faults)));
    }
}
