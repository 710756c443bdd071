//! Names as users type them at a terminal, where there are no variables and quotes may have been stripped.

use super::lexer::{identifier_length, string_length};
use crate::limits::SEGMENTS_MAX;
use crate::{Value, Values};

/// The family and segments of a name typed at a terminal: `Tile.3`, `Reads.'liver'`, or, since shells strip
/// quotes, `Reads.liver`.
pub fn parse_name(text: &str) -> Result<(String, Values), String> {
    let refuse = |why: &str| format!("{text:?} is not a block's name: {why}");
    let (family, mut rest) = text.split_at(identifier_length(text));
    if family.is_empty() {
        return Err(refuse("a name starts with its family, as in Tile.3"));
    }
    let mut segments = Values::new();
    while !rest.is_empty() {
        rest = rest.strip_prefix('.').ok_or_else(|| refuse("a dot stands before each segment"))?;
        let (quotes, length) = if rest.starts_with(['\'', '"']) {
            let (quotes, length) = string_length(rest);
            (quotes, length.ok_or_else(|| refuse("a quote is never closed"))?)
        } else {
            (0, rest.find('.').unwrap_or(rest.len()))
        };
        match &rest[..length] {
            "" => return Err(refuse("a segment is empty")),
            "*" => return Err(refuse("a * stands for many blocks")),
            _ if segments.len() == SEGMENTS_MAX => return Err(refuse("it has too many segments")),
            segment => segments.push(Value::text(&segment[quotes..length - quotes])),
        }
        rest = &rest[length..];
    }
    Ok((family.to_owned(), segments))
}
