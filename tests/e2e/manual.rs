//! What the README and the pages under `docs/` show, run as a reader would. Each fenced block is found by itself:
//!
//! - `file=NAME` or `append=NAME` after the block's language writes it, for the page's later sessions.
//! - A `console` block is a session: `$ command`, then what that prints. See [`is_shown_by`].
//! - Any other program, marked `ride` or unmarked, runs alone among the files of `tests/manual`, and so does a block of
//!   commands that has `ride each` or runs an example.

use std::fs;
use std::path::{Path, PathBuf};

use crate::pipeline::desk_with_tools;
use crate::support::{Desk, Ended, Process, each};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// What a fragment takes for granted: if it has the first text, the second goes before it.
const PRELUDES: [(&str, &str); 4] = [
    (
        "A.i.k B.k.j : r = (c.",
        "param SIDE = 4; A.0.0 : 'head -c 64 /dev/zero > A'; B.0.0 = A.0.0 : system.link;",
    ),
    ("Tree = Root :", "Root : system.'calc 1';"),
    ("= Data : python.", "Data : 'echo 1 > Data';"),
    ("Scaled.i = Tile.i", "param N = 4; param FACTOR = 2; Tile.0 : 'head -c 16 /dev/zero > Tile';"),
];

struct Block {
    /// `docs/find.md:12`.
    place: String,
    language: String,
    /// What follows the language.
    role: String,
    text: String,
}

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|end| end == "md"))
        .chain([Path::new(ROOT).join("README.md")])
        .collect()
}

fn blocks(page: &Path) -> Vec<Block> {
    let (text, mut blocks) = (fs::read_to_string(page).unwrap(), Vec::new());
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let Some((indent, info)) = line.split_once("```").filter(|(indent, _)| indent.trim().is_empty())
        else {
            continue;
        };
        let inside = lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != "```");
        let (language, role) = info.split_once(' ').unwrap_or((info, ""));
        blocks.push(Block {
            place: format!("{}:{number}", page.strip_prefix(ROOT).unwrap().display()),
            language: language.to_owned(),
            role: role.to_owned(),
            text: inside.flat_map(|line| [line.strip_prefix(indent).unwrap_or(line), "\n"]).collect(),
        });
    }
    blocks
}

impl Block {
    fn is_program(&self) -> bool {
        let is_statement =
            |line: &str| line.split(" # ").next().is_some_and(|code| code.trim_end().ends_with(';'));
        self.role.is_empty()
            && (self.language == "ride" || self.language.is_empty() && self.text.lines().any(is_statement))
    }

    fn is_script(&self) -> bool {
        matches!(self.language.as_str(), "" | "sh")
            && self.role.is_empty()
            && ["ride each ", "ride run examples/", "| ride run -", "ride submit --open"]
                .iter()
                .any(|words| self.text.contains(words))
    }

    fn is_session(&self) -> bool {
        self.language == "console" || self.is_script() && self.text.starts_with("$ ")
    }
}

/// A desk with the files of `tests/manual`, and the examples.
fn furnished() -> Desk {
    let desk = Desk::new();
    desk.shell(&format!("cp -r '{ROOT}/tests/manual/.' '{ROOT}/examples' '{ROOT}/README.md' .")).exits(0);
    desk
}

#[track_caller]
fn assert_succeeded(ended: &Ended, place: &str) {
    assert_eq!(ended.code, Some(0), "{place}\n{:.2000}\n{}", ended.stdout, ended.stderr);
}

/// The code files and sheets that follow a program on its page take the place of those of the same name.
fn run_program(program: &Block, rest: &[Block]) {
    let desk = furnished();
    for code in
        rest.iter().take_while(|block| matches!(block.language.as_str(), "c" | "python" | "sh" | "csv"))
    {
        let ends: &[&str] = match code.language.as_str() {
            "python" => &[".py"],
            "csv" => &[".csv"],
            "c" if code.text.contains('…') => &[],
            "c" if code.text.contains("kernel void") => &[".cl"],
            "c" => &[".c"],
            _ if code.text.starts_with("#!") => &[""],
            _ => &[],
        };
        let mut quoted =
            program.text.split('\'').skip(1).step_by(2).filter_map(|text| text.split(':').next());
        quoted
            .find(|name| ends.iter().any(|end| name.ends_with(end)))
            .into_iter()
            .for_each(|name| desk.write(name, &code.text));
    }
    let preludes =
        PRELUDES.iter().filter(|(sign, _)| program.text.contains(sign)).map(|(_, prelude)| *prelude);
    desk.write("main.ride", String::from_iter(preludes) + &program.text);
    let ended = match program.text.contains("'sim ") {
        true => desk.shell("ride-sim run main.ride"),
        false => desk.ride("run main.ride --slots 16 --config node.toml"),
    };
    assert_succeeded(&ended, &program.place);
    // As in `() = X : home.'save x.txt';  # 1024`.
    for line in program.text.lines() {
        let path = line.split_once("home.'save ").and_then(|(_, rest)| rest.split('\'').next());
        let stated =
            line.split_once("# ").map(|(_, comment)| comment).filter(|text| text.parse::<i64>().is_ok());
        if let Some((path, stated)) = path.zip(stated) {
            assert_eq!(desk.read(path).trim(), stated, "{}", program.place);
        }
    }
}

fn run_script(script: &Block) {
    let desk = furnished();
    let needs_node = script.text.contains("ride submit");
    let _node = needs_node.then(|| desk.found("node", "--slots 2"));
    let setting = if needs_node { "export RIDE_DIR=node" } else { "" };
    assert_succeeded(&desk.shell(&format!("set -e; {setting}\n{}", script.text)), &script.place);
}

/// A command that ends in `&` starts a node, which lasts as long as `nodes`.
fn run_session(desk: &Desk, session: &Block, nodes: &mut Vec<Process>) {
    let text = format!("\n{}", session.text.replace("\\\n", " "));
    for step in text.split("\n$ ").skip(1) {
        let (command, stated) = step.split_once('\n').unwrap_or((step, ""));
        if let Some(command) = command.strip_suffix(" &") {
            nodes.push(Process::spawn(desk.command("bash").args(["-c", &format!("exec {command}")])));
            let dir = command.split(' ').skip_while(|word| *word != "--dir").nth(1).unwrap();
            desk.await_file(&format!("{dir}/ticket"));
            continue;
        }
        let ended = desk.shell(&format!("exec 2>&1; {command}"));
        // A slow machine adds lines of progress.
        let printed = Vec::from_iter(ended.stdout.lines().filter(|line| !line.contains(" running for ")));
        let what =
            format!("{}: $ {command}\nprinted:\n{}\nthe page has:\n{stated}", session.place, ended.stdout);
        assert!(is_shown_by(&printed, &Vec::from_iter(stated.lines())), "{what}");
        let fails = ["error:", "stuck:", " failed after "].iter().any(|sign| step.contains(sign));
        assert!(
            ended.code == Some(0) || fails && ended.code.is_some(),
            "{what}\nit exited with {:?}",
            ended.code
        );
    }
}

/// A line that is only `…` stands for any lines, and within a line `…` stands for any text. Times, nodes and the widths of
/// columns may differ.
fn is_shown_by(printed: &[&str], stated: &[&str]) -> bool {
    match (printed, stated) {
        (_, [first, rest @ ..]) if first.trim() == "…" => {
            (0..=printed.len()).any(|n| is_shown_by(&printed[n..], rest))
        }
        ([line, printed @ ..], [first, rest @ ..]) => {
            fits(&steady(line), &steady(first)) && is_shown_by(printed, rest)
        }
        _ => printed.is_empty() && stated.is_empty(),
    }
}

fn fits(line: &str, stated: &str) -> bool {
    let Some((head, tail)) = stated.split_once('…') else { return line == stated };
    let Some(rest) = line.strip_prefix(head) else { return false };
    (0..=rest.len()).any(|n| rest.get(n..).is_some_and(|rest| fits(rest, tail)))
}

/// The line without what differs from run to run.
fn steady(line: &str) -> String {
    let mut words: Vec<&str> = Vec::new();
    for word in line.split_whitespace() {
        let time = word.trim_end_matches(':').strip_suffix('s').filter(|number| number.contains('.'));
        words.push(match () {
            () if time.is_some_and(|number| number.parse::<f64>().is_ok()) => "TIME",
            () if word.len() == 12 && word.bytes().all(|byte| byte.is_ascii_hexdigit()) => "NODE",
            () if word.starts_with('(') && words.last() == Some(&"NODE") => continue,
            () => word,
        });
    }
    words.join(" ")
}

#[test]
fn every_program_that_the_manual_shows_runs() {
    let mut programs = 0;
    for blocks in pages().iter().map(|page| blocks(page)) {
        for (n, program) in blocks.iter().enumerate().filter(|(_, block)| block.is_program()) {
            run_program(program, &blocks[n + 1..]);
            programs += 1;
        }
    }
    assert!(programs >= 20, "only {programs} were found");
}

#[test]
fn every_block_of_commands_that_runs_a_program_succeeds() {
    let scripts = pages().into_iter().flat_map(|page| blocks(&page));
    let scripts = Vec::from_iter(scripts.filter(|block| block.is_script() && !block.is_session()));
    assert!(scripts.len() >= 3);
    scripts.iter().for_each(run_script);
}

#[test]
fn every_session_prints_what_its_page_says() {
    let pages = Vec::from_iter(pages().into_iter().filter(|page| blocks(page).iter().any(Block::is_session)));
    assert!(pages.len() >= 3);
    each(pages, |page| {
        // The tutorial starts in an empty folder.
        let desk = if page.ends_with("tutorial.md") { desk_with_tools() } else { Some(furnished()) };
        let (Some(desk), mut nodes, mut unused) = (desk, Vec::new(), Vec::new()) else { return };
        for block in blocks(&page) {
            match block.role.split_once('=') {
                Some(("file", name)) => desk.write(name, &block.text),
                Some(("append", name)) => desk.write(name, desk.read(name) + &block.text),
                _ if block.is_session() => run_session(&desk, &block, &mut nodes),
                _ => assert_eq!(block.role, "", "{}", block.place),
            }
            unused.retain(|name| !(block.is_session() && block.text.contains(&format!(" {name}"))));
            unused.extend(
                block
                    .role
                    .split_once('=')
                    .filter(|_| block.language == "ride")
                    .map(|(_, name)| name.to_owned()),
            );
        }
        assert!(unused.is_empty(), "no session runs {unused:?}");
    });
}

#[test]
fn output_that_differs_from_the_page_is_noticed() {
    let printed = ["job 1 done in 0.31s: 4 closures ran", "  node  3fa2c81b07d4 (lab1)", "last"];
    assert!(is_shown_by(&printed, &["job 1 done in 9.00s: 4 closures ran", "node 9c01e5d2a6b8 (x)", "l…t"]));
    assert!(is_shown_by(&printed, &["…", "last"]));
    assert!(!is_shown_by(&printed, &["job 1 done in 0.31s: 5 closures ran", "…"]));
    assert!(!is_shown_by(&printed, &["job 1 …"]));
    assert!(!is_shown_by(&printed, &["…", "last", "more"]));
}
