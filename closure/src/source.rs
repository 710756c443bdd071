//! A program's text, and places in it.

use std::ops::Range;

/// Bytes of [`Source::text`], from and to character boundaries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// Offsets fit, since a source has at most [`SOURCE_BYTES_MAX`](crate::SOURCE_BYTES_MAX) bytes.
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn start(self) -> usize {
        self.start as usize
    }

    pub fn end(self) -> usize {
        self.end as usize
    }

    pub fn range(self) -> Range<usize> {
        self.start()..self.end()
    }

    /// From the start of this span to the end of a later one.
    pub fn to(self, later: Self) -> Self {
        Self { start: self.start, end: later.end.max(self.end) }
    }

    /// The empty span at its end.
    pub fn after(self) -> Self {
        Self { start: self.end, end: self.end }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: String,
    /// Without a byte-order mark, and with LF for CRLF, or for CR if all lines end so.
    pub text: String,
    /// Where each line but the first starts.
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(file: &str, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
        let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
        let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        Self { file: file.to_owned(), text, line_starts }
    }

    pub fn slice(&self, span: Span) -> &str {
        &self.text[span.range()]
    }

    /// The line of an offset, from 1.
    pub fn line(&self, at: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= at) + 1
    }

    /// The column of an offset, from 1 and in characters.
    pub fn column(&self, at: usize) -> usize {
        self.text[self.line_around(at).start..at].chars().count() + 1
    }

    /// The bytes of the line that holds an offset, without its newline.
    pub fn line_around(&self, at: usize) -> Range<usize> {
        let line = self.line(at);
        let start = line.checked_sub(2).map_or(0, |index| self.line_starts[index]);
        start..self.line_starts.get(line - 1).map_or(self.text.len(), |next| next - 1)
    }
}
