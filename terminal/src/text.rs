//! Text for people. Names, paths and logs come from users' files and code, so all of them pass through
//! [`harmless`] or [`harmless_output`] before they reach a terminal.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

pub use ride_closure::count;
use ride_site::TypedName;
use tabwriter::TabWriter;

/// One line, with escapes for whatever could move the cursor, start a line or reorder the text.
pub fn harmless(text: &str) -> String {
    escape(text, acts_on_terminal)
}

/// A line of a closure's output. Its tabs stay, and its colours go without a trace.
pub fn harmless_output(line: &str) -> String {
    escape(&console::strip_ansi_codes(line), |c| c != '\t' && acts_on_terminal(c))
}

fn acts_on_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Aligned columns under a header.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    table_with_optional(header, &[], rows)
}

/// An optional column is left out if all its cells are empty, and else has `-` in those.
pub fn table_with_optional<const N: usize>(
    header: [&str; N],
    optional: &[&str],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let (mut writer, rows) = (TabWriter::new(Vec::new()), Vec::from_iter(rows));
    let is_optional = |column: usize| optional.contains(&header[column]);
    let is_shown = |&column: &usize| !is_optional(column) || rows.iter().any(|row| !row[column].is_empty());
    let columns = Vec::from_iter((0..N).filter(is_shown));
    for row in std::iter::once(&header.map(str::to_owned)).chain(&rows) {
        let cell = |&at: &usize| harmless(if is_optional(at) && row[at].is_empty() { "-" } else { &row[at] });
        let cells = Vec::from_iter(columns.iter().map(cell));
        writeln!(writer, "{}", cells.join("\t")).expect("memory takes any write");
    }
    let bytes = writer.into_inner().expect("memory takes any write");
    String::from_utf8_lossy(&bytes).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// As messages and logs spell it: `Reads.'liver'.3`.
pub fn name(name: &TypedName) -> String {
    name.segments.iter().fold(name.family.clone(), |shown, segment| shown + "." + &segment.quoted())
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.2}s", duration.as_secs_f64()),
        _ => whole_duration(duration),
    }
}

/// To the second.
pub fn whole_duration(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string()
}

pub fn date(seconds_since_epoch: u64) -> String {
    // The formatter fails on a later one, and the number comes from another machine's clock.
    const END_OF_YEAR_9999: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(seconds_since_epoch.min(END_OF_YEAR_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible_and_other_text_stays() {
        assert_eq!(harmless("a\x1b[2J\n\r\t\u{9b}\u{202e}"), r"a\u{1b}[2J\n\r\t\u{9b}\u{202e}");
        assert_eq!(harmless(r"Копия.'it\s 日本'"), r"Копия.'it\s 日本'");
        assert_eq!(harmless_output("\x1b[31mred\x1b[0m\tbell\x07"), "red\tbell\\u{7}");
    }

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [["日本語", "1"], ["a\tb", ""]].map(|row| row.map(str::to_owned));
        assert_eq!(table(["NAME", "N"], rows), "NAME    N\n日本語  1\na\\tb\n");
    }

    #[test]
    fn a_wild_clock_still_gives_a_date() {
        assert_eq!(date(u64::MAX), "9999-12-31T23:59:59Z");
    }
}
