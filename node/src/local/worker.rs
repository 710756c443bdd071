//! One try of one closure, from its task to its outcome.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};

use ride_closure::Code;
use ride_executors::{End, Launch, Overlay, Program, Stopper, Supervisor};
use ride_overlay::Member;
use ride_site::{Block, BlockId, Fault, Made, Outcome, Task};

use super::collect::collect;
use super::files::{self, Context};
use super::layout::{Layout, Sharing};
use super::logs::{Log, Logs};
use super::store::Store;
use super::workspace::Workspace;
use super::{lock, system};

/// A disk with less room than this counts as full: file systems refuse writes a little before zero.
const FULL_BYTES: u64 = 4 << 20;

/// What all workers of a node share.
pub struct Machine {
    pub equipment: Arc<crate::equipment::Equipment>,
    pub me: Member,
    /// The node's folder, as a canonical path.
    pub dir: PathBuf,
    pub work: PathBuf,
    pub store: Arc<Store>,
    pub logs: Arc<Logs>,
    pub programs: super::c::Programs,
}

/// Stops an attempt from another thread, whether or not its code has started.
#[derive(Default)]
pub struct Brake {
    pulled: AtomicBool,
    pub stopper: Mutex<Option<Stopper>>,
}

impl Brake {
    pub fn pull(&self) {
        let stopper = lock(&self.stopper);
        self.pulled.store(true, Ordering::Relaxed);
        if let Some(stopper) = &*stopper {
            stopper.stop();
        }
    }

    pub fn is_pulled(&self) -> bool {
        self.pulled.load(Ordering::Relaxed)
    }
}

/// Its folders and its supervisor are made when the first code needs them.
pub struct Worker<'a> {
    machine: &'a Machine,
    supervisor: Option<Supervisor>,
    workspace: Option<Workspace>,
}

impl<'a> Worker<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, supervisor: None, workspace: None }
    }

    pub fn run(&mut self, task: &Task, brake: &Brake) -> Outcome {
        let store = &self.machine.store;
        if brake.is_pulled() {
            return Outcome::Failed(Fault::new(End::Stopped.to_string()));
        }
        if let Some(block) = self.machine.spoilt_input(task) {
            return Outcome::Spoilt(block);
        }
        store.make_room();
        let outcome = match task.plan.rules[task.rule].code {
            Code::Shell { .. } | Code::Program { .. } => self.run_code(task, brake),
            _ => system::run(task, store, &brake.pulled).map_or_else(
                |error| self.machine.failure(&error),
                |block| Outcome::Made(vec![Made::One(block)]),
            ),
        };
        if let Outcome::NoRoom(_) = outcome {
            store.note_full_disk();
        }
        outcome
    }

    fn run_code(&mut self, task: &Task, brake: &Brake) -> Outcome {
        let machine = self.machine;
        let layout = match Layout::of(task) {
            Ok(layout) => layout,
            Err(cause) => return Outcome::Failed(Fault::new(cause)),
        };
        let mut workspace = match self.workspace.take().map_or_else(|| Workspace::within(&machine.work), Ok) {
            Ok(workspace) => workspace,
            Err(error) => return machine.failure(&error),
        };
        let mut log = machine.logs.begin(task);

        let made = self.launch(task, &layout, &mut workspace, &mut log, brake).and_then(|end| match end {
            End::Exited(0) => collect(task, &workspace, &layout.results, &machine.store),
            end => Err(io::Error::other(end.to_string())),
        });
        let failure = |error: io::Error| {
            let output = log.end_of_output();
            // The code's own failure on a full disk is only an exit status, so the disk is asked, before it is cleared.
            if files::is_disk_full(&error) || (!brake.is_pulled() && machine.is_disk_full()) {
                return Outcome::NoRoom(Fault { cause: machine.blame_disk(&error), output, folder: None });
            }
            let mut cause = error.to_string();
            if output.contains("No space left on device") || output.contains("Disk quota exceeded") {
                // Another closure may have made room since, or the code may have written elsewhere.
                cause += &format!(
                    "; a disk was full: node {} keeps its data in {}",
                    machine.me,
                    machine.dir.display()
                );
                return Outcome::NoRoom(Fault { cause, output, folder: None });
            }
            let folder =
                task.keep_folder.then(|| machine.logs.keep_folder(task, workspace.folder())).flatten();
            Outcome::Failed(Fault { cause, output, folder })
        };
        let outcome = made.map_or_else(failure, Outcome::Made);
        match workspace.clear() {
            Ok(()) => self.workspace = Some(workspace),
            Err(error) => tracing::warn!("cannot clear {}: {error}", workspace.folder().display()),
        }
        outcome
    }

    /// Lays out the folder and runs the code in it.
    fn launch(
        &mut self,
        task: &Task,
        layout: &Layout,
        workspace: &mut Workspace,
        log: &mut Log,
        brake: &Brake,
    ) -> io::Result<End> {
        let machine = self.machine;
        if layout.is_worth_linking() {
            let (inputs, overlay) =
                workspace.prepare_overlay().context(|| "cannot make the closure's folder")?;
            layout.write(&inputs, &machine.store, Sharing::Link, &brake.pulled)?;
            match self.supervise(&machine.launch(task, layout, workspace, Some(overlay)), log, brake)? {
                End::NoOverlay(reason) => {
                    static WARNING: Once = Once::new();
                    WARNING.call_once(|| {
                        tracing::warn!("large inputs are copied, since mounting them fails: {reason}")
                    });
                    workspace.clear()?;
                }
                end => {
                    let flattened =
                        workspace.flatten_overlay().context(|| "cannot read the closure's folder");
                    return if end == End::Exited(0) { flattened.map(|()| end) } else { Ok(end) };
                }
            }
        }
        layout.write(workspace.folder(), &machine.store, Sharing::Copy, &brake.pulled)?;
        self.supervise(&machine.launch(task, layout, workspace, None), log, brake)
    }

    fn supervise(&mut self, launch: &Launch, log: &mut Log, brake: &Brake) -> io::Result<End> {
        let supervisor =
            self.supervisor.take().filter(Supervisor::is_reusable).map_or_else(Supervisor::start, Ok);
        let mut supervisor = supervisor.context(|| "cannot start a supervisor process")?;
        *lock(&brake.stopper) = Some(supervisor.stopper());
        let end =
            if brake.is_pulled() { End::Stopped } else { supervisor.run(launch, |bytes| log.write(bytes)) };
        *lock(&brake.stopper) = None;
        // Dropping a supervisor waits for the last of its processes.
        match end {
            // A stop that comes just before the launch closes the way to the supervisor.
            End::Lost(_) if brake.is_pulled() => return Ok(End::Stopped),
            End::Lost(_) => {}
            _ => self.supervisor = Some(supervisor).filter(|_| !brake.is_pulled()),
        }
        Ok(end)
    }
}

impl Machine {
    fn launch(
        &self,
        task: &Task,
        layout: &Layout,
        workspace: &Workspace,
        overlay: Option<Overlay>,
    ) -> Launch {
        let rule = &task.plan.rules[task.rule];
        let program = match &rule.code {
            Code::Shell { text, .. } => Program::Shell(text.clone()),
            Code::Program { name, file } => {
                let shipped = |file: usize| workspace.folder().join(&task.plan.code_files[file].name).into();
                Program::Command {
                    name: file.map_or_else(|| name.into(), shipped),
                    arguments: layout.arguments(),
                }
            }
            _ => unreachable!("only `linux` code is launched"),
        };
        let variables = rule.variables.iter().zip(&task.binding);
        let variables =
            variables.filter_map(|(name, value)| Some((name.clone(), value.as_ref()?.to_string())));
        let ours = [
            ("RIDE_JOB", task.job.to_string()),
            ("RIDE_NODE", self.me.id.to_string()),
            ("RIDE_CORES", task.berth.cores.to_string()),
        ];
        let ours = ours.map(|(name, value)| (name.to_owned(), value));
        let texts = rule.params.iter().cloned().chain(ours).map(|(name, value)| (name, value.into()));
        // These stay the same for a worker's closures, so its resident shells have them from their start.
        let environment = texts.chain([workspace.publish.setting(), workspace.labels.setting()]).collect();
        Launch {
            program,
            folder: workspace.folder().into(),
            environment,
            variables: variables.collect(),
            overlay,
        }
    }

    /// The first of the task's inputs and code files that is not sound.
    fn spoilt_input(&self, task: &Task) -> Option<BlockId> {
        let files = task.plan.rules[task.rule].code.files();
        let inputs = task.inputs.iter().flat_map(|input| input.blocks());
        let blocks = inputs.chain(files.iter().filter_map(|&file| task.code_files.get(file)));
        blocks
            .filter_map(Block::stored)
            .find(|stored| self.store.check(stored).is_err())
            .map(|stored| stored.id)
    }

    fn failure(&self, error: &io::Error) -> Outcome {
        match files::is_disk_full(error) {
            true => Outcome::NoRoom(Fault::new(self.blame_disk(error))),
            false => Outcome::Failed(Fault::new(error.to_string())),
        }
    }

    fn blame_disk(&self, error: &io::Error) -> String {
        format!("{error}; the disk is full: node {} has no space left in {}", self.me, self.dir.display())
    }

    fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(&self.work).is_ok_and(|disk| {
            let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
            // A file system that does not count blocks or inodes reports a total of zero.
            bytes(disk.f_bavail) < FULL_BYTES.min(bytes(disk.f_blocks) / 50)
                || (disk.f_files > 0 && disk.f_favail == 0)
        })
    }
}
