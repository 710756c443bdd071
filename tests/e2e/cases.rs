//! Runs every file in `tests/cases/`. `CASE=word` picks those with that word in their names.
//!
//! A case is a header, then files, each opened by a line `-- path --`. The files go into an empty folder, where
//! `ride run main.ride` is called. Files under `want/` are what that folder must then hold. In the header:
//!
//! ```text
//! # args: --set N=3      more arguments, quoted as for a shell
//! # exit: 1              the exit status, 0 if left out; `0 1` allows either
//! # says: text           the output holds this text
//! # absent: path         there is no such file afterwards
//! # lines: path 0 1      the file has from 0 to 1 lines; a missing one has 0
//! ```

use std::fs;
use std::path::Path;

use crate::support::Desk;

#[test]
fn cases_pass_on_an_embedded_node() {
    run_all("");
}

#[test]
fn cases_pass_on_three_nodes() {
    run_all("--nodes 3");
}

#[test]
fn the_runner_notices_each_kind_of_miss() {
    let case = "# exit: 1\n# says: never\n# absent: x\n# lines: x 2 3\n# wants: typo\n\
                -- main.ride --\nX : system.'calc 1'; () = X : home.'save x';\n-- want/x --\n2\n";
    let misses = run(case, "");
    let expected =
        ["the output lacks", "x exists", "x has 1 lines", "unknown key", "exit status", "x is", "output:"];
    assert_eq!(misses.len(), expected.len(), "{misses:?}");
    assert!(misses.iter().zip(expected).all(|(miss, start)| miss.starts_with(start)), "{misses:?}");
}

fn run_all(options: &str) {
    let chosen = std::env::var("CASE").unwrap_or_default();
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap();
    let mut names: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    names.retain(|path| path.file_name().unwrap().to_string_lossy().contains(&chosen));
    names.sort();
    assert!(!names.is_empty(), "no case is chosen");
    let failure = |path: &Path| {
        let misses = run(&fs::read_to_string(path).unwrap(), options);
        (!misses.is_empty()).then(|| format!("{}\n    {}", path.display(), misses.join("\n    ")))
    };
    let failures: Vec<_> = names.iter().filter_map(|path| failure(path)).collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases fail:\n{}",
        failures.len(),
        names.len(),
        failures.join("\n")
    );
}

/// Gives what is wrong.
fn run(case: &str, options: &str) -> Vec<String> {
    let (header, files) = parse(case);
    let setting = |wanted| header.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value);
    let desk = Desk::new();
    for (name, text) in files.iter().filter(|(name, _)| !name.starts_with("want/")) {
        desk.write(name, text);
    }
    let ended =
        desk.shell(&format!("exec ride run main.ride {options} {}", setting("args").unwrap_or_default()));
    let output = ended.stdout + &ended.stderr;
    let read = |name| fs::read_to_string(desk.path(name)).ok();

    let mut misses = Vec::new();
    for &(key, value) in &header {
        misses.extend(match (key, &value.split(' ').collect::<Vec<_>>()[..]) {
            ("args" | "exit", _) => None,
            ("says", _) => (!output.contains(value)).then(|| format!("the output lacks {value:?}")),
            ("absent", _) => desk.has(value).then(|| format!("{value} exists")),
            ("lines", &[name, least, most]) => {
                let count = read(name).map_or(0, |text| text.lines().count());
                let allowed = least.parse().unwrap()..=most.parse().unwrap();
                (!allowed.contains(&count)).then(|| format!("{name} has {count} lines"))
            }
            _ => Some(format!("unknown key {key:?}")),
        });
    }
    if !setting("exit").unwrap_or("0").split(' ').any(|code| ended.code == Some(code.parse().unwrap())) {
        misses.push(format!("exit status {:?}", ended.code));
    }
    for (name, text) in &files {
        if let Some(name) = name.strip_prefix("want/")
            && read(name).as_ref() != Some(text)
        {
            misses.push(format!("{name} is {:?}, not {text:?}", read(name)));
        }
    }
    if !misses.is_empty() {
        misses.push(format!("output: {output}"));
    }
    misses
}

type Header<'a> = Vec<(&'a str, &'a str)>;

fn parse(case: &str) -> (Header<'_>, Vec<(&str, String)>) {
    let (mut header, mut files) = (Vec::new(), Vec::<(&str, String)>::new());
    for line in case.lines() {
        if let Some(name) = line.strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --")) {
            files.push((name, String::new()));
        } else if let Some((_, text)) = files.last_mut() {
            text.extend([line, "\n"]);
        } else if let Some((key, value)) = line.strip_prefix("# ").and_then(|rest| rest.split_once(": "))
            && key.bytes().all(|byte| byte.is_ascii_lowercase())
        {
            header.push((key, value));
        }
    }
    (header, files)
}
