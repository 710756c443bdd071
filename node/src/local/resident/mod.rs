//! Runs `python`, `opencl` and plug-in code in resident workers.
//!
//! A worker serves one job at a time, and a confined one no other after that. It sees the store and linked inputs through read-only mounts, and where the kernel refuses
//! that a plug-in gets copies of its inputs.

mod answer;
mod pool;
pub mod request;
mod room;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Once;
use std::time::{Duration, Instant};

use ride_executors::protocol::{Answer, clock};
use ride_executors::{Bell, End, Heard, Launch, Listener, Mount, Program, Worker, python};
use ride_monitor::usage::Usage;
use ride_overlay::DeviceKind;
use ride_site::{Outcome, Task};

pub use self::pool::Pool;
use self::pool::{Resident, Terms};
use self::room::Room;
use super::batch::Batch;
use super::brake::{Brake, Handle};
use super::files::Context;
use super::logs::Log;
use super::machine::Machine;
use super::{original, reading, via};

/// After this, what is left of a batch goes back to the site, where another slot can take it.
const BATCH_NANOS_MAX: u64 = 30_000_000;
/// For a worker to say that it is late.
const LATE_NANOS_MAX: u64 = 1_000_000_000;
/// Starting a process takes longer, so a quicker closure has left none behind.
const SPAWN_TIME_MIN: Duration = Duration::from_micros(100);

/// One thread's way to the workers.
pub struct Caller<'a> {
    machine: &'a Machine,
    pool: &'a Pool,
    bell: Option<Bell>,
    /// Whether the thread moves to the core that the worker has run on.
    pub follows_its_worker: bool,
}

/// A batch on its way through one worker.
struct Call<'a, 'b> {
    machine: &'a Machine,
    batch: &'a mut Batch<'b>,
    brake: &'a Brake,
    bell: &'a Bell,
    resident: &'a mut Resident,
    /// No closure but the first starts after this time.
    until: u64,
    began: Instant,
    longest: Duration,
    is_spent: bool,
    /// Whether the first of the rest passed its memory limit in a worker where earlier closures may have left garbage.
    needs_new_worker: bool,
}

#[derive(PartialEq)]
enum Pick {
    Any,
    New,
}

/// The closure whose answer is awaited.
struct Current<'a> {
    machine: &'a Machine,
    task: &'a Task,
    log: Log<'a>,
    brake: &'a Brake,
}

impl<'a> Caller<'a> {
    pub fn new(machine: &'a Machine, pool: &'a Pool) -> Self {
        Self { machine, pool, bell: None, follows_its_worker: false }
    }

    /// Finishes some first part of the batch. Its first task's inputs and code files must be sound.
    pub fn run(&mut self, executor: &str, batch: &mut Batch, brake: &Brake) {
        if self.call(executor, batch, brake, Pick::Any) {
            batch.cut(1);
            self.call(executor, batch, brake, Pick::New);
        }
    }

    /// Tells whether the first of the rest is to run again in a new worker.
    fn call(&mut self, executor: &str, batch: &mut Batch, brake: &Brake, pick: Pick) -> bool {
        let (machine, task, began) = (self.machine, &batch.rest()[0], Instant::now());
        let mut current = Current::new(task, machine, brake);
        let hired = self.bell().and_then(|bell| {
            brake.attach(Handle::Bell(bell.clone()));
            Ok((self.hire(executor, pick, &bell, &mut current)?, bell))
        });
        let (mut resident, bell) = match hired {
            Ok(hired) => hired,
            Err(error) => {
                batch.decline(current.failure(&error, || None));
                return false;
            }
        };
        let mut call = Call {
            machine,
            batch,
            brake,
            bell: &bell,
            resident: &mut resident,
            until: clock() + BATCH_NANOS_MAX,
            began,
            longest: Duration::ZERO,
            is_spent: false,
            needs_new_worker: false,
        };
        call.run(current);
        let Call { longest, is_spent, needs_new_worker, .. } = call;
        // Python's closures are the users' own code, whose processes end with it. A plug-in may have helpers.
        let may_have_strays = executor == "python" && longest >= SPAWN_TIME_MIN;
        if is_spent || !resident.worker.is_ready() || (may_have_strays && resident.worker.has_strays()) {
            resident.worker.kill();
        } else {
            if self.follows_its_worker {
                resident.worker.visit_its_core();
            }
            self.pool.put(resident);
        }
        needs_new_worker
    }

    fn bell(&mut self) -> io::Result<Bell> {
        let bell = self.bell.take().map_or_else(Bell::new, Ok).context(|| "cannot wait for a worker")?;
        Ok(self.bell.insert(bell).clone())
    }

    fn hire(
        &self,
        executor: &str,
        pick: Pick,
        bell: &Bell,
        current: &mut Current,
    ) -> io::Result<Box<Resident>> {
        let (Machine { equipment, me, .. }, task) = (self.machine, current.task);
        let lacks = || io::Error::other(format!("node {me} has no executor `{executor}`"));
        let is_exclusive =
            |&device: &usize| equipment.gear.devices.get(device).is_some_and(|it| it.kind != DeviceKind::Cpu);
        let terms = Terms {
            executor: executor.to_owned(),
            command: equipment.worker(executor, &task.berth).ok_or_else(lacks)?,
            via: task.plan.rules[task.rule].options.via.clone(),
            has_view: !task.is_confined && reading::is_needed(task),
            is_confined: task.is_confined,
            cores: task.berth.cores,
            memory: task.berth.memory,
            devices: task.berth.devices.iter().copied().filter(is_exclusive).collect(),
            device_environment: equipment.environment(&task.berth),
        };
        let cpus = self.machine.cpus(&task.berth);
        while let Some(mut resident) =
            (pick == Pick::Any).then(|| self.pool.take(&terms, cpus, task)).flatten()
        {
            if resident.enlist(task.job, bell) {
                resident.worker.pin(cpus);
                return Ok(resident);
            }
            resident.worker.kill();
        }
        self.pool.vacate(&task.berth);
        let mut room = Room::within(&self.machine.work)?;
        let mut launch = self.launch(task, &terms, &mut room)?;
        let mut started = match task.is_confined {
            true => room
                .enclose(task, self.machine)
                .and_then(|supervisor| Worker::start_under(supervisor, &launch, bell, current)),
            false => Worker::start(&launch, bell, current),
        };
        if let Err(End::NoMount(reason)) = &started
            && !task.is_confined
        {
            // The Python worker copies for itself the inputs whose paths it gives away.
            (launch.mounts, room.is_guarded) = (Vec::new(), executor == "python");
            room.is_mounted = false;
            if terms.has_view {
                original::warn_of_copies(reason);
            }
            if !room.is_guarded {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    tracing::warn!("plug-ins get copies of their inputs, since mounting fails: {reason}")
                });
            }
            started = Worker::start(&launch, bell, current);
        }
        let worker = started.map_err(|end| match end {
            End::Stopped | End::OverMemory { .. } => io::Error::other(end.to_string()),
            end => io::Error::other(format!("the `{executor}` worker did not start: {end}")),
        })?;
        Ok(Box::new(Resident {
            worker,
            room,
            terms,
            job: Some(task.job),
            is_proven: false,
            told: Default::default(),
            stride: usize::MAX,
            warm_up: None,
            is_heavy: false,
        }))
    }

    fn launch(
        &self,
        task: &Task,
        terms @ Terms { executor, command, has_view, .. }: &Terms,
        room: &mut Room,
    ) -> io::Result<Launch> {
        let machine = self.machine;
        let mut arguments = command.arguments.clone();
        if executor == "python" {
            arguments.extend(
                python::install(&room.program_folder()).context(|| "cannot write the Python worker")?,
            );
            arguments.extend(terms.allow_renewal().then(|| python::RENEWS.to_owned()));
        }
        let mut environment = machine.environment(task);
        environment.extend(command.environment.iter().cloned().chain(room.settings()));
        let mut mounts = vec![Mount::ReadOnly(machine.store.folder().into())];
        if *has_view {
            mounts.push(Mount::View(room.make_view()?.into()));
        }
        let via = via::wrapped(task, machine, &room.code);
        let name = match via {
            Some(_) => {
                room.add_code_files(task, &machine.store)?;
                via::allow_command(task, &room.code);
                program_within_via(executor, &command.program)?
            }
            // By its path in `/proc/self` it would get this program's file on a mount that it could write to.
            None if task.is_confined && executor == "opencl" => std::env::current_exe()?.into(),
            None => command.program.clone().into(),
        };
        Ok(Launch {
            program: Program::Command { name, arguments },
            via,
            folder: room.run.clone().into(),
            environment,
            variables: Vec::new(),
            // A kernel has no way to a file, and confined code has its own mounts.
            mounts: if executor == "opencl" || task.is_confined { Vec::new() } else { mounts },
            cpus: machine.cpus(&task.berth).to_vec(),
            memory: machine.memory(&task.berth),
            is_measured: task.is_measured,
        })
    }
}

/// A worker's program as the command of a `via` is to find it.
pub fn program_within_via(executor: &str, program: &Path) -> io::Result<OsString> {
    let is_chosen = || std::env::var_os("RIDE_PYTHON").is_some_and(|chosen| !chosen.is_empty());
    match executor {
        "python" if !is_chosen() => Ok("python3".into()),
        // Its path is in `/proc/self`, which would be the command's.
        "opencl" => Ok(std::env::current_exe()?.into()),
        _ => Ok(program.into()),
    }
}

impl<'a, 'b: 'a> Call<'a, 'b> {
    /// `current` is the batch's first closure, whose log has what the worker printed as it started.
    fn run(&mut self, mut current: Current<'a>) {
        loop {
            match self.ask() {
                Ok(asked) => {
                    let answered = self.attend(current);
                    let stride = &mut self.resident.stride;
                    *stride = if answered < asked { 2 * answered.max(1) } else { (*stride).max(2 * asked) };
                }
                Err(error) => {
                    self.is_spent = true;
                    self.batch.decline(self.machine.failure(&error));
                }
            }
            self.is_spent |= self.resident.room.remove_copies().is_err();
            let may_go_on = !self.is_spent && self.resident.worker.is_ready() && clock() < self.until;
            let Some(task) = self.batch.rest().first().filter(|task| may_go_on && self.may_start(task))
            else {
                return;
            };
            current = Current::new(task, self.machine, self.brake);
        }
    }

    /// A task that may not is returned, and learns why when it is the first of a batch.
    fn may_start(&self, task: &Task) -> bool {
        !self.brake.stops(task.attempt)
            && !reading::is_needed(task)
            && self.machine.spoilt_input(task).is_none()
    }

    /// Sends the next closures, and tells how many. An error is that of the first.
    fn ask(&mut self) -> io::Result<usize> {
        let (store, tasks) = (&self.machine.store, self.batch.rest());
        let stride = if request::has_fixed_locals(&tasks[0]) { self.resident.stride } else { 1 };
        let mut closures = Vec::with_capacity(tasks.len().min(stride));
        closures.push(request::in_room(&tasks[0], &mut self.resident.room, store)?);
        for task in tasks.iter().take(stride).skip(1) {
            let closure =
                self.may_start(task).then(|| request::in_room(task, &mut self.resident.room, store));
            let Some(Ok(closure)) = closure else { break };
            closures.push(closure);
        }
        let Resident { worker, room, told, .. } = self.resident;
        let (code, asked) = (told.news(&tasks[0], room, store)?, closures.len());
        worker.ask(code, closures, self.until).context(|| "cannot send the closure to its worker")?;
        Ok(asked)
    }

    /// Takes the answers to a request, and tells how many closures it has finished.
    fn attend(&mut self, mut current: Current<'a>) -> usize {
        let (mut answered, mut since) = (0, Instant::now());
        let mut deadline = Some(self.until).filter(|_| self.batch.rest().len() > 1);
        loop {
            match self.resident.worker.hear(deadline, self.bell, &mut current) {
                Heard::Said(answer) if answer.late => return answered,
                Heard::Said(answer) => self.take(answer, &current, since),
                Heard::Ended(end) => {
                    self.take_end(&end, &mut current, since);
                    return answered;
                }
                Heard::Nothing => {
                    // Its next answer comes after `until`, so it starts none of the others.
                    self.batch.cut(1);
                    deadline = None;
                    continue;
                }
            }
            (answered, since) = (answered + 1, Instant::now());
            if !self.resident.worker.owes_an_answer() {
                return answered;
            }
            let Some(task) = self.batch.rest().first() else {
                let heard =
                    self.resident.worker.hear(Some(clock() + LATE_NANOS_MAX), self.bell, &mut current);
                self.is_spent |= !matches!(heard, Heard::Said(Answer { late: true, .. }));
                return answered;
            };
            current = Current::new(task, self.machine, self.brake);
            deadline = deadline.or(Some(self.until));
        }
    }

    fn take(&mut self, answer: Answer, current: &Current, since: Instant) {
        let Self { machine, resident, .. } = self;
        let mut ran =
            answer.nanos.map_or_else(|| since.elapsed(), Duration::from_nanos).min(self.began.elapsed());
        let usage = resident.worker.take_usage(ran);
        if answer.spent {
            resident.worker.kill();
        }
        resident.is_proven = true;
        resident.warm_up.get_or_insert_with(|| self.began.elapsed().saturating_sub(ran));
        let collecting = (!answer.clean).then(Instant::now);
        let outcome = match answer::collect(answer, current.task, &resident.room, &machine.store) {
            Ok(made) => Outcome::Made(made),
            Err(error) => current.failure(&error, || resident.keep(current.task, machine)),
        };
        if let Some(collecting) = collecting {
            self.is_spent |= resident.room.clear().is_err();
            ran += collecting.elapsed();
        }
        self.longest = self.longest.max(ran);
        self.batch.finish(outcome, ran, usage);
    }

    /// A closure is not blamed for an end that came before it began, unless the worker has never got further.
    fn take_end(&mut self, end: &End, current: &mut Current, since: Instant) {
        let usage = self.resident.worker.take_usage(since.elapsed());
        let Resident { worker, is_proven, .. } = &*self.resident;
        let is_blamed = match end {
            End::Stopped => current.is_stopped(),
            End::OverMemory { .. } if *is_proven && worker.had_begun() => {
                current.output(format!("\n[ride: {end}; it starts again in a new worker]\n").as_bytes());
                self.needs_new_worker = true;
                false
            }
            _ => worker.had_begun() || !is_proven,
        };
        if is_blamed {
            let cause = match end {
                End::Exited(0) => "exit status 0, before the closure had ended".to_owned(),
                end => end.to_string(),
            };
            let keep = || self.resident.keep(current.task, self.machine);
            self.batch.finish(current.failure(&io::Error::other(cause), keep), since.elapsed(), usage);
        }
    }
}

impl<'a> Current<'a> {
    fn new(task: &'a Task, machine: &'a Machine, brake: &'a Brake) -> Self {
        Self { machine, task, log: machine.logs.begin(task), brake }
    }

    fn failure(&self, error: &io::Error, keep: impl FnOnce() -> Option<String>) -> Outcome {
        let keep = || self.task.keep_folder.then(keep).flatten();
        self.machine.failure_of_code(self.task, error, self.log.end_of_output(), self.is_stopped(), keep)
    }
}

impl Listener for Current<'_> {
    fn output(&mut self, bytes: &[u8]) {
        self.log.write(bytes);
    }

    fn using(&mut self, usage: Usage) {
        self.machine.tell_usage(self.task.attempt, usage);
    }

    fn is_stopped(&self) -> bool {
        self.brake.stops(self.task.attempt)
    }
}
