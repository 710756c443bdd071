//! The resident worker: binds a closure to its kernel's arguments, and launches it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::ptr::null;
use std::time::{Duration, Instant};

use opencl3::error_codes::ClError;
use opencl3::kernel::set_kernel_arg;
use opencl3::memory::ClMem;

use super::buffers::{Buffer, Memory};
use super::kernel::{Argument, Kernel, Programs};
use super::{Assignment, cannot, die, probe};
use crate::protocol::{self, Answer, Block, Closure, Code, Input, Made, Value};

struct Worker {
    /// By code text and flags.
    kernels: HashMap<(String, Option<String>), Result<Kernel, String>>,
    programs: Programs,
    memory: Memory,
}

/// What an argument's name stands for in a closure.
enum Named<'a> {
    Input(&'a Input),
    Result(usize),
    Value(&'a Value),
}

pub fn serve(Assignment { device, cache_bytes }: Assignment) -> io::Result<()> {
    let open = || {
        let memory = Memory::open(&probe::find(&device)?, cache_bytes)?;
        Ok(Worker { kernels: HashMap::new(), programs: Programs::default(), memory })
    };
    // A driver may print, so it is loaded only once the protocol has standard output to itself. Releasing it
    // would only delay the exit.
    let worker = Box::leak(Box::new(None));
    protocol::serve(|code, closure| {
        let answer = match worker {
            Some(worker) => Worker::run(worker, code, closure),
            None => open().and_then(|opened| worker.insert(opened).run(code, closure)),
        };
        answer.unwrap_or_else(Answer::failure)
    })
}

impl Worker {
    fn run(&mut self, code: &Code, closure: &Closure) -> Result<Answer, String> {
        let Self { kernels, programs, memory } = self;
        if closure.global.is_empty() {
            return Err("`opencl` code needs its grid: add `with global = N`".to_owned());
        }
        if let Some(result) = code.results.get(closure.size.len()) {
            return Err(format!(
                "`opencl` code needs the size of `{}`: add `with size = BYTES`",
                result.local
            ));
        }
        let kernel = kernels.entry((code.text.clone(), code.flags.clone()));
        let kernel =
            kernel.or_insert_with(|| programs.kernel(memory, code)).as_mut().map_err(|why| why.clone())?;
        let mut answer = launch(memory, kernel, code, closure);
        if answer.as_ref().is_err_and(|why| is_lack_of_room(why)) && memory.make_room() {
            answer = launch(memory, kernel, code, closure);
        }
        // After a kernel's fault a GPU's context refuses all work, so the next closure needs a new worker.
        if let Err(why) = &answer
            && (memory.queue.finish().is_err() || is_lack_of_room(why))
        {
            die(why);
        }
        answer
    }
}

/// Drivers allocate late, so any call may be the one to say so. NVIDIA's says the same of a wild pointer.
fn is_lack_of_room(why: &str) -> bool {
    ["CL_MEM_OBJECT_ALLOCATION_FAILURE", "CL_OUT_OF_RESOURCES", "CL_OUT_OF_HOST_MEMORY"]
        .iter()
        .any(|error| why.ends_with(error))
}

fn launch(
    memory: &mut Memory,
    kernel: &mut Kernel,
    code: &Code,
    closure: &Closure,
) -> Result<Answer, String> {
    let began = Instant::now();
    let grid = grid(kernel, closure)?;
    let (_inputs, results) = bind(memory, kernel, code, closure)?;
    let group = kernel.group.as_ref().map_or(null(), |group| group.as_ptr());
    let enqueue = || {
        let (queue, dimensions) = (&memory.queue, grid.len() as u32);
        // SAFETY: every argument is set, and `group` has three numbers. The kernel itself may do anything, which
        // is why this is a process of its own.
        unsafe {
            queue.enqueue_nd_range_kernel(kernel.handle.get(), dimensions, null(), grid.as_ptr(), group, &[])
        }
    };
    let event = (!grid.contains(&0)).then(enqueue).transpose().map_err(cannot("launch the kernel"))?;
    if results.iter().all(Option::is_none) {
        memory.queue.finish().map_err(cannot("finish the kernel"))?;
    }
    let collect = |(position, buffer): (usize, Option<Buffer>)| {
        let (local, size) = (&code.results[position].local, closure.size[position] as usize);
        buffer.map_or(Ok(Made::Unwritten), |buffer| memory.collect(local, buffer, size, position))
    };
    let results = results.into_iter().enumerate().map(collect).collect::<Result<_, _>>()?;

    let mut took = began.elapsed();
    if let Some(event) = event {
        match event.command_execution_status().map_err(cannot("finish the kernel"))?.0 {
            error @ ..0 => return Err(cannot("finish the kernel")(ClError(error))),
            // A driver may compile again for a new grid, between the queueing and the start.
            _ if kernel.grid != grid => {
                let (queued, start) = (event.profiling_command_queued(), event.profiling_command_start());
                let wait =
                    start.ok().zip(queued.ok()).map_or(0, |(start, queued)| start.saturating_sub(queued));
                took = took.saturating_sub(Duration::from_nanos(wait));
                kernel.grid = grid;
            }
            _ => {}
        }
    }
    Ok(Answer { results, nanos: Some(took.as_nanos() as u64), ..Answer::default() })
}

fn grid(kernel: &Kernel, closure: &Closure) -> Result<Vec<usize>, String> {
    let grid: Vec<_> = closure.global.iter().map(|&side| side as usize).collect();
    if grid.len() > 3 || grid.iter().try_fold(1_usize, |items, &side| items.checked_mul(side)).is_none() {
        return Err(format!("the grid {grid:?} is too large"));
    }
    let divides = |(n, &side): (usize, &usize)| grid.get(n).unwrap_or(&1).is_multiple_of(side);
    match &kernel.group {
        Some(group) if !group.iter().enumerate().all(divides) => {
            Err(format!("the grid {grid:?} is no multiple of the kernel's work-group size {group:?}"))
        }
        _ => Ok(grid),
    }
}

/// Sets every argument. Gives the inputs' buffers, and one for each result that the kernel writes.
fn bind(
    memory: &mut Memory,
    kernel: &Kernel,
    code: &Code,
    closure: &Closure,
) -> Result<(Vec<Buffer>, Vec<Option<Buffer>>), String> {
    let (mut inputs, mut results) = (Vec::new(), Vec::from_iter(code.results.iter().map(|_| None)));
    for (position, argument @ Argument { name, type_name, .. }) in (0..).zip(&kernel.arguments) {
        let set = |bytes: &[u8]| {
            // SAFETY: the bytes are a number of the argument's type, or for a pointer a live buffer's handle.
            unsafe { set_kernel_arg(kernel.handle.get(), position, bytes.len(), bytes.as_ptr().cast()) }
                .map_err(|error| cannot(&format!("set the argument `{name}`"))(error.into()))
        };
        let named = look_up(name, code, closure).ok_or_else(|| unnamed(kernel, name, code))?;
        if let Some(scalar) = argument.scalar {
            let text = number(argument, named)?;
            let wrong = |why| {
                format!("the argument `{type_name} {name}` is given `{:.40}`, which {why}", text.trim())
            };
            set(&scalar.encode(&text).map_err(wrong)?)?;
            continue;
        }
        let buffer = match named {
            Named::Input(input) => inputs.push_mut(match file(name, input)? {
                Block::Inline(bytes) => memory.inline(bytes)?,
                Block::Stored(stored) => memory.stored(name, stored)?,
            }),
            Named::Result(result) => results[result].insert(memory.result(name, closure.size[result])?),
            Named::Value(_) => {
                return Err(format!(
                    "the argument `{name}` is a pointer, but `{name}` is a value, not a block"
                ));
            }
        };
        set(&(buffer.get() as usize).to_ne_bytes())?;
    }
    for (result, buffer) in code.results.iter().zip(&results) {
        if result.scatter {
            return Err(format!("`{}` is a scatter, which a kernel cannot write", result.local));
        } else if buffer.is_none() && !result.optional {
            return Err(format!(
                "the kernel {} has no argument for the result `{}`",
                kernel.name, result.local
            ));
        }
    }
    Ok((inputs, results))
}

fn look_up<'a>(name: &str, code: &'a Code, closure: &'a Closure) -> Option<Named<'a>> {
    let among = |names: &[String]| names.iter().position(|other| other == name);
    let input = || Some(Named::Input(closure.inputs.get(among(&code.inputs)?)?));
    let result = || code.results.iter().position(|result| result.local == name).map(Named::Result);
    let value = || among(&code.variables).and_then(|n| closure.variables.get(n)).or(code.params.get(name));
    input().or_else(result).or_else(|| value().map(Named::Value))
}

fn unnamed(kernel: &Kernel, name: &str, code: &Code) -> String {
    let results = code.results.iter().map(|result| &result.local);
    let names = code.inputs.iter().chain(results).chain(&code.variables).chain(code.params.keys());
    format!(
        "the kernel {} has an argument `{name}`, and no local, variable or param has that name; there are: {}",
        kernel.name,
        names.map(String::as_str).collect::<Vec<_>>().join(", ")
    )
}

fn file<'a>(name: &str, input: &'a Input) -> Result<&'a Block, String> {
    match input {
        Input::Gather(_) => Err(format!(
            "`{name}` is a gather, and a kernel's argument is one block; join it with `system.cat`"
        )),
        Input::One(Block::Stored(stored)) if stored.folder => {
            Err(format!("`{name}` is a folder, and a kernel's argument is one file"))
        }
        Input::One(block) => Ok(block),
    }
}

/// The text for a scalar argument.
fn number<'a>(Argument { name, type_name, .. }: &Argument, named: Named<'a>) -> Result<Cow<'a, str>, String> {
    let wrong =
        |what| Err(format!("the argument `{type_name} {name}` is one number, but `{name}` is {what}"));
    match named {
        Named::Value(Value::Int(number)) => Ok(number.to_string().into()),
        Named::Value(Value::Text(text)) => Ok(text.into()),
        Named::Value(Value::List(_)) => wrong("a list"),
        Named::Result(_) => wrong("a result, which needs a `global` pointer"),
        Named::Input(input) => match file(name, input)? {
            Block::Inline(bytes) => Ok(String::from_utf8_lossy(bytes)),
            Block::Stored(_) => wrong("a large block, which needs a `global` pointer"),
        },
    }
}
