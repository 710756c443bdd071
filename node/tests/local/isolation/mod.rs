//! Confined code does its work, and reaches nothing else. The node is no help to it either.

mod deputy;
mod reach;
mod work;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use ride_closure::{Code, CodeFile};
use ride_node::equipment::{Configuration, Equipment};
use ride_site::JobId;
use tempfile::TempDir;

use crate::bench::{Bench, Closure, code, inline, python, shell};

/// A plug-in that runs its code's text in a shell, and gives the file whose path that prints. It claims that it renews.
const PLUG_IN: &str = r#"#!/usr/bin/perl
$| = 1;
print qq({"protocol":1,"renews":true}\n);
while (<STDIN>) {
    if (/"renew":true/) { print qq({"protocol":1,"renews":true}\n); next }
    $text = $1 if /"text":"([^"]*)"/;
    chomp($path = `$text`);
    print qq({"results":[{"path":"$path"}]}\n);
}
"#;

/// In `$OUTSIDE`, confined code may read `shown` and write in `shared`. The node's folder lies in `shown`.
fn bench() -> Bench {
    bench_with("", |configuration, _| configuration)
}

fn bench_with(settings: &str, adjust: impl FnOnce(Configuration, &Path) -> Configuration) -> Bench {
    let outside = TempDir::new().unwrap();
    let root = outside.path();
    for folder in ["shown", "shared"] {
        fs::create_dir(root.join(folder)).unwrap();
        set_mode(&root.join(folder), 0o777);
    }
    write(&root.join("plug-in"), PLUG_IN);
    let tables =
        "[executor.plug]\ncommand = ['../plug-in']\n[isolation]\nread = ['.']\nwrite = ['../shared']";
    let file = root.join("shown/node.toml");
    write(&file, &format!("{tables}\n{settings}\n"));
    let equipment = Equipment::new(&adjust(Configuration::load(Some(&file)).unwrap(), root), false);
    Bench::equipped(root.join("shown/a node, with: odd\\name"), u64::MAX, outside, equipment)
}

/// Anybody may do anything with it, so only confinement stands in the way.
fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    set_mode(path, 0o777);
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn call(executor: &str, text: &str, file: Option<&str>) -> Closure {
    let (main, files) = (file.map(|_| 0), Vec::from_iter(file.map(|_| 0)));
    let mut closure =
        code(Code::Call { executor: executor.into(), text: text.into(), main, entry: None, files });
    if let Some(source) = file {
        let file = CodeFile { name: text.into(), path: text.into(), params: Vec::new(), is_only_named: true };
        Arc::make_mut(&mut closure.0.plan).code_files.push(file);
        closure.0.code_files = Arc::new([inline(source)]);
    }
    closure
}

/// Closures of every kind that run a command without quotes, and have its output as their result.
fn in_each_way(command: &str) -> [(&'static str, Closure); 9] {
    let via = |mut closure: Closure| {
        closure.rule().options.via = vec!["env".into()];
        closure
    };
    let plain = shell(&format!("{command} > Out"));
    let function = python(&format!("def f():\n with os.popen('{command}') as output: return output.read()"));
    let source = format!("#include <stdlib.h>\nint main(void) {{ return system(\"{command} > Out\"); }}");
    let mut program = code(Code::Program { name: "run".into(), file: Some(0), files: vec![0] });
    let script = call("c", "run", Some(&format!("#!/bin/sh\n{command} > Out")));
    Arc::make_mut(&mut program.0.plan).code_files = script.0.plan.code_files.clone();
    program.0.code_files = script.0.code_files;
    [
        ("plain text", plain.clone()),
        ("a subshell", shell(&format!("({command}) > Out"))),
        ("its own shell", shell(&format!("{command} > Out # trap"))),
        ("a program", program),
        ("via", via(plain)),
        ("python", function.clone()),
        ("python via", via(function)),
        ("c", call("c", "main.c", Some(&source))),
        ("a plug-in", call("plug", &format!("{command} > Out; echo Out"), None)),
    ]
}

impl Closure {
    fn confined(mut self) -> Self {
        self.0.is_confined = true;
        self
    }

    /// Confined, and of another job than the bench's.
    fn of_job(mut self, job: u64) -> Self {
        self.0.job = JobId(job);
        self.confined()
    }
}
