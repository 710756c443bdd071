//! Tasks in the words of the worker protocol.

use std::io;
use std::sync::Arc;

use ride_closure::{Code, Expr, Piece, Plan, Rule, RuleId, Text, Value};
use ride_executors::protocol;
use ride_site::{Block, Input, Kind, Task};

use super::room::Room;
use crate::local::files::invalid;
use crate::local::layout::gathered;
use crate::local::store::Store;

/// The code that a worker was last told.
#[derive(Default)]
pub struct Told(Option<(Arc<Plan>, RuleId, usize)>);

impl Told {
    /// The task's code, unless the worker has it already.
    pub fn news(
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
        Ok(Some(code(task, room)))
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

fn code(task: &Task, room: &Room) -> protocol::Code {
    let rule = &task.plan.rules[task.rule];
    let Code::Call { text, entry, .. } = task.code() else { unreachable!("only calls go to workers") };
    let output = |result: &ride_closure::Output| protocol::Output {
        local: local(&result.local, task),
        scatter: result.template.is_many(),
        optional: result.optional,
    };
    protocol::Code {
        text: text.clone(),
        folder: room.code.clone(),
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

pub fn closure(task: &Task, room: &mut Room, store: &Store) -> io::Result<protocol::Closure> {
    let rule: &Rule = &task.plan.rules[task.rule];
    let mut input = |(position, input): (usize, &Input)| match input {
        Input::One(one) => block(one, room, store).map(protocol::Input::One),
        Input::Many(entries) => {
            let template = &rule.alternatives[task.alternative][position];
            let entry = |(name, one): &_| {
                let segments = gathered(template, name).map(value).collect();
                Ok(protocol::Entry { segments, block: block(one, room, store)? })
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

fn block(block: &Block, room: &mut Room, store: &Store) -> io::Result<protocol::Block> {
    let (folder, digest) = match block {
        Block::Inline { bytes, executable: false } => return Ok(protocol::Block::Inline(bytes.to_vec())),
        Block::Inline { bytes, .. } => (false, blake3::hash(bytes).into()),
        Block::Stored(stored) => (stored.kind == Kind::Folder, stored.digest),
    };
    let path = match block.stored().filter(|_| room.is_guarded) {
        Some(stored) => store.path(stored.id),
        None => room.copy(block, store)?,
    };
    Ok(protocol::Block::Stored(protocol::Stored { path, folder, size: block.size(), digest }))
}
