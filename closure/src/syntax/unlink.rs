//! The text of `system.'unlink A B; STATEMENTS'`, which is parsed where it stands in the source.

use super::lexer::{Kind, identifier_length};
use super::parser::Parser;
use super::{Code, Unlink, Word};

impl<'s> Parser<'s, '_> {
    /// What the code lists and what follows, if it is an `unlink`.
    pub fn unlink(&mut self, code: &Code<'s>) -> Option<Unlink<'s>> {
        let text = code.text.text;
        let start = text.len() - text.trim_start().len();
        let end = start + identifier_length(&text[start..]);
        if code.executor?.text != "system" || &text[start..end] != "unlink" {
            return None;
        }
        Some(self.nested(code.text.part(end, text.len()), |parser| Unlink {
            verb: code.text.part(start, end),
            listed: parser.listed(),
            statements: parser.statements(),
        }))
    }

    /// The words up to the first `;`. Spaces part them, except inside parentheses.
    fn listed(&mut self) -> Option<Vec<Word<'s>>> {
        let (mut words, mut is_sound) = (Vec::new(), true);
        let is_over = |parser: &Self| matches!(parser.peek().kind, Kind::Semicolon | Kind::End);
        while !is_over(self) {
            let (at, start, mut depth) = (self.at, self.peek().span, 0usize);
            while !is_over(self) && (self.at == at || depth > 0 || self.touches()) {
                match self.bump().kind {
                    Kind::Open => depth += 1,
                    Kind::Close => depth = depth.saturating_sub(1),
                    Kind::Bad => is_sound = false,
                    _ => {}
                }
            }
            words.push(self.word(start.to(self.previous())));
        }
        is_sound.then_some(words)
    }
}
