//! One try of a closure that has a folder and processes of its own: `linux` and `c` code.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ride_closure::Code;
use ride_executors::{End, Launch, Mount, Program, Supervisor};
use ride_monitor::usage::Usage;
use ride_site::{AttemptId, Fault, Outcome, Task};

use super::brake::{Brake, Handle};
use super::c::{self, Executable};
use super::collect::collect;
use super::confined::{Cell, Cells};
use super::files::Context;
use super::layout::{Layout, Sharing, warn_of_copies};
use super::logs::Log;
use super::machine::Machine;
use super::stand_ins::StandIns;
use super::vantage::Vantage;
use super::workspace::Workspace;
use super::{original, rerun, team, via};

/// A folder with more entries than this is removed beside the next closure, so that its own outcome need not wait.
const CLEARED_ITEMS_MAX: usize = 256;
const JOB: &str = "RIDE_JOB";

/// Its folders and its supervisor are made when the first code needs them.
pub struct Launcher<'a> {
    machine: &'a Machine,
    supervisor: Option<Supervisor>,
    workspace: Option<Workspace>,
    /// Confined code has these in place of those two.
    pub cells: Cells,
    header_path: OnceCell<OsString>,
    sweeper: Sweeper,
    /// Of the closure that it runs.
    usage: Usage,
}

/// Removes one folder at a time, on a thread of its own. Dropping it waits for that.
#[derive(Default)]
struct Sweeper(Option<JoinHandle<()>>);

impl<'a> Launcher<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self {
            machine,
            supervisor: None,
            workspace: None,
            cells: Cells::default(),
            header_path: OnceCell::new(),
            sweeper: Sweeper::default(),
            usage: Usage::default(),
        }
    }

    /// Ends its processes, which take more memory than an idle node does.
    pub fn rest(&mut self) {
        (self.supervisor, self.cells) = (None, Cells::default());
    }

    /// Also tells how long it took and what it used, without compiling.
    pub fn run(&mut self, task: &Task, brake: &Brake) -> (Outcome, Duration, Usage) {
        let mut log = self.machine.logs.begin(task);
        log.filter = team::filter(task, self.machine);
        let compile = || c::executable(task, self.machine, brake, &mut |bytes| log.write(bytes));
        let compiled = match matches!(task.code(), Code::Call { .. }).then(compile).transpose() {
            Ok(compiled) => compiled,
            Err(fault) => {
                let error = io::Error::other(fault.cause);
                return (
                    self.machine.failure_of_code(task, &error, fault.output, brake.is_pulled(), || None),
                    Duration::ZERO,
                    Usage::default(),
                );
            }
        };
        let began = Instant::now();
        (
            self.run_in_folder(task, compiled.as_deref(), &mut log, brake),
            began.elapsed(),
            std::mem::take(&mut self.usage),
        )
    }

    fn run_in_folder(
        &mut self,
        task: &Task,
        compiled: Option<&Executable>,
        log: &mut Log,
        brake: &Brake,
    ) -> Outcome {
        let machine = self.machine;
        let layout = match Layout::of(task, &machine.store) {
            Ok(layout) => layout,
            Err(cause) => return Outcome::Failed(Fault::new(cause)),
        };
        if task.is_confined {
            return self.run_in_cell(task, compiled, &layout, log, brake);
        }
        let mut workspace = match self.workspace.take().map_or_else(|| Workspace::within(&machine.work), Ok) {
            Ok(workspace) => workspace,
            Err(error) => return machine.failure(&error),
        };
        let headers = self.header_path.get_or_init(|| header_path(c::include_folder(machine))).clone();
        let launch =
            self.describe(task, compiled.map(Executable::path).as_deref(), headers, &layout, &workspace);
        let made =
            self.launch(task.attempt, launch, &layout, &mut workspace, log, brake).and_then(
                |end| match end {
                    End::Exited(0) => {
                        collect(task, &workspace, Vantage::Node, &layout.results, &machine.store)
                    }
                    end => Err(io::Error::other(end.to_string())),
                },
            );
        let keep = || task.keep_folder.then(|| keep_folder(task, machine, &workspace, &layout, compiled))?;
        let failure =
            |error| machine.failure_of_code(task, &error, log.end_of_output(), brake.is_pulled(), keep);
        let outcome = made.map_or_else(failure, Outcome::Made);
        if layout.item_count() > CLEARED_ITEMS_MAX {
            workspace.set_aside(&machine.work).into_iter().for_each(|folder| self.sweeper.remove(folder));
        }
        match workspace.clear() {
            Ok(()) => self.workspace = Some(workspace),
            Err(error) => tracing::warn!("cannot clear {}: {error}", workspace.folder().display()),
        }
        outcome
    }

    fn run_in_cell(
        &mut self,
        task: &Task,
        compiled: Option<&Executable>,
        layout: &Layout,
        log: &mut Log,
        brake: &Brake,
    ) -> Outcome {
        let machine = self.machine;
        let prepare = |cell: Cell| Ok((compiled.map(|compiled| cell.show(compiled)).transpose()?, cell));
        let (program, mut cell) =
            match self.cells.take(task, layout, machine, &brake.pulled).and_then(prepare) {
                Ok(prepared) => prepared,
                Err(error) => return machine.failure(&error),
            };
        let headers = header_path(&cell.include_folder());
        let launch = self.describe(task, program.as_deref(), headers, layout, &cell.workspace);
        let made = match self.attend(&mut cell.supervisor, task.attempt, &launch, log, brake) {
            End::Exited(0) => collect(task, &cell.workspace, cell.vantage(), &layout.results, &machine.store),
            end => Err(io::Error::other(end.to_string())),
        };
        let mut cell = Some(cell);
        let keep = || {
            keep_folder(task, machine, &cell.take_if(|_| task.keep_folder)?.close().ok()?, layout, compiled)
        };
        let failure =
            |error| machine.failure_of_code(task, &error, log.end_of_output(), brake.is_pulled(), keep);
        let outcome = made.map_or_else(failure, Outcome::Made);
        let is_slow = |cell: &Cell| !cell.may_go_on() || layout.item_count() > CLEARED_ITEMS_MAX;
        match cell {
            Some(cell) if matches!(outcome, Outcome::Made(_)) && is_slow(&cell) => self.sweeper.remove(cell),
            cell => cell.into_iter().for_each(|cell| self.cells.put(cell)),
        }
        outcome
    }

    /// Lays out the folder and runs the code in it. Where the kernel refuses a mount, copies take its place.
    fn launch(
        &mut self,
        attempt: AttemptId,
        mut launch: Launch,
        layout: &Layout,
        workspace: &mut Workspace,
        log: &mut Log,
        brake: &Brake,
    ) -> io::Result<End> {
        let (mut has_overlay, mut mounts_linked) =
            (layout.is_worth_linking(), layout.linked().next().is_some());
        loop {
            launch.mounts.clear();
            let (mut inputs, mut sharing) = (workspace.folder().to_owned(), Sharing::Copy);
            if has_overlay {
                let (shown, overlay) =
                    workspace.prepare_overlay().context(|| "cannot make the closure's folder")?;
                (inputs, sharing) = (shown, Sharing::Link);
                launch.mounts.push(Mount::Overlay(overlay));
            }
            layout.write(&inputs, &self.machine.store, sharing, &brake.pulled)?;
            let mut stand_ins = StandIns::default();
            for (name, linked) in layout.linked().take_while(|_| !brake.is_pulled()) {
                let placed = match mounts_linked {
                    true => stand_ins.add(linked, &inputs, name.as_ref()),
                    false => original::place(linked, &inputs.join(name)),
                };
                placed.context(|| format!("cannot put {name} in the closure's folder"))?;
            }
            launch.mounts.extend(mounts_linked.then(|| Mount::Inputs(stand_ins.mounts())));
            match self.supervise(attempt, &launch, log, brake)? {
                End::NoMount(reason) if std::mem::take(&mut has_overlay) => warn_of_copies(&reason),
                End::NoMount(reason) if std::mem::take(&mut mounts_linked) => {
                    original::warn_of_copies(&reason)
                }
                end => {
                    let flattened = if has_overlay { workspace.flatten_overlay() } else { Ok(()) };
                    let read = flattened.and_then(|()| stand_ins.resolve(workspace.folder()));
                    let read = read.context(|| "cannot read the closure's folder");
                    return if end == End::Exited(0) { read.map(|()| end) } else { Ok(end) };
                }
            }
            workspace.clear()?;
        }
    }

    fn supervise(
        &mut self,
        attempt: AttemptId,
        launch: &Launch,
        log: &mut Log,
        brake: &Brake,
    ) -> io::Result<End> {
        let supervisor =
            self.supervisor.take().filter(Supervisor::is_reusable).map_or_else(Supervisor::start, Ok);
        let mut held = Some(supervisor.context(|| "cannot start a supervisor process")?);
        let end = self.attend(&mut held, attempt, launch, log, brake);
        self.supervisor = held;
        Ok(end)
    }

    /// Has the supervisor in `held` run the launch, and leaves it there if it may be of further use.
    fn attend(
        &mut self,
        held: &mut Option<Supervisor>,
        attempt: AttemptId,
        launch: &Launch,
        log: &mut Log,
        brake: &Brake,
    ) -> End {
        let Some(mut supervisor) = held.take() else { return End::Stopped };
        brake.attach(Handle::Stopper(supervisor.stopper()));
        let using = |usage| self.machine.tell_usage(attempt, usage);
        let end = if brake.is_pulled() {
            End::Stopped
        } else {
            supervisor.run(launch, |bytes| log.write(bytes), using)
        };
        brake.detach();
        self.usage.add(&supervisor.take_usage());
        // Dropping a supervisor waits for the last of its processes.
        match end {
            // A stop that comes just before the launch closes the way to the supervisor.
            End::Lost(_) if brake.is_pulled() => return End::Stopped,
            End::Lost(_) => {}
            _ => *held = Some(supervisor).filter(|_| !brake.is_pulled()),
        }
        end
    }

    fn describe(
        &self,
        task: &Task,
        compiled: Option<&Path>,
        header_path: OsString,
        layout: &Layout,
        workspace: &Workspace,
    ) -> Launch {
        let (machine, rule) = (self.machine, &task.plan.rules[task.rule]);
        // These stay the same for many closures in a row, so resident shells have them from their start. One shell
        // serves job after job.
        let mut environment = machine.environment(task);
        environment.retain(|(name, _)| name != JOB);
        let job =
            rule.params.iter().all(|(name, _)| name != JOB).then(|| (JOB.to_owned(), task.job.to_string()));
        environment.push(("CPATH".to_owned(), header_path));
        environment.extend(rule.params.iter().map(|(name, value)| (name.clone(), value.into())));
        environment.extend([workspace.publish.setting(), workspace.labels.setting()]);
        Launch {
            program: program(task, layout, workspace.folder(), compiled),
            via: via::wrapped(task, machine, workspace.folder()),
            folder: workspace.folder().into(),
            environment,
            variables: variables(task).chain(job).chain(team::variables(task, machine)).collect(),
            mounts: Vec::new(),
            cpus: machine.cpus(&task.berth).to_vec(),
            memory: machine.memory(&task.berth),
            is_measured: task.is_measured,
        }
    }
}

impl Sweeper {
    fn remove(&mut self, folder: impl Send + 'static) {
        self.0.take().map(JoinHandle::join);
        self.0 = thread::Builder::new().name("sweeper".into()).spawn(move || drop(folder)).ok();
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

/// Keeps a failed closure's folder, with a script that runs it again, and tells where.
fn keep_folder(
    task: &Task,
    machine: &Machine,
    workspace: &Workspace,
    layout: &Layout,
    compiled: Option<&Executable>,
) -> Option<String> {
    let kept = machine.logs.keep_folder(task, workspace.folder())?;
    rerun::for_process(task, machine, kept.as_ref(), layout, compiled);
    Some(kept)
}

/// What runs a task's code in `folder`.
pub fn program(task: &Task, layout: &Layout, folder: &Path, compiled: Option<&Path>) -> Program {
    let name = match task.code() {
        Code::Shell { text, .. } => return Program::Shell(text.clone()),
        Code::Program { file: Some(file), .. } => folder.join(&task.plan.code_files[*file].name),
        Code::Program { name, .. } => name.into(),
        _ => compiled.expect("only `linux` and `c` code is launched").into(),
    };
    Program::Command { name: name.into(), arguments: layout.arguments() }
}

pub fn variables(task: &Task) -> impl Iterator<Item = (String, String)> {
    let variables = task.plan.rules[task.rule].variables.iter().zip(&task.binding);
    variables.filter_map(|(name, value)| Some((name.clone(), value.as_ref()?.to_string())))
}

/// The node's `CPATH`, and then the folder of `ride.h`.
fn header_path(include: &Path) -> OsString {
    let mut path = std::env::var_os("CPATH").unwrap_or_default();
    if !path.is_empty() {
        path.push(":");
    }
    path.push(include);
    path
}
