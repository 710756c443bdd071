//! What travels to the nodes of an MPI job: the invocation, the program, the current folder and standard input.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use ride_node::mpi::{ARCHIVE, FOLDER, INVOCATION, Invocation, KIT, Mpi, STDIN, on_path};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use super::args::Args;
use crate::disk::{self, Sent, Stamp};
use crate::error::{Error, Result};
use crate::{fence, output};

/// A larger folder is not sent unasked.
const FOLDER_BYTES_MAX: u64 = 64 << 20;
const FOLDER_ENTRIES_MAX: usize = 2000;

/// A script's commands often inherit a pipe that nobody will write to or close.
const STDIN_PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const STDIN_BYTES_MAX: u64 = 4 << 30;

/// A program in one of these is part of an installation, and would not work away from it.
const INSTALLED: [&str; 4] = ["/usr", "/bin", "/sbin", "/opt"];

/// A folder that holds the kit, and the files from here that are in it.
pub fn pack(args: &Args, ranks: u32) -> Result<(TempDir, Sent)> {
    let folder = args.wdir.clone().unwrap_or_default();
    let (mut files, local) = (BTreeSet::new(), local_program(args.words[0].as_ref())?);
    if folder.is_relative() {
        files = choose_files(args, &folder, local.as_deref())?;
    } else if !args.uses.is_empty() {
        return Err(Error::refused("--use does not go with an absolute -wdir, where the ranks run in place"));
    }
    let within = local.as_deref().and_then(within_folder).filter(|path| files.contains(path));
    let apart = local
        .as_deref()
        .filter(|_| within.is_none())
        .and_then(|file| Some((file, Path::new("program").join(file.file_name()?))));
    let shipped = within
        .map(|path| Path::new(FOLDER).join(path))
        .or(apart.as_ref().map(|(_, path)| Path::new(KIT).join(path)));
    let invocation = Invocation {
        ranks,
        is_shipped: shipped.is_some(),
        program: shipped.unwrap_or_else(|| args.words[0].clone().into()),
        arguments: args.words[1..].to_vec(),
        environment: args.environment()?,
        folder,
        mpi: args.mpi,
        open_mpi_options: args.options_for(Mpi::Openmpi),
        mpich_options: args.options_for(Mpi::Mpich),
    };
    let stamped = |place: PathBuf| Stamp::of(&place).map(|stamp| (place, stamp));
    let sent = files
        .iter()
        .filter(|file| file.is_file())
        .map(|file| disk::place_of(file))
        .filter_map(stamped)
        .collect();
    let write = || {
        let root = tempfile::Builder::new()
            .prefix("ride-mpirun-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let kit = root.path().join(KIT);
        fs::create_dir_all(kit.join("program"))?;
        fs::write(kit.join(INVOCATION), serde_json::to_vec(&invocation)?)?;
        apart.map(|(file, path)| fs::copy(file, kit.join(path))).transpose()?;
        write_archive(&files, &kit.join(ARCHIVE))?;
        copy_stdin(args.stdin.as_deref(), File::create(kit.join(STDIN))?)?;
        io::Result::Ok((root, sent))
    };
    write().map_err(|error| Error::refused(format!("cannot pack the job's files: {error}")))
}

/// The program's file, if it is to travel. As for mpirun, a bare name may be that of a file here.
fn local_program(program: &Path) -> Result<Option<PathBuf>> {
    let is_installed = match program.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        None => on_path(program).is_some() || !program.is_file(),
        Some(folder) => {
            let is_searched = std::env::var_os("PATH")
                .is_some_and(|path| std::env::split_paths(&path).any(|it| it == folder));
            let is_system = INSTALLED.iter().any(|system| folder.starts_with(system));
            program.is_absolute() && within_folder(program).is_none() && (is_searched || is_system)
        }
    };
    let refuse =
        |why: &dyn std::fmt::Display| Error::refused(format!("cannot run {}: {why}", program.display()));
    match fs::metadata(program) {
        _ if is_installed => Ok(None),
        Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => {
            Ok(Some(program.to_owned()))
        }
        Ok(_) => Err(refuse(&"it is not an executable file")),
        Err(error) => Err(refuse(&error)),
    }
}

/// The files and folders to send, as plain paths within the current folder.
fn choose_files(args: &Args, wdir: &Path, program: Option<&Path>) -> Result<BTreeSet<PathBuf>> {
    let outside = |path: &Path| {
        Error::refused(format!("{} is not a file or folder within the current one", path.display()))
    };
    let wdir =
        within_folder(wdir).filter(|wdir| Path::new(".").join(wdir).is_dir()).ok_or_else(|| outside(wdir))?;
    let mut files = BTreeSet::from_iter(wdir.ancestors().map(Path::to_owned));
    let (mut whole, mut bytes) = (Vec::new(), 0);
    let is_small = walk(".".as_ref(), true).flatten().all(|entry| {
        bytes += entry.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |found| found.len());
        whole.push(entry);
        bytes <= FOLDER_BYTES_MAX && whole.len() <= FOLDER_ENTRIES_MAX
    });
    if is_small {
        let readable = whole.iter().filter(|entry| File::open(entry.path()).is_ok());
        files.extend(readable.filter_map(|entry| within_folder(entry.path())));
    } else if args.uses.is_empty() {
        output::note(
            "the current folder is large, so only the program and the files that its arguments name go to the nodes; --use PATH adds others",
        );
    }
    // An argument may be `--input=data.txt`.
    let words = args.words[1..].iter().flat_map(|word| {
        [Some(word.as_os_str()), word.to_str().and_then(|word| Some(word.split_once('=')?.1.as_ref()))]
    });
    let words = words.flatten().map(Path::new).filter(|word| word.is_relative()).map(|word| wdir.join(word));
    let mentioned = words.chain(program.map(Path::to_owned)).filter_map(|path| within_folder(&path));
    let mut named = Vec::from_iter(mentioned.filter(|path| path.exists() && *path != wdir));
    for path in &args.uses {
        named.push(within_folder(path).filter(|_| path.exists()).ok_or_else(|| outside(path))?);
    }
    for entry in named.iter().flat_map(|path| walk(&Path::new(".").join(path), false)) {
        let entry = entry.map_err(|error| Error::refused(format!("cannot send the job's files: {error}")))?;
        files.extend(within_folder(entry.path()));
    }
    files.remove(Path::new(""));
    Ok(files)
}

/// The files and folders at a path, but for nodes' folders and tickets.
fn walk(path: &Path, skips_hidden: bool) -> impl Iterator<Item = walkdir::Result<DirEntry>> + use<> {
    WalkDir::new(path).follow_links(true).into_iter().filter_entry(move |entry| match entry.file_type() {
        _ if skips_hidden && entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".") => {
            false
        }
        kind if kind.is_dir() => !fence::is_within_a_node(entry.path()),
        kind => kind.is_file() && !fence::is_secret(entry.path()),
    })
}

/// The plain path from the current folder, unless it leads out of that.
fn within_folder(path: &Path) -> Option<PathBuf> {
    let path = if path.is_absolute() { path.strip_prefix(std::env::current_dir().ok()?).ok()? } else { path };
    let steps = path.components().filter(|step| *step != Component::CurDir);
    steps.map(|step| matches!(step, Component::Normal(_)).then_some(step)).collect()
}

fn write_archive(files: &BTreeSet<PathBuf>, to: &Path) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::new(File::create(to)?));
    for path in files {
        let added = match File::open(path).and_then(|file| Ok((file.metadata()?, file))) {
            // A file that grows meanwhile, as one that takes this terminal's output, must not outrun its header.
            Ok((found, file)) => {
                let mut header = tar::Header::new_gnu();
                header.set_metadata(&found);
                archive.append_data(&mut header.clone(), path, io::Read::take(file, header.size()?))
            }
            Err(error) => Err(error),
        };
        added.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
    }
    archive.into_inner()?.flush()
}

fn copy_stdin(wish: Option<&str>, mut file: File) -> io::Result<()> {
    let stdin = io::stdin();
    match wish {
        Some("none") => return Ok(()),
        None if stdin.is_terminal() => return Ok(()),
        None if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&STDIN_PATIENCE))? == 0 => {
            if !is_in_a_pipeline() {
                output::note(
                    "nothing has come on standard input, so rank 0 gets none; `--stdin 0` waits for it",
                );
                return Ok(());
            }
            output::note("waiting for standard input; `--stdin none` goes without");
        }
        _ => {}
    }
    match io::copy(&mut io::Read::take(stdin.lock(), STDIN_BYTES_MAX + 1), &mut file)? {
        ..=STDIN_BYTES_MAX => Ok(()),
        _ => Err(io::Error::other(format!("standard input has more than {} GiB", STDIN_BYTES_MAX >> 30))),
    }
}

/// A shell keeps neither end of the pipes between its commands.
fn is_in_a_pipeline() -> bool {
    let Ok(pipe) = fs::read_link("/proc/self/fd/0") else { return false };
    let parents = fs::read_dir(format!("/proc/{}/fd", std::os::unix::process::parent_id()));
    parents.is_ok_and(|all| all.flatten().all(|fd| fs::read_link(fd.path()).is_ok_and(|file| file != pipe)))
}
