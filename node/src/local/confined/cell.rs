//! A confined supervisor with its folders. It runs one job's `linux` and `c` closures, one after another.

use std::fs;
use std::io;
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use ride_executors::{End, Interior, Supervisor, confined_user};
use ride_site::{JobId, Task};

use super::{Lodging, enclose, hand_over};
use crate::local::c::{self, Executable};
use crate::local::files::{self, Context};
use crate::local::layout::{Layout, Sharing, warn_of_copies};
use crate::local::machine::Machine;
use crate::local::vantage::Vantage;
use crate::local::workspace::Workspace;
use crate::local::{original, removal};

/// Jobs that share a slot take turns.
const IDLE_MAX: usize = 4;
const IDLE_TIME_MAX: Duration = Duration::from_secs(2);
const SIDE: &str = "side";
/// Where a closure's files are written, out of the code's reach.
const STAGE: &str = "stage";
const INCLUDE: &str = "include";

/// The processes end before the mounts go, and those before the folders.
pub struct Cell {
    /// `None` while it runs code, and once it has ended.
    pub supervisor: Option<Supervisor>,
    interior: Interior,
    pub workspace: Workspace,
    job: JobId,
    devices: Vec<usize>,
    /// If so it serves one closure.
    has_overlay: bool,
}

/// A launcher's idle cells, each with the time of its last use.
#[derive(Default)]
pub struct Cells(Vec<(Cell, Instant)>);

impl Cells {
    /// A cell whose folder is laid out for the task.
    pub fn take(
        &mut self,
        task: &Task,
        layout: &Layout,
        machine: &Machine,
        stopped: &AtomicBool,
    ) -> io::Result<Cell> {
        if layout.is_worth_linking() {
            let mut workspace = Cell::folders(machine)?;
            let (inputs, overlay) =
                workspace.prepare_overlay().context(|| "cannot make the closure's folder")?;
            write(layout, &inputs, machine, Sharing::Link, stopped)?;
            match Cell::start(task, machine, workspace, Some(overlay)) {
                Err(End::NoMount(reason)) => warn_of_copies(&reason),
                started => return started.map_err(|end| io::Error::other(end.to_string())),
            }
        }
        let fits = |(cell, _): &(Cell, _)| cell.job == task.job && cell.devices == task.berth.devices;
        let idle = self.0.iter().position(fits).map(|at| self.0.remove(at).0);
        let cell = match idle.filter(|cell| cell.supervisor.as_ref().is_some_and(Supervisor::is_reusable)) {
            Some(cell) => cell,
            None => Cell::start(task, machine, Cell::folders(machine)?, None)
                .map_err(|end| io::Error::other(end.to_string()))?,
        };
        let stage = cell.workspace.root().join(STAGE);
        write(layout, &stage, machine, Sharing::Copy, stopped)?;
        for name in Vantage::Node.names(&stage)? {
            hand_over(&stage.join(&name))?;
            let moved = fs::rename(stage.join(&name), cell.workspace.folder().join(&name));
            moved.context(|| format!("cannot put {} in the closure's folder", name.display()))?;
        }
        Ok(cell)
    }

    /// Keeps a cell for the job's next closure, unless it cannot serve one.
    pub fn put(&mut self, cell: Cell) {
        if cell.may_go_on() && cell.clear().is_ok() {
            self.0.drain(..(self.0.len() + 1).saturating_sub(IDLE_MAX));
            self.0.push((cell, Instant::now()));
        }
    }

    pub fn end_the_stale(&mut self) {
        self.0.retain(|(_, used)| used.elapsed() < IDLE_TIME_MAX);
    }
}

impl Cell {
    fn folders(machine: &Machine) -> io::Result<Workspace> {
        let workspace = Workspace::with_side_folder(&machine.work, SIDE)?;
        files::make_private(&workspace.root().join(STAGE))?;
        c::write_header(&workspace.root().join(INCLUDE))?;
        Ok(workspace)
    }

    fn start(
        task: &Task,
        machine: &Machine,
        workspace: Workspace,
        overlay: Option<ride_executors::Overlay>,
    ) -> Result<Self, End> {
        let (root, has_overlay) = (workspace.root(), overlay.is_some());
        let lodging = Lodging { root, writable: &[workspace.folder(), &root.join(SIDE)], overlay };
        let (supervisor, interior) = enclose(machine, task, lodging)?;
        let (job, devices) = (task.job, task.berth.devices.clone());
        Ok(Self { supervisor: Some(supervisor), interior, workspace, job, devices, has_overlay })
    }

    pub fn vantage(&self) -> Vantage<'_> {
        Vantage::Code(&self.interior)
    }

    /// The folder of `ride.h`.
    pub fn include_folder(&self) -> PathBuf {
        self.workspace.root().join(INCLUDE)
    }

    /// Gives the path at which the code sees a compiled program.
    pub fn show(&self, compiled: &Executable) -> io::Result<PathBuf> {
        let source = compiled.path();
        let folder =
            self.workspace.root().join(source.parent().and_then(Path::file_name).unwrap_or_default());
        let program = folder.join(source.file_name().unwrap_or_default());
        if !program.exists() {
            files::make_private(&folder)?;
            files::link_or_copy(&source, &program).context(|| "cannot copy the compiled program")?;
            hand_over(&folder)?;
        }
        Ok(program)
    }

    pub fn may_go_on(&self) -> bool {
        self.supervisor.is_some() && !self.has_overlay
    }

    /// Ends its processes, and gives the folders, with what the code last saw in its own.
    pub fn close(self) -> io::Result<Workspace> {
        let Self { supervisor, interior, workspace, has_overlay, .. } = self;
        drop((supervisor, interior));
        if has_overlay {
            workspace.flatten_overlay()?;
        }
        Ok(workspace)
    }

    fn clear(&self) -> io::Result<()> {
        for side in [&self.workspace.publish, &self.workspace.labels] {
            side.clear()?;
            confined_user().map_or(Ok(()), |user| lchown(side.path(), Some(user), Some(user)))?;
        }
        removal::empty(self.workspace.folder())
    }
}

/// A linked input is in a folder that the code sees anyway.
fn write(
    layout: &Layout,
    folder: &Path,
    machine: &Machine,
    sharing: Sharing,
    stopped: &AtomicBool,
) -> io::Result<()> {
    layout.write(folder, &machine.store, sharing, stopped)?;
    layout.linked().try_for_each(|(name, linked)| {
        let link = original::path(linked).canonicalize().and_then(|real| symlink(real, folder.join(name)));
        link.context(|| format!("cannot put {name} in the closure's folder"))
    })
}
