//! What a user installs: the archive, completions and manual pages, and the manners of all three programs.

use std::path::Path;

use serde_json::Value;

use crate::support::{Desk, RIDE};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAMS: [&str; 3] = ["ride", "ride-node", "ride-sim"];
/// Leaves descriptor 4 as a pipe whose only reader has gone.
const BROKEN_PIPE: &str = "[ -p f ] || mkfifo f; exec 3<>f 4>f 3<&-";

/// Those that a program's help lists.
fn subcommands(desk: &Desk, program: &str) -> Vec<String> {
    let help = desk.shell(&format!("{program} --help")).exits(0).stdout;
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !matches!(*name, "" | "help")).map(str::to_owned).collect()
}

/// `cargo install --git` needs no package's name only if that holds.
#[test]
fn one_package_has_all_the_programs() {
    let desk = Desk::new();
    let metadata =
        format!("cd '{ROOT}'; '{}' metadata --no-deps --offline --format-version 1", env!("CARGO"));
    let metadata = desk.shell(&metadata).exits(0).json();
    let programs = |package: &Value| {
        let targets =
            package["targets"].as_array().unwrap().iter().filter(|target| target["kind"][0] == "bin");
        Vec::from_iter(targets.map(|target| target["name"].as_str().unwrap().to_owned()))
    };
    let packages = metadata["packages"].as_array().unwrap().iter().map(programs);
    assert_eq!(Vec::from_iter(packages.filter(|programs| !programs.is_empty())), [PROGRAMS]);
}

#[test]
fn the_archive_has_all_that_a_user_needs_and_works_from_any_folder() {
    let desk = Desk::new();
    let binaries = Path::new(RIDE).parent().unwrap().display();
    // Packing unoptimised programs well takes long.
    desk.write("../tools/gzip", "#!/bin/sh\nPATH=${PATH#*:} exec gzip -1 \"$@\"\n");
    desk.shell(&format!(
        "set -e; archive=$('{ROOT}/scripts/package' --binaries '{binaries}' --output 'my dist')
         (cd 'my dist'; sha256sum --check *.sha256)
         mkdir 'my prefix' elsewhere; tar -xzf \"$archive\" -C 'my prefix' --strip-components 1"
    ))
    .exits(0);

    for program in PROGRAMS {
        let version = desk.shell(&format!("'my prefix/bin/{program}' --version")).exits(0).stdout;
        assert_eq!(version, format!("{program} {}\n", env!("CARGO_PKG_VERSION")));
        let zsh = desk.read(&format!("my prefix/share/zsh/site-functions/_{program}"));
        let fish = desk.read(&format!("my prefix/share/fish/vendor_completions.d/{program}.fish"));
        assert!(
            zsh.starts_with(&format!("#compdef {program}\n"))
                && fish.contains(&format!("complete -c {program} "))
        );
        let pages = subcommands(&desk, program).into_iter().map(|name| format!("{program}-{name}"));
        for page in pages.chain([program.to_owned()]) {
            assert!(
                desk.read(&format!("my prefix/share/man/man1/{page}.1")).contains(&format!(".TH {page} 1 "))
            );
        }
    }
    for (words, completed) in [("ride each --fai", "--fail-fast\n"), ("ride-node join --slo", "--slots\n")] {
        let script = format!(
            "COMP_WORDS=({words}) COMP_CWORD=2; set -- {words}; . \"my prefix/share/bash-completion/completions/$1\"
             $(complete -p $1 | sed 's/.*-F //; s/ .*//') $1 $3 $2; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(desk.shell(&script).exits(0).stdout, completed);
    }

    assert!(desk.has("my prefix/docs/install.md"));
    let ride = "cd elsewhere; e='../my prefix/examples'; '../my prefix/bin/ride'";
    for example in desk.list("my prefix/examples") {
        let config = format!("my prefix/examples/{example}/node.toml");
        let config = if desk.has(&config) { format!("--config '../{config}'") } else { String::new() };
        if desk.has(&format!("my prefix/examples/{example}/main.ride")) {
            desk.shell(&format!("{ride} check \"$e/{example}/main.ride\" {config}")).exits(0);
        }
    }
    desk.shell(&format!("{ride} run \"$e/word-count/main.ride\" --nodes 2")).exits(0);
    assert!(desk.read("elsewhere/out/word-count.txt").contains(" the\n"));
}

#[test]
fn no_color_wins_over_everything() {
    let desk = Desk::with("X : 'sleep 0.3; false';");
    desk.write("bad.ride", "A = B : cp;");
    let is_coloured = |setting: &str, command: &str| {
        let on_terminal = format!("unset NO_COLOR; TERM=xterm {setting} script -qec '{command}' /dev/null");
        let shown = desk.shell(&on_terminal).stdout;
        let mut ends =
            shown.split("\x1b[").skip(1).filter_map(|rest| rest.chars().find(char::is_ascii_alphabetic));
        ends.any(|end| end == 'm')
    };
    for command in [
        "ride --help",
        "ride-node join --wrong",
        "ride-sim --help",
        "ride check bad.ride",
        "RUST_LOG=info ride run main.ride --nodes 1",
    ] {
        assert!(is_coloured("", command), "{command}");
        assert!(!is_coloured("NO_COLOR=1 CLICOLOR_FORCE=1", command), "{command}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_in_every_program() {
    let desk = Desk::with("X : system.'calc 1';");
    desk.write(
        "w.json",
        r#"{"schemaVersion": "1.5", "workflow": {"specification": {"tasks": [{"id": "a"}]}}}"#,
    );
    let node = desk.found("node", "");
    let job = desk.detach("main.ride", &node);
    let of_a_node =
        ["submit main.ride --detach", "nodes", "jobs --json", "find X", &format!("status {job}"), "clean"];
    let alone =
        ["check main.ride", "graph main.ride", "import w.json", "header", "completions zsh", "each --help"];
    let commands = (PROGRAMS
        .iter()
        .flat_map(|program| ["--help", "--version"].map(|flag| format!("{program} {flag}"))))
    .chain(of_a_node.map(|command| format!("ride {command} --dir node")))
    .chain(alone.map(|command| format!("ride {command}")))
    .chain(["ride-sim run main.ride --nodes 1", "ride-sim soak --seeds 1..2 --nodes 1"].map(str::to_owned));
    for command in commands {
        let stderr = desk.shell(&format!("{BROKEN_PIPE}; {command} >&4")).exits(0).stderr;
        assert!(!stderr.contains("error") && !stderr.contains("pipe"), "{command}: {stderr}");
    }
    for (command, status) in [
        ("ride run absent.ride", 2),
        ("ride --wrong", 2),
        ("RUST_LOG=debug ride run main.ride --nodes 1", 0),
        ("ride each --lines main.ride 'echo out; echo err >&2' --local", 0),
        ("ride-node join nonsense --dir other --listen 127.0.0.1", 2),
        ("ride-node join --dir other --listen 127.0.0.1 --exit-with-stdin", 0),
        ("ride-sim run absent.ride", 2),
        ("ride-sim run main.ride --nodes 1 -tt", 0),
    ] {
        desk.shell(&format!("{BROKEN_PIPE}; {command} >&4 2>&4")).exits(status);
        desk.shell(&format!("{command} >&- 2>&-")).exits(status);
    }
}
