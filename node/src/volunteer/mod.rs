//! A volunteer: the driver of [`Volunteer`], with one line and a runner. It listens on nothing.

mod hours;
pub mod line;
mod outputs;
mod pledge;

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use ride_closure::count;
use ride_overlay::Member;
use ride_site::lending::{FromVolunteer, Hello, Lender};
use ride_site::volunteer::{Effect, Event, Miss, Volunteer};
use ride_trust::Profile;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub use self::hours::Hours;
use self::line::Cargo;
use self::outputs::Outputs;
pub use self::pledge::Pledge;
use crate::equipment::{Configuration, Equipment};
use crate::folder::{Folder, default_slots};
use crate::local::{self, Finished, Logs, Runner, Store, lock};
use crate::net::{Credentials, Wire, address};
use crate::ticket::Ticket;
use crate::{books, console};

/// How often it looks at the time of day.
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
/// How long its last words on a line may take.
const FAREWELL_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Options {
    pub pledge: Pledge,
    pub dir: PathBuf,
    pub probes_devices: bool,
    pub is_quiet: bool,
}

pub struct Driver {
    brain: Volunteer,
    started: Instant,
    me: Member,
    cpus: Vec<u32>,
    pledge: Pledge,
    ticket: Ticket,
    credentials: Arc<Credentials>,
    mail: UnboundedSender<Mail>,
    /// How many lines it has hung up.
    lines: u64,
    line: Option<Line>,
    tasks: JoinSet<()>,
    /// What it last told its owner.
    told: String,
    is_quiet: bool,
    runner: Runner,
    outputs: Arc<Mutex<Outputs>>,
    store: Arc<Store>,
    folder: Folder,
}

/// Dropping it stops the reading, and cuts the line a moment later.
struct Line {
    queue: UnboundedSender<(FromVolunteer, Cargo)>,
    writer: AbortOnDropHandle<()>,
    _reader: AbortOnDropHandle<()>,
}

enum Mail {
    Event(Event),
    /// From the line with this number.
    Line(u64, Event, Option<Cargo>),
    Dialled(Wire, Box<Hello>),
}

/// That of this program, as volunteers and lenders name it.
pub fn platform() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}

/// Works until `leave` ends, or the network will not have it. The error is one of its start.
pub async fn serve(options: Options, leave: impl Future) -> anyhow::Result<Result<(), Miss>> {
    let (mail, mut inbox) = unbounded_channel();
    let mut driver = spawn_blocking(move || Driver::open(options, mail)).await??;
    let (mut leave, mut effects) = (std::pin::pin!(leave), Vec::new());
    let end = loop {
        let is_on_duty = is_on_duty(&driver.pledge);
        driver.brain.handle(driver.started.elapsed(), Event::Duty(is_on_duty), &mut effects);
        let deadline = driver.brain.flush(driver.started.elapsed(), &mut effects);
        if let Some(end) = effects.drain(..).filter_map(|effect| driver.apply(effect)).last() {
            break end;
        }
        let pause = deadline.map_or(CLOCK_INTERVAL, |at| at.saturating_sub(driver.started.elapsed()));
        let event = tokio::select! {
            _ = &mut leave => Some(Event::Leave),
            Some(mail) = inbox.recv() => driver.unwrap(mail),
            () = sleep(pause.min(CLOCK_INTERVAL)) => None,
        };
        event
            .into_iter()
            .for_each(|event| driver.brain.handle(driver.started.elapsed(), event, &mut effects));
    };
    timeout(FAREWELL_TIME_MAX, async { while driver.tasks.join_next().await.is_some() {} }).await.ok();
    // It waits for the closures' processes, and for the store to be emptied.
    spawn_blocking(move || drop(driver)).await?;
    Ok(end)
}

impl Driver {
    fn open(options: Options, mail: UnboundedSender<Mail>) -> anyhow::Result<Self> {
        crate::check_pid_namespace()?;
        let folder = Folder::open(&options.dir)?;
        let dir = folder.path();
        if folder.state.network.is_some() || dir.join(books::FOLDER).exists() {
            bail!("{} is a member's folder; give the volunteer another --dir", dir.display());
        }
        let pledge = options.pledge.or_remembered(dir)?;
        let ticket: Ticket = pledge.ticket.as_ref().context("a volunteer needs its ticket")?.parse()?;
        let slots = pledge.slots.unwrap_or_else(default_slots);
        ensure!(slots > 0, "a volunteer keeps no index and no blocks, so it needs at least one slot");
        let configuration = Configuration::load(pledge.config.as_deref())?.with_memory(pledge.memory);
        let equipment =
            Equipment::for_daemon(&configuration.for_volunteer(&pledge.wrapper)?, options.probes_devices);
        if let Some(why) = equipment.gear.cannot_confine() {
            bail!(
                "this machine cannot volunteer, since it cannot confine the code that it would be sent: {why}"
            );
        }
        let me = Member { gear: equipment.gear.clone(), ..folder.member("", slots)? };
        let cannot_start = || format!("cannot start a volunteer in {}", dir.display());
        // Block numbers come from the boot number.
        folder.save()?;
        pledge.save(dir)?;
        let (store, left) = Store::open(dir, &me, &[]).with_context(cannot_start)?;
        left.into_iter().for_each(|block| store.free(block));
        if fs::exists(dir.join("jobs"))? {
            local::remove(&dir.join("jobs")).with_context(cannot_start)?;
        }
        let logs = Logs::open(dir).with_context(cannot_start)?;
        let outputs = Arc::new(Mutex::new(Outputs::new(logs.clone())));
        let (theirs, outcomes) = (outputs.clone(), mail.clone());
        let finished = move |batch: Vec<Finished>| {
            for Finished { attempt, outcome, .. } in batch {
                let log = lock(&theirs).end(attempt);
                outcomes.send(Mail::Event(Event::Finished { attempt, outcome, log })).ok();
            }
        };
        let runner = Runner::new(dir, &me, equipment.into(), store.clone(), logs, None, finished);
        let platform = pledge.platform.clone().unwrap_or_else(platform);
        let hello = Hello {
            profile: Profile { name: me.host.clone(), platform, slots },
            tags: pledge.tags.clone(),
            gear: (*me.gear).clone(),
            is_on_duty: is_on_duty(&pledge),
            passed: Vec::new(),
        };
        Ok(Self {
            brain: Volunteer::new(Duration::ZERO, hello, !pledge.was_welcomed),
            cpus: lent_cpus(&me),
            started: Instant::now(),
            credentials: Credentials::of_ticket(&folder.key()?, &ticket)?.into(),
            runner: runner.with_context(cannot_start)?,
            lines: 0,
            line: None,
            tasks: JoinSet::new(),
            told: String::new(),
            is_quiet: options.is_quiet,
            me,
            pledge,
            ticket,
            mail,
            outputs,
            store,
            folder,
        })
    }

    fn unwrap(&mut self, mail: Mail) -> Option<Event> {
        match mail {
            Mail::Event(event) => Some(event),
            Mail::Line(line, ..) if line != self.lines => None,
            Mail::Line(_, event, cargo) => {
                cargo.into_iter().for_each(Cargo::keep);
                Some(event)
            }
            Mail::Dialled(wire, hello) => Some(Event::Dialled(
                self.open_line(wire, hello).map_err(|error| Miss::NoAnswer(error.to_string())),
            )),
        }
    }

    /// Gives the end, if this is it.
    fn apply(&mut self, effect: Effect) -> Option<Result<(), Miss>> {
        while self.tasks.try_join_next().is_some() {}
        match effect {
            Effect::Dial(lender, hello) => self.dial(lender, hello),
            Effect::Send(message) => {
                let ending =
                    if let FromVolunteer::Done { ending, .. } = &message { Some(ending) } else { None };
                let cargo =
                    Cargo::new(&self.store, ending.into_iter().flat_map(|it| it.stored()).map(|it| it.id));
                self.line.as_ref().map(|line| line.queue.send((message, cargo)));
            }
            Effect::HangUp => {
                self.lines += 1;
                if let Some(Line { writer, .. }) = self.line.take() {
                    self.tasks.spawn(async { drop(timeout(FAREWELL_TIME_MAX, writer).await) });
                }
            }
            Effect::Start(mut task) => {
                Arc::make_mut(&mut task.berth).cpus.clone_from(&self.cpus);
                lock(&self.outputs).begin(&task);
                self.runner.start(vec![*task])
            }
            Effect::Stop(attempt) => self.runner.stop(attempt),
            Effect::Free(block) => self.store.free(block),
            Effect::Retire(job) => {
                self.runner.retire(job);
                lock(&self.outputs).forget(job);
            }
            Effect::Welcomed(lenders) => self.settle(&lenders),
            Effect::Waiting(cause) if self.told.starts_with("Volunteer") || self.told.is_empty() => {
                self.say(format!("Waiting for a member: {cause}"))
            }
            Effect::Waiting(_) => {}
            Effect::Gone(end) => return Some(end),
        }
        None
    }

    fn dial(&mut self, lender: Option<Lender>, hello: Box<Hello>) {
        let addresses = lender
            .as_ref()
            .map_or(self.ticket.addresses.clone(), |it| address::parse(&it.addresses).collect());
        let (credentials, mail) = (self.credentials.clone(), self.mail.clone());
        tokio::spawn(async move {
            let miss = |miss| Mail::Event(Event::Dialled(Err(miss)));
            let news = match credentials.dial_lender(&addresses, lender.map(|lender| lender.id)).await {
                Ok(wire) => Mail::Dialled(wire, hello),
                Err(misses) if misses.refused() => miss(Miss::Refused(misses.to_string())),
                Err(misses) => miss(Miss::NoAnswer(misses.to_string())),
            };
            mail.send(news).ok();
        });
    }

    fn open_line(&mut self, wire: Wire, hello: Box<Hello>) -> std::io::Result<()> {
        let (mail, number) = (self.mail.clone(), self.lines);
        let post = move |event, cargo| drop(mail.send(Mail::Line(number, event, cargo)));
        let (heard, closed) = (post.clone(), post.clone());
        let (mut reader, mut writer, cutter) = line::open(wire, move || heard(Event::Heard, None))?;
        let (store, (queue, mut messages)) = (self.store.clone(), unbounded_channel::<(_, Cargo)>());
        let write = async move {
            let _cutter = cutter;
            writer.send(&hello).await?;
            while let Some((message, _cargo)) = messages.recv().await {
                writer = writer.tell_lender(&store, message).await?;
            }
            std::io::Result::Ok(())
        };
        let store = self.store.clone();
        let read = async move {
            loop {
                let (message, cargo);
                match reader.hear_lender(&store).await {
                    Ok(heard) => (reader, message, cargo) = heard,
                    Err(error) => break tracing::info!("the line has ended: {error}"),
                }
                post(Event::Said(message), Some(cargo));
            }
            closed(Event::Closed, None);
        };
        // If the writing fails, the cutter ends the reading too.
        let writer = AbortOnDropHandle::new(tokio::spawn(async { drop(write.await) }));
        self.line = Some(Line { queue, writer, _reader: AbortOnDropHandle::new(tokio::spawn(read)) });
        Ok(())
    }

    /// Remembers the pledge, with the members that it now knows of before those of its invitation.
    fn settle(&mut self, lenders: &[Lender]) {
        let known =
            Vec::from_iter(lenders.iter().flat_map(|lender| address::parse(&lender.addresses).take(2)));
        let earlier = std::mem::take(&mut self.ticket.addresses);
        self.ticket = self.ticket.clone().and(&known).and(&earlier);
        (self.pledge.ticket, self.pledge.was_welcomed) = (Some(self.ticket.to_string()), true);
        if let Err(error) = self.pledge.save(self.folder.path()) {
            console::tell(format!("warning: {:#}", anyhow!(error)));
        }
        let hours = if self.pledge.hours.is_empty() { "" } else { ", within its hours" };
        self.say(format!(
            "Volunteer {} works for the network with {}{hours}.",
            self.me.id,
            count(self.me.slots, "slot")
        ));
    }

    fn say(&mut self, text: String) {
        if !self.is_quiet && text != self.told {
            console::tell(&text);
        }
        self.told = text;
    }
}

/// One for each slot. Volunteers on one machine begin at different ones.
fn lent_cpus(me: &Member) -> Vec<u32> {
    let all = Vec::from_iter(me.gear.domains.iter().flat_map(|domain| domain.cpus.iter().copied()));
    let turned = all.iter().copied().cycle().skip(me.id.0 as usize % all.len().max(1));
    let mut cpus = Vec::from_iter(turned.take(all.len().min(me.slots as usize)));
    cpus.sort_unstable();
    cpus
}

fn is_on_duty(pledge: &Pledge) -> bool {
    pledge.hours.is_empty() || {
        let now = jiff::ZonedDateTime::now().datetime();
        pledge.hours.iter().any(|hours| hours.include(now))
    }
}
