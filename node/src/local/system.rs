//! The `system` closures that touch the store. The site runs the others itself.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};

use ride_closure::{Code, Expr, Value};
use ride_site::system::{number, read_integer};
use ride_site::{Block, Input, Kind, Task};

use super::files::invalid;
use super::original;
use super::store::Store;

/// No integer, whatever white space surrounds it, is read from a larger block.
const INTEGER_BYTES_MAX: u64 = 1 << 20;

pub fn run(task: &Task, store: &Store, stopped: &AtomicBool) -> io::Result<Block> {
    let system = System { task, store, stopped };
    match task.code() {
        Code::Link => match system.operands().next().map(|operand| operand.block) {
            Some(Block::Stored(stored)) => store.link(stored),
            other => other.cloned().ok_or_else(|| invalid("`system.link` has no input")),
        },
        Code::Cat => {
            store.make(Kind::File, Joined { system: &system, rest: system.operands(), current: None })
        }
        Code::Sum => system.sum(),
        Code::Calc(expr) => system.calc(expr),
        _ => Err(invalid("a node cannot run `home` code")),
    }
}

struct System<'a> {
    task: &'a Task,
    store: &'a Store,
    stopped: &'a AtomicBool,
}

/// An input, or an entry of one.
#[derive(Clone, Copy)]
struct Operand<'a> {
    block: &'a Block,
    position: usize,
    entry: usize,
}

impl<'a> System<'a> {
    fn operands(&self) -> impl Iterator<Item = Operand<'a>> + use<'a> {
        self.task.inputs.iter().enumerate().flat_map(|(position, input)| {
            input.blocks().enumerate().map(move |(entry, block)| Operand { block, position, entry })
        })
    }

    fn sum(&self) -> io::Result<Block> {
        let terms = self.operands().map(|operand| self.integer(operand).map(i128::from));
        let sum: i128 = terms.sum::<io::Result<_>>()?;
        sum.try_into().map(number).map_err(|_| invalid("the sum does not fit in a 64-bit integer"))
    }

    fn calc(&self, expr: &Expr) -> io::Result<Block> {
        let mut binding = self.task.binding.clone();
        for operand in self.operands() {
            // An input that the expression leaves out only orders the closure, and may hold anything.
            let read = expr.variables().any(|variable| variable == binding.len());
            binding.push(if read { Some(Value::Int(self.integer(operand)?)) } else { None });
        }
        expr.eval_int(&binding).map(number).map_err(io::Error::other)
    }

    fn integer(&self, operand: Operand<'a>) -> io::Result<i64> {
        let mut bytes = Vec::new();
        let size = self.open(operand)?.take(INTEGER_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        if size as u64 > INTEGER_BYTES_MAX {
            let size = operand.block.size();
            return Err(invalid(format!("{} is not an integer: it has {size} bytes", self.name(operand))));
        }
        read_integer(&bytes).map_err(|why| invalid(format!("{}: {why}", self.name(operand))))
    }

    fn open(&self, operand: Operand<'a>) -> io::Result<Box<dyn Read + 'a>> {
        match operand.block {
            Block::Inline { bytes, .. } => Ok(Box::new(&bytes[..])),
            block if block.is_folder() => {
                Err(invalid(format!("{} is a folder, where a file is needed", self.name(operand))))
            }
            Block::Stored(stored) => Ok(Box::new(File::open(self.store.path(stored.id))?)),
            Block::Linked(linked) => Ok(Box::new(File::open(original::path(linked))?)),
        }
    }

    fn name(&self, Operand { position, entry, .. }: Operand) -> String {
        let Task { plan, rule, binding, alternative, inputs, .. } = self.task;
        let template = &plan.rules[*rule].alternatives[*alternative][position];
        match &inputs[position] {
            Input::Many(entries) => plan.show_entry(template, &entries.name(entry)),
            Input::One(_) => {
                let name = template.name(binding);
                name.map_or_else(|_| "an input".to_owned(), |name| plan.show(&name))
            }
        }
    }
}

/// The operands' bytes, one after another, with one file open at a time.
struct Joined<'a, I> {
    system: &'a System<'a>,
    rest: I,
    current: Option<Box<dyn Read + 'a>>,
}

impl<'a, I: Iterator<Item = Operand<'a>>> Read for Joined<'a, I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.system.stopped.load(Ordering::Relaxed) {
            return Err(io::Error::other(ride_executors::End::Stopped.to_string()));
        }
        // Filling the buffer makes one write of many small operands.
        let mut filled = 0;
        while filled < buffer.len() {
            match self.current.as_mut().map_or(Ok(0), |current| current.read(&mut buffer[filled..]))? {
                0 => match self.rest.next() {
                    Some(operand) => self.current = Some(self.system.open(operand)?),
                    None => break,
                },
                length => filled += length,
            }
        }
        Ok(filled)
    }
}
