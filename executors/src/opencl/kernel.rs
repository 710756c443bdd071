//! Builds a code's kernel, and learns what its arguments are.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::ptr::null;
use std::time::SystemTime;
use std::{env, fs, io};

use opencl3::kernel::{CL_KERNEL_ARG_ADDRESS_LOCAL, CL_KERNEL_ARG_ADDRESS_PRIVATE};
use opencl3::memory::ClMem;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use super::buffers::Memory;
use super::scalar::Scalar;
use super::{cannot, redirect};
use crate::protocol::Code;

/// The start of a compiler's log has the cause, and the rest mostly follows from it.
const LOG_CHARS_MAX: usize = 3000;

pub struct Kernel {
    pub handle: opencl3::kernel::Kernel,
    pub name: String,
    pub arguments: Vec<Argument>,
    /// What it demands with `reqd_work_group_size`.
    pub group: Option<Vec<usize>>,
    /// The grid of its last launch.
    pub grid: Vec<usize>,
}

pub struct Argument {
    pub name: String,
    pub type_name: String,
    /// None for a pointer.
    pub scalar: Option<Scalar>,
}

/// A job's programs on one device, by file and flags, with the reasons of those that did not build.
#[derive(Default)]
pub struct Programs(HashMap<(String, Option<String>), Result<Program, String>>);

impl Programs {
    pub fn kernel(&mut self, memory: &Memory, code: &Code) -> Result<Kernel, String> {
        let file = code.file.as_ref().ok_or_else(|| format!("`{}` names no code file", code.text))?;
        let program = self.0.entry((file.clone(), code.flags.clone()));
        let program =
            program.or_insert_with(|| build(memory, code, file, "")).as_ref().map_err(String::clone)?;
        let names: Vec<_> = program.kernel_names().split(';').filter(|name| !name.is_empty()).collect();
        let name = choose(file, code.entry.as_deref(), &names)?;
        let handle = opencl3::kernel::Kernel::create(program, name).map_err(cannot("make the kernel"))?;

        let unknown = cannot("tell the kernel's arguments");
        let argument = |position| {
            let name = handle.get_arg_name(position).map_err(&unknown)?;
            let type_name = handle.get_arg_type_name(position).map_err(&unknown)?;
            let scalar = match handle.get_arg_address_qualifier(position).map_err(&unknown)? {
                CL_KERNEL_ARG_ADDRESS_LOCAL => {
                    return Err(format!(
                        "the argument `{name}` is in local memory, and nothing gives its size; declare it as an \
                         array inside the kernel"
                    ));
                }
                space if space != CL_KERNEL_ARG_ADDRESS_PRIVATE && type_name.ends_with('*') => None,
                _ => Some(Scalar::named(&type_name).or_else(|| resolve(memory, code, file, &type_name)).ok_or_else(
                    || format!("the argument `{name}` has the type {type_name}, which is neither a pointer nor a number"),
                )?),
            };
            Ok(Argument { name, type_name, scalar })
        };
        let arguments = (0..handle.num_args().map_err(&unknown)?).map(argument).collect::<Result<_, _>>()?;
        let group = handle.get_compile_work_group_size(memory.context.default_device()).ok();
        let group = group.filter(|group| group.len() == 3 && !group.contains(&0));
        Ok(Kernel { handle, name: name.to_owned(), arguments, group, grid: Vec::new() })
    }
}

fn choose<'a>(file: &str, entry: Option<&str>, names: &[&'a str]) -> Result<&'a str, String> {
    let stem = Path::new(file).file_stem().and_then(|stem| stem.to_str());
    let named = names.iter().find(|&&name| Some(name) == entry.or(stem));
    match (named, entry, names) {
        (Some(name), ..) | (None, None, [name]) => Ok(name),
        (None, _, []) => Err(format!("{file} has no kernel")),
        (None, Some(entry), _) => Err(format!("{file} has no kernel `{entry}`, only {}", names.join(", "))),
        (None, None, [first, ..]) => Err(format!(
            "{file} has the kernels {}; name one, as in opencl.'{file}:{first}'",
            names.join(", ")
        )),
    }
}

fn build(memory: &Memory, code: &Code, file: &str, appendix: &str) -> Result<Program, String> {
    let bytes = fs::read(code.folder.join(file)).map_err(|error| format!("cannot read {file}: {error}"))?;
    let text = String::from_utf8_lossy(&bytes).replace('\0', " ");
    let mut source = format!("#line 1 {file:?}\n{}\n\n{appendix}", text.trim_start_matches('\u{feff}'));
    if text.contains("include") {
        // Some drivers cache by this text alone, and would miss a change in a header.
        source += &format!("\n// {:?}\n", SystemTime::now());
    }
    // Drivers differ in how they quote paths, and cache by options. So the paths are relative.
    let entries = fs::read_dir(&code.folder).into_iter().flatten().flatten();
    let used =
        entries.filter(|entry| entry.path().is_dir()).flat_map(|entry| entry.file_name().into_string());
    let mut used = Vec::from_iter(used);
    used.sort();
    let own = file.rsplit_once('/').map(|(parent, _)| parent);
    let folders = own.into_iter().chain([""]).chain(used.iter().map(String::as_str));
    let is_plain = |name: &&str| !name.contains(|c: char| c.is_whitespace() || "\"'\\".contains(c));
    let mut options = vec!["-cl-kernel-arg-info".to_owned()];
    options.extend(folders.filter(is_plain).map(|name| format!("-I ./{name}")));
    options.extend(code.flags.iter().map(|flags| flags.replace(['\0', '\n', '\t'], " ")));

    let mut program =
        Program::create_from_source(&memory.context, &source).map_err(cannot("take the program"))?;
    let built = quietly_in(&code.folder, || program.build(memory.context.devices(), &options.join(" ")));
    let built = built.map_err(|error| format!("cannot compile {file}: {error}"))?;
    let Err(error) = built else { return Ok(program) };
    let log = program.get_build_log(memory.context.default_device()).unwrap_or_default();
    let log = if log.trim().is_empty() { error.to_string() } else { log };
    // PoCL's last line names the device, which would set the nodes' failures apart.
    let lines =
        Vec::from_iter(log.trim().lines().filter(|line| !line.ends_with("failed to build the program")));
    Err(format!("{file} does not compile\n{:.LOG_CHARS_MAX$}", lines.join("\n")))
}

/// What a driver prints as it builds adds nothing to its log, and would set the first failure apart from the others.
fn quietly_in<T>(folder: &Path, build: impl FnOnce() -> T) -> io::Result<T> {
    let (home, log) = (env::current_dir()?, io::stderr().as_fd().try_clone_to_owned()?);
    let nothing = fs::File::options().write(true).open("/dev/null")?;
    env::set_current_dir(folder)?;
    let built = redirect(io::stderr(), nothing).map(|()| build());
    env::set_current_dir(home).and(redirect(io::stderr(), log)).and(built)
}

/// Drivers tell a `typedef` by its own name, so a kernel is asked what it stands for.
fn resolve(memory: &Memory, code: &Code, file: &str, name: &str) -> Option<Scalar> {
    let question = format!(
        "kernel void ride_type(global char *ride_answer) {{
             ride_answer[0] = sizeof({name});
             ride_answer[1] = !(({name})0.5f == 0);
             ride_answer[2] = ({name})-1 < 0;
             (void)(int)({name})0;
         }}"
    );
    let kernel =
        opencl3::kernel::Kernel::create(&build(memory, code, file, &question).ok()?, "ride_type").ok()?;
    let (buffer, mut answer) = (memory.inline(&[0; 3]).ok()?, [0; 3]);
    // SAFETY: the kernel writes the three bytes of its one argument, and the read blocks.
    unsafe {
        kernel.set_arg(0, &buffer.get()).ok()?;
        let grid: &[usize] = &[1];
        memory.queue.enqueue_nd_range_kernel(kernel.get(), 1, null(), grid.as_ptr(), null(), &[]).ok()?;
        memory.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut answer, &[]).ok()?;
    }
    match answer {
        [4, 1, _] => Some(Scalar::Float),
        [8, 1, _] => Some(Scalar::Double),
        [bytes @ (1 | 2 | 4 | 8), 0, signed] => {
            Some(Scalar::Integer { bytes: bytes.into(), signed: signed == 1 })
        }
        _ => None,
    }
}
