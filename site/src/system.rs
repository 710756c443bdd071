//! The `system` executor, for inline blocks. These closures take less time than a message to the driver would.

use std::io::Write;

use ride_closure::{Binding, Code, Rule, Value};

use crate::{Block, INLINE_BYTES_MAX, Input};

/// Reads a block as a decimal integer, with outer white space ignored.
pub fn read_integer(bytes: &[u8]) -> Result<i64, String> {
    let text = bytes.trim_ascii();
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(|| {
        let start = String::from_utf8_lossy(&text[..text.len().min(40)]);
        format!("{start:?} is not a decimal integer of 64 bits")
    })
}

/// Decimal text and a newline.
pub fn number(number: i64) -> Block {
    const ROOM: usize = 21;
    let mut bytes = [0; ROOM];
    let mut rest = &mut bytes[..];
    writeln!(rest, "{number}").expect("21 bytes hold any 64-bit integer and a newline");
    let length = ROOM - rest.len();
    Block::inline(&bytes[..length])
}

/// Whether [`run`] can do the closure.
pub(crate) fn fits(code: &Code, inputs: &[Input]) -> bool {
    let blocks = || inputs.iter().flat_map(Input::blocks);
    let inline = || blocks().all(|block| matches!(block, Block::Inline { .. }));
    match code {
        Code::Link => blocks().all(|block| block.stored().is_none()),
        Code::Sum | Code::Calc(_) => inline(),
        Code::Cat => inline() && blocks().map(Block::size).sum::<u64>() <= INLINE_BYTES_MAX as u64,
        _ => false,
    }
}

/// Gives the result, or the cause of the failure. `name` spells the input at a position, or a gather's entry.
pub(crate) fn run(
    rule: &Rule,
    binding: &Binding,
    inputs: &[Input],
    name: impl Fn(usize, usize) -> String,
) -> Result<Block, String> {
    let integer = |position, entry, block| {
        read_integer(bytes(block)).map_err(|cause| format!("{}: {cause}", name(position, entry)))
    };
    match &rule.code {
        Code::Calc(expr) => {
            let mut values = binding.clone();
            for (position, input) in inputs.iter().enumerate() {
                // An input that the expression leaves out only has to exist.
                let read = expr.variables().any(|variable| variable == values.len());
                let block = input.blocks().next().filter(|_| read);
                values.push(block.map(|block| integer(position, 0, block)).transpose()?.map(Value::Int));
            }
            expr.eval_int(&values).map(number).map_err(|error| error.to_string())
        }
        Code::Sum => {
            let mut sum = 0;
            for (position, input) in inputs.iter().enumerate() {
                for (entry, block) in input.blocks().enumerate() {
                    sum += i128::from(integer(position, entry, block)?);
                }
            }
            sum.try_into().map(number).map_err(|_| "the sum does not fit in a 64-bit integer".to_owned())
        }
        Code::Cat => {
            let joined: Vec<_> = inputs.iter().flat_map(Input::blocks).flat_map(bytes).copied().collect();
            Ok(Block::inline(&joined))
        }
        _ => {
            inputs.iter().flat_map(Input::blocks).next().cloned().ok_or_else(|| "it has no input".to_owned())
        }
    }
}

fn bytes(block: &Block) -> &[u8] {
    match block {
        Block::Inline { bytes, .. } => bytes,
        Block::Stored(_) | Block::Linked(_) => &[],
    }
}
