//! Tasks in the words of the worker protocol.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ride_closure::{Code, Expr, Piece, Plan, Rule, RuleId, Text, Value};
use ride_executors::protocol;
use ride_site::{Block, Input, Task};

use super::room::Room;
use crate::local::files::invalid;
use crate::local::layout::gathered;
use crate::local::original;
use crate::local::store::Store;

/// The code that a worker was last told.
#[derive(Default)]
pub struct Told(Option<(Arc<Plan>, RuleId, usize)>);

impl Told {
    /// The task's code, unless the worker has it already.
    pub(super) fn news(
        &mut self,
        task: &Task,
        room: &mut Room,
        store: &Store,
    ) -> io::Result<Option<protocol::Code>> {
        let is_same = |(plan, rule, code): &_| {
            Arc::ptr_eq(plan, &task.plan) && (*rule, *code) == (task.rule, task.code)
        };
        if self.0.as_ref().is_some_and(is_same) {
            return Ok(None);
        }
        room.add_code_files(task, store)?;
        self.0 = has_fixed_locals(task).then(|| (task.plan.clone(), task.rule, task.code));
        Ok(Some(code(task, &room.code)))
    }
}

/// If not, each closure needs a request of its own.
pub fn has_fixed_locals(task: &Task) -> bool {
    let rule = &task.plan.rules[task.rule];
    let locals = rule.input_locals.iter().chain(rule.results.iter().map(|result| &result.local));
    locals.flat_map(|local| &local.0).all(|piece| matches!(piece, Piece::Literal(_)))
}

pub fn local(local: &Text, task: &Task) -> String {
    local.render(&task.binding).unwrap_or_default()
}

/// `folder` has the code files.
pub fn code(task: &Task, folder: &Path) -> protocol::Code {
    let rule = &task.plan.rules[task.rule];
    let Code::Call { text, entry, .. } = task.code() else { unreachable!("only calls go to workers") };
    let output = |result: &ride_closure::Output| protocol::Output {
        local: local(&result.local, task),
        scatter: result.template.is_many(),
        optional: result.optional,
    };
    protocol::Code {
        job: task.job.0,
        text: text.clone(),
        folder: folder.to_owned(),
        file: task.plan.main_path(task.code()),
        entry: entry.clone(),
        flags: rule.options.flags.clone(),
        params: rule
            .params
            .iter()
            .map(|(name, text)| (name.clone(), param(&task.plan, name, text)))
            .collect(),
        variables: rule.variables.clone(),
        inputs: rule.input_locals.iter().map(|text| local(text, task)).collect(),
        results: rule.results.iter().map(output).collect(),
    }
}

/// A publication's plan has its params only as text.
fn param(plan: &Plan, name: &str, text: &str) -> protocol::Value {
    match plan.params.iter().find(|param| param.name == name).map(|param| &param.values[..]) {
        Some([one]) => value(one),
        Some(several) => protocol::Value::List(several.iter().map(value).collect()),
        None => match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => protocol::Value::Int(number),
            _ => protocol::Value::Text(text.to_owned()),
        },
    }
}

fn value(value: &Value) -> protocol::Value {
    match value {
        Value::Int(number) => protocol::Value::Int(*number),
        Value::Text(text) => protocol::Value::Text(text.to_string()),
    }
}

pub(super) fn in_room(task: &Task, room: &mut Room, store: &Store) -> io::Result<protocol::Closure> {
    closure(task, |block| {
        let path = match block {
            Block::Inline { bytes, executable: false } => return Ok(protocol::Block::Inline(bytes.to_vec())),
            Block::Linked(linked) if room.is_confined() => original::path(linked).canonicalize()?,
            _ if room.is_confined() => room.copy(block, store)?,
            Block::Stored(stored) if room.is_guarded => store.path(stored.id),
            // A worker's own copy of a folder keeps its symbolic links, through which the originals could be written.
            Block::Linked(linked) if room.is_mounted || (room.is_guarded && !linked.leads_out) => {
                room.show(linked)?
            }
            _ => room.copy(block, store)?,
        };
        Ok(stored(block, path))
    })
}

pub fn closure(
    task: &Task,
    mut block: impl FnMut(&Block) -> io::Result<protocol::Block>,
) -> io::Result<protocol::Closure> {
    let rule: &Rule = &task.plan.rules[task.rule];
    let mut input = |(position, input): (usize, &Input)| match input {
        Input::One(one) => block(one).map(protocol::Input::One),
        Input::Many(entries) => {
            let template = &rule.alternatives[task.alternative][position];
            let entry = |(name, one): (_, &Block)| {
                let segments = gathered(template, &name).map(value).collect();
                Ok(protocol::Entry { segments, block: block(one)? })
            };
            entries.iter().map(entry).collect::<io::Result<_>>().map(protocol::Input::Gather)
        }
    };
    let mut size = naturals("size", &rule.options.size, task)?;
    if let [all] = size[..] {
        size.resize(rule.results.len(), all);
    }
    let unbound = || protocol::Value::Text(String::new());
    Ok(protocol::Closure {
        variables: task.binding.iter().map(|bound| bound.as_ref().map_or_else(unbound, value)).collect(),
        inputs: task.inputs.iter().enumerate().map(&mut input).collect::<io::Result<_>>()?,
        size,
        global: naturals("global", &rule.options.global, task)?,
    })
}

fn naturals(key: &str, exprs: &[Expr], task: &Task) -> io::Result<Vec<u64>> {
    let natural = |expr: &Expr| {
        let number = expr
            .eval_int(&task.binding)
            .map_err(|error| invalid(format!("cannot work out `{key}`: {error}")))?;
        u64::try_from(number).map_err(|_| invalid(format!("`{key}` is negative: {number}")))
    };
    exprs.iter().map(natural).collect()
}

/// A block whose bytes the worker can read at `path`.
pub fn stored(block: &Block, path: PathBuf) -> protocol::Block {
    let digest = match block {
        Block::Inline { bytes, .. } => blake3::hash(bytes).into(),
        Block::Stored(stored) => stored.digest,
        Block::Linked(linked) => linked.digest,
    };
    protocol::Block::Stored(protocol::Stored { path, folder: block.is_folder(), size: block.size(), digest })
}
