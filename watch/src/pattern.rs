//! Patterns with variables, for paths, lines, commands and addresses.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use regex::bytes::Regex;
use ride_closure::reading::identifier_length;
use serde::{Deserialize, Serialize};

/// Variables with their texts.
pub type Bound = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Character(char),
    Variable(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    #[serde(with = "as_text")]
    regex: Regex,
    /// One for each group of the regex.
    variables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathPattern {
    /// The components before the first variable, but never the last one.
    pub folder: String,
    pub components: Vec<Pattern>,
}

/// Splits a text at each `$name` and `${name}`. `$$` is one `$`, and so is a `$` that no name follows. A name with a
/// capital letter is a param, whose value is plain text.
pub fn pieces(text: &str, param: impl Fn(&str) -> Result<String, String>) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        pieces.extend(before.chars().map(Piece::Character));
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(inner) => (inner.split_once('}'))
                .filter(|(name, _)| !name.is_empty() && identifier_length(name) == name.len())
                .ok_or("this pattern has a `${` that no name and `}` follow")?,
            None => after.split_at(identifier_length(after)),
        };
        if name.is_empty() {
            pieces.push(Piece::Character('$'));
            rest = rest.strip_prefix('$').unwrap_or(rest);
        } else if name.contains(char::is_uppercase) {
            pieces.extend(param(name)?.chars().map(Piece::Character));
        } else {
            pieces.push(Piece::Variable(name.to_owned()));
        }
    }
    pieces.extend(rest.chars().map(Piece::Character));
    Ok(pieces)
}

/// Adds a variable's text, unless it has another one already.
pub fn bind(bound: &mut Bound, variable: &str, text: &str) -> Option<()> {
    match bound.iter().find(|(known, _)| known == variable) {
        Some((_, known)) => (known == text).then_some(()),
        None => {
            bound.push((variable.to_owned(), text.to_owned()));
            Some(())
        }
    }
}

/// A NUL, and a byte that is no UTF-8, are spelt as `%FF`, so that names which differ in those stay apart.
fn as_segment(bytes: &[u8]) -> String {
    let spell = |chunk: std::str::Utf8Chunk| {
        chunk
            .invalid()
            .iter()
            .fold(chunk.valid().replace('\0', "%00"), |text, byte| format!("{text}%{byte:02X}"))
    };
    bytes.utf8_chunks().map(spell).collect()
}

/// A regex as it is put together.
#[derive(Default)]
struct Draft {
    text: String,
    variables: Vec<String>,
}

impl Draft {
    fn raw(mut self, text: &str) -> Self {
        self.text += text;
        self
    }

    /// `run` is what a variable matches, byte by byte.
    fn pieces(mut self, pieces: &[Piece], run: &str) -> Self {
        for piece in pieces {
            match piece {
                Piece::Character(c) => self.text += &regex::escape(c.encode_utf8(&mut [0; 4])),
                Piece::Variable(name) => {
                    self.text += &format!("((?s-u:{run}))");
                    self.variables.push(name.clone());
                }
            }
        }
        self
    }

    fn finish(self) -> Result<Pattern, String> {
        let regex = Regex::new(&self.text).map_err(|_| "this pattern is too long")?;
        Ok(Pattern { regex, variables: self.variables })
    }
}

fn words(pieces: &[Piece]) -> Vec<&[Piece]> {
    let words = pieces.split(|piece| matches!(piece, Piece::Character(c) if c.is_whitespace()));
    words.filter(|word| !word.is_empty()).collect()
}

impl Pattern {
    /// Whole words anywhere in a line, with any blanks between them. A variable takes no blank.
    pub fn line(pieces: &[Piece]) -> Result<Self, String> {
        let words = words(pieces);
        let edge = |piece: Option<&Piece>| match piece {
            Some(Piece::Character(c)) if c.is_ascii_alphanumeric() || *c == '_' => r"(?-u:\b)",
            _ => "",
        };
        let mut draft = Draft::default().raw(edge(words.first().and_then(|word| word.first())));
        for (n, word) in words.iter().enumerate() {
            draft = draft.raw(if n == 0 { "" } else { r"(?-u:\s+)" }).pieces(word, r"\S+");
        }
        draft.raw(edge(words.last().and_then(|word| word.last()))).finish()
    }

    /// A program and its first arguments, in words that NULs part. The program's folder may be left out.
    pub fn command(pieces: &[Piece]) -> Result<Self, String> {
        let words = words(pieces);
        let (program, arguments) = words.split_first().ok_or("this pattern names no program")?;
        let here = [Piece::Character('.'), Piece::Character('/')];
        let program = program.strip_prefix(&here).unwrap_or(program);
        let draft = Draft::default().raw(r"^(?s-u:[^\x00]*/)?").pieces(program, r"[^\x00/]+");
        let draft = arguments.iter().fold(draft, |draft, word| draft.raw(r"\x00").pieces(word, r"[^\x00]+"));
        draft.raw(r"(?:\x00|$)").finish()
    }

    pub fn address(pieces: &[Piece]) -> Result<Self, String> {
        Draft::default().raw("^").pieces(pieces, ".+").raw("$").finish()
    }

    /// A hidden name matches only if its dot is spelt out.
    fn component(pieces: &[Piece]) -> Result<Self, String> {
        let (first, rest) = pieces.split_at(1);
        Draft::default().raw("^").pieces(first, "[^.].*").pieces(rest, ".+").raw("$").finish()
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }

    pub fn matches(&self, text: &[u8], mut bound: Bound) -> Option<Bound> {
        let groups = self.regex.captures(text)?;
        for (variable, group) in self.variables.iter().zip(groups.iter().skip(1)) {
            bind(&mut bound, variable, &as_segment(group?.as_bytes()))?;
        }
        Some(bound)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

impl PathPattern {
    pub fn new(pieces: &[Piece]) -> Result<Self, String> {
        let (slash, dot) = (Piece::Character('/'), Piece::Character('.'));
        if pieces.last().is_none_or(|last| *last == slash) {
            return Err("this path names no file".to_owned());
        }
        let components = pieces.split(|piece| *piece == slash);
        let components =
            Vec::from_iter(components.filter(|part| !part.is_empty() && **part != [dot.clone()]));
        let literal = |part: &&[Piece]| -> Option<String> {
            part.iter().map(|piece| if let Piece::Character(c) = piece { Some(*c) } else { None }).collect()
        };
        let folders = components.split_last().ok_or("this path names no file")?.1;
        let folders = Vec::from_iter(folders.iter().map_while(literal));
        let rest = &components[folders.len()..];
        if rest.iter().any(|part| literal(part).as_deref() == Some("..")) {
            return Err("this path has `..` after a variable, or at its end".to_owned());
        }
        let root = if pieces[0] == slash { "/" } else { "" };
        let components = rest.iter().map(|part| Pattern::component(part)).collect::<Result<_, _>>()?;
        Ok(Self { folder: root.to_owned() + &folders.join("/"), components })
    }

    /// If the end of the path matches: what lies before that, which must yet be compared with the pattern's folder.
    pub fn matches<'p>(&self, path: &'p Path) -> Option<(&'p Path, Bound)> {
        let (mut folder, mut bound) = (path, Bound::new());
        for component in self.components.iter().rev() {
            bound = component.matches(folder.file_name().map(OsStr::as_bytes)?, bound)?;
            folder = folder.parent()?;
        }
        Some((folder, bound))
    }
}

mod as_text {
    use regex::bytes::Regex;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(regex: &Regex, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(regex.as_str())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Regex, D::Error> {
        Regex::new(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Vec<Piece> {
        pieces(text, |_| Ok("a.$b".to_owned())).unwrap()
    }

    fn texts(bound: Option<Bound>) -> Option<String> {
        let mut bound = bound?;
        bound.sort();
        Some(Vec::from_iter(bound.into_iter().map(|(_, text)| text)).join("|"))
    }

    #[test]
    fn a_line_matches_by_whole_words_with_any_blanks() {
        let line = |pattern, text: &str| {
            texts(Pattern::line(&parse(pattern)).unwrap().matches(text.as_bytes(), Bound::new()))
        };
        assert_eq!(line("step $s, t = $t", "[0] step \t 12, t =  1.5e3 s").unwrap(), "12|1.5e3");
        assert_eq!(line("nan", "energy -nan").unwrap(), "");
        assert_eq!(line("nan", "resonance"), None);
        assert_eq!(line("", "anything").unwrap(), "");
        assert_eq!(line("$x = $x", "a = b"), None);
        assert_eq!(line("größe (.*) $$$x", "größe (.*) $5").unwrap(), "5");
        assert_eq!(line("$Param", "a.$b").unwrap(), "");
        assert_eq!(line("$Param", "ax$b"), None);
    }

    #[test]
    fn a_command_matches_by_its_program_and_first_arguments() {
        let command = |pattern, text: &str| {
            texts(Pattern::command(&parse(pattern)).unwrap().matches(text.as_bytes(), Bound::new()))
        };
        assert_eq!(command("./mesh $f", "/opt/mesh\0a b/c\0-v").unwrap(), "a b/c");
        assert_eq!(command("$p", "/bin/ls\0/tmp").unwrap(), "ls");
        assert_eq!(command("mesh", "remesh"), None);
        assert_eq!(command("mesh", "cat\0/opt/mesh"), None);
        assert_eq!(command("mesh $f", "mesh"), None);
    }

    #[test]
    fn a_path_matches_within_components_and_no_hidden_name() {
        let pattern = PathPattern::new(&parse("./out//run$r/$f.bin")).unwrap();
        assert_eq!(pattern.folder, "out");
        let (folder, bound) = pattern.matches(Path::new("/x/out/run3/a.b\n.bin")).unwrap();
        assert_eq!((folder, texts(Some(bound)).unwrap().as_str()), (Path::new("/x/out"), "a.b\n|3"));
        for path in ["/x/out/run3/.a.bin", "/x/out/run3/.bin", "/x/out/run3/a/b.bin", "/a.bin"] {
            assert_eq!(pattern.matches(Path::new(path)), None, "{path}");
        }
        for text in ["", "out/", ".", "$a/../b"] {
            assert!(PathPattern::new(&parse(text)).is_err(), "{text}");
        }
    }
}
