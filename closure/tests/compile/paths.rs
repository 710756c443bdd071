//! What the runtime and the terminal call: save paths, local names and typed names.

use ride_closure::{Piece, Text, Value, check_save, local_path, normal_path, parse_name};

/// Applies a check to a text with `%` for its one variable.
fn with(
    check: fn(&Text, &[Option<Value>]) -> Result<String, String>,
    text: &str,
    value: &str,
) -> Option<String> {
    let pieces = text.split('%').flat_map(|literal| [Piece::Variable(0), Piece::Literal(literal.to_owned())]);
    check(&Text(pieces.skip(1).collect()), &[Some(Value::text(value))]).ok()
}

#[test]
fn spellings_of_one_path_are_equal() {
    assert_eq!(
        ["./a//b/", "a/./b", "//a/../b", "", "./"].map(normal_path),
        ["a/b", "a/b", "/a/../b", ".", "."]
    );
}

#[test]
fn a_variable_cannot_steer_a_save() {
    for (text, value) in [
        ("out/%", "../x"),
        ("out/%", "a/b"),
        ("%", "/etc/x"),
        ("out/%/x", ".."),
        ("out/%/x", "."),
        ("out/.%/x", "."),
        ("out/%%/x", "."),
        ("%/x", ""),
        ("out/%", "a\0b"),
        ("%/..", "a"),
    ] {
        assert_eq!(with(check_save, text, value), None, "{text} with {value}");
    }
    assert_eq!(with(check_save, "../out/%.txt", "..").as_deref(), Some("../out/...txt"));
    assert_eq!(
        with(check_save, "/dev/null/told-%", "/../%2F").as_deref(),
        Some("/dev/null/told-%2F..%2F%252F")
    );
    assert_eq!(with(check_save, "/tmp/%", "-a b;'é'").as_deref(), Some("/tmp/-a b;'é'"));
}

#[test]
fn a_local_stays_in_its_folder() {
    for (text, value) in [("%", "../x"), ("%", "/x"), ("%/x", ""), ("a/%/b", ".."), ("%", "."), ("%", "a\0")]
    {
        assert_eq!(with(local_path, text, value), None, "{text} with {value}");
    }
    assert_eq!(with(local_path, "./in//%.fq", "..").as_deref(), Some("in/...fq"));
}

#[test]
fn typed_names_need_no_quotes() {
    for (text, family, segments) in [
        ("Total", "Total", &[][..]),
        ("Tile.3.007", "Tile", &["3", "007"]),
        ("Reads.'liver'.\"7\"", "Reads", &["liver", "7"]),
        ("Текст.my file-1", "Текст", &["my file-1"]),
        ("Run.'0.1'.'''a'\"'''.''", "Run", &["0.1", "a'\"", ""]),
    ] {
        assert_eq!(
            parse_name(text),
            Ok((family.to_owned(), segments.iter().map(|text| Value::text(text)).collect()))
        );
    }
    for text in ["", "3.A", "A.", "A..1", "A.'x", "A.'x'y", "A B", "A.*"] {
        assert!(parse_name(text).is_err(), "{text}");
    }
}
