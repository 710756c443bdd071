//! Paths with variables, as the command line gives them.

use ride_closure::{Piece, Text};

const RESERVED: [&str; 9] = ["param", "use", "open", "while", "for", "in", "where", "with", "find"];

/// Splits a path at each `$name` and `${name}`, and adds new names to `variables`. `$$` is one `$`, and so is a `$` that
/// no name follows.
pub fn parse(path: &str, variables: &mut Vec<String>) -> Result<Text, String> {
    let (mut pieces, mut literal, mut rest) = (Vec::new(), String::new(), path);
    while let Some((before, after)) = rest.split_once('$') {
        literal += before;
        let (name, after) = match after.strip_prefix('{') {
            Some(inner) => (inner.split_once('}'))
                .filter(|(name, _)| !name.is_empty() && name_length(name) == name.len())
                .ok_or("has a `${` that no name and `}` follow")?,
            None => after.split_at(name_length(after)),
        };
        if name.is_empty() {
            literal.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        }
        if name.contains(char::is_uppercase) {
            return Err(format!(
                "has `${name}`, but a variable has no capital letter, and the environment is not read"
            ));
        }
        if RESERVED.contains(&name) {
            return Err(format!("has `${name}`, but no variable may be called `{name}`"));
        }
        let variable = variables.iter().position(|known| known == name).unwrap_or(variables.len());
        variables.extend((variable == variables.len()).then(|| name.to_owned()));
        pieces.extend([Piece::Literal(std::mem::take(&mut literal)), Piece::Variable(variable)]);
        rest = after;
    }
    pieces.push(Piece::Literal(literal + rest));
    pieces.retain(|piece| !matches!(piece, Piece::Literal(text) if text.is_empty()));
    Ok(Text(pieces))
}

/// Names are those that a shell can read.
fn name_length(text: &str) -> usize {
    match text.starts_with(|c: char| c.is_ascii_digit()) {
        true => 0,
        false => text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()),
    }
}

#[cfg(test)]
mod tests {
    use ride_closure::Value;

    use super::*;

    #[test]
    fn only_a_name_after_one_dollar_is_a_variable() {
        let mut variables = Vec::new();
        let text = parse("$$a/$1 $/${s}_$n.$s$", &mut variables).unwrap();
        assert_eq!(variables, ["s", "n"]);
        assert_eq!(text.render(&["S", "N"].map(|value| Some(Value::text(value)))).unwrap(), "$a/$1 $/S_N.S$");
        for path in ["${", "${}", "${a b}", "$HOME/$f", "$in"] {
            assert!(parse(path, &mut variables).is_err(), "{path}");
        }
    }
}
