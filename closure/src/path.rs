//! Save paths and local names under a binding. The compiler and the runtime judge them by the same rules.

use crate::{Piece, Text, Value, Variable};

/// No file's path begins like this, so such a save only tells its terminal of a block. The rest is any text, with `%`
/// and `/` spelt as in a URL.
pub const NOWHERE: &str = "/dev/null/told-";

/// The path without empty and `.` components, so that `./a//b/` is `a/b`. A `..` stays, since only the disk
/// knows where it leads. The current folder is `.`.
pub fn normal_path(path: &str) -> String {
    let components: Vec<_> = path.split('/').filter(|component| !matches!(*component, "" | ".")).collect();
    match components.join("/") {
        joined if path.starts_with('/') => format!("/{joined}"),
        joined if joined.is_empty() => ".".to_owned(),
        joined => joined,
    }
}

/// The path that a closure saves to, or why a variable's text may not stand in it.
pub fn check_save(path: &Text, binding: &[Option<Value>]) -> Result<String, String> {
    let rendered = path.render(binding).ok_or("a variable in the save path has no value")?;
    if matches!(path.0.first(), Some(Piece::Literal(start)) if start.starts_with(NOWHERE)) {
        return Ok(format!("{NOWHERE}{}", rendered[NOWHERE.len()..].replace('%', "%25").replace('/', "%2F")));
    }
    let refuse = |why: String| Err(format!("cannot save to {rendered:?}: {why}"));
    let mut at = 0;
    for piece in &path.0 {
        let value = match piece {
            Piece::Literal(literal) => {
                at += literal.len();
                continue;
            }
            Piece::Variable(variable) => {
                binding[*variable].as_ref().map(Value::to_string).unwrap_or_default()
            }
        };
        let start = rendered[..at].rfind('/').map_or(0, |slash| slash + 1);
        let component = rendered[start..].split('/').next().unwrap_or_default();
        if value.is_empty() {
            return refuse("a variable's text is empty".to_owned());
        }
        if value.contains('/') || matches!(component, "." | "..") {
            return refuse(format!("the variable's text {value:?} steers it into another folder"));
        }
        at += value.len();
    }
    if rendered.contains('\0') {
        return refuse("it holds a NUL character".to_owned());
    }
    if matches!(rendered.trim_end_matches('/').rsplit('/').next(), Some("" | "." | "..")) {
        return refuse("it does not end in a name".to_owned());
    }
    Ok(rendered)
}

/// A local name as a [`normal_path`] inside the closure's folder, or why it is not one. It may hold `/`.
pub fn local_path(local: &Text, binding: &[Option<Value>]) -> Result<String, String> {
    let rendered = local.render(binding).ok_or("a variable in the local name has no value")?;
    let path = normal_path(&rendered);
    let why = if path.starts_with('/') || path.split('/').any(|component| component == "..") {
        "leads out of the closure's folder"
    } else if path == "." {
        "names no file"
    } else if path.contains('\0') {
        "holds a NUL character"
    } else {
        return Ok(path);
    };
    Err(format!("the local name {rendered:?} {why}"))
}

/// What follows `start` in a [`normal_path`] that is it or lies inside it: nothing, or a `/` and more.
pub(crate) fn path_within<'p>(path: &'p str, start: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    rest.filter(|rest| !rest.split('/').any(|component| component == ".."))
}

/// The folders that a [`normal_path`] passes through: `a` and `a/b` for `a/b/c`.
pub(crate) fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(slash, _)| &path[..slash])
}

/// Whether a gather's local name has a `*`, so that it names the entries itself.
pub(crate) fn names_entries(local: &Text) -> bool {
    local.0.iter().any(|piece| matches!(piece, Piece::Literal(text) if text.contains('*')))
}

/// Each mention of a variable in a text, repeats included.
pub(crate) fn mentions(text: &Text) -> impl Iterator<Item = Variable> {
    text.0
        .iter()
        .filter_map(|piece| if let Piece::Variable(variable) = piece { Some(*variable) } else { None })
}
