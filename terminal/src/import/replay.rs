//! The program that replays a workflow.
//!
//! Its rules hold only numbers, and the ASCII letters and digits of tasks' names. Ids stand in comments, with escapes.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::workflow::{File, Task, Workflow};
use crate::text::{count, harmless};

const MODEST_MICROSECONDS: u128 = 10_000_000;
const MODEST_BYTES: u128 = 128 << 20;
/// A task with more inputs than this gathers them, and one with more outputs leaves each to a rule of its own. A rule
/// has a limit on its names, and a command on its length.
const NAMES_MAX: usize = 1000;
const LABEL_CHARS_MAX: usize = 120;
const FAMILY_CHARS_MAX: usize = 32;

/// What run times and sizes are divided by.
pub struct Scale {
    pub speedup: u64,
    pub shrink: u64,
}

impl Scale {
    /// Any machine can afford it, even if it runs one task at a time and copies each input for its reader.
    pub fn modest(workflow: &Workflow) -> Self {
        let time = workflow.tasks.iter().map(|task| u128::from(task.microseconds)).sum();
        let moved = |file: &File| u128::from(file.bytes) * u128::from(file.readers + 1);
        let bytes = workflow.files.iter().map(moved).sum();
        Self { speedup: divisor(time, MODEST_MICROSECONDS), shrink: divisor(bytes, MODEST_BYTES) }
    }
}

/// The least of 1, 2, 5, 10, 20 and so on that brings the total within the limit.
fn divisor(total: u128, limit: u128) -> u64 {
    let mut round = (0..=18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    round.find(|&divisor| total <= limit * u128::from(divisor)).unwrap_or(i64::MAX as u64)
}

pub fn program(workflow: &Workflow, Scale { speedup, shrink }: &Scale) -> String {
    let Workflow { name, tasks, files } = workflow;
    let seconds: f64 = tasks.iter().map(|task| task.microseconds as f64 / 1e6).sum();
    let bytes: u128 = files.iter().map(|file| u128::from(file.bytes)).sum();
    let mut text = format!(
        "# A replay of the workflow {}.\n\
         # The record has {} of {seconds:.1} s in all, and {} of {bytes} bytes.\n\
         # Each task sleeps for its run time divided by SPEEDUP, and writes zeros for its files' sizes divided by SHRINK.\n\n\
         param SPEEDUP = {speedup};\n\
         param SHRINK = {shrink};\n\
         param CHECKED = 1 / (SPEEDUP + 0 > 0) / (SHRINK + 0 > 0);    # both are whole numbers above zero\n\n",
        label(name),
        count(tasks.len(), "task"),
        count(files.len(), "file"),
    );
    for (number, file) in
        files.iter().enumerate().filter(|(_, file)| file.maker.is_none() && file.readers > 0)
    {
        let _ = writeln!(text, "File.{number} : '{}';    # {}", write(file, "File"), label(file.id));
    }
    (0..tasks.len()).for_each(|number| add_task(&mut text, workflow, number));
    text
}

/// Its first result is an empty block, for which the tasks wait that read none of its files.
fn add_task(text: &mut String, Workflow { tasks, files, .. }: &Workflow, number: usize) {
    let task = &tasks[number];
    let done = |number: usize| format!("{}.{number}", family(&tasks[number]));
    let _ = writeln!(text, "\n# {}", label(task.id));

    let files_read = task.inputs.iter().map(|file| format!("File.{file}"));
    let mut inputs = Vec::from_iter(files_read.chain(task.after.iter().copied().map(done)));
    if inputs.len() > NAMES_MAX {
        for (position, input) in inputs.iter().enumerate() {
            let _ = writeln!(text, "Input.{number}.{position} = {input} : system.link;");
        }
        inputs = vec![format!("Input.{number}.(0..{})", inputs.len())];
    }
    let none = BTreeSet::new();
    let (own, others) =
        if task.outputs.len() > NAMES_MAX { (&none, &task.outputs) } else { (&task.outputs, &none) };

    let (mut names, mut locals, mut code) = (done(number), "done".to_owned(), String::new());
    if task.microseconds > 0 {
        let _ = write!(code, "sleep $(({} / SPEEDUP))e-6; ", task.microseconds);
    }
    for &file in own {
        let _ = writeln!(text, "#   File.{file} is {}", label(files[file].id));
        let _ = write!(names, " File.{file}");
        let _ = write!(locals, " o{file}");
        let _ = write!(code, "{}; ", write(&files[file], &format!("o{file}")));
    }
    let _ = write!(
        text,
        "{names}{}{}\n  : {locals} = '{code}: > done'",
        if inputs.is_empty() { "" } else { " = " },
        inputs.join(" ")
    );
    (0..inputs.len()).for_each(|position| _ = write!(text, " i{position}"));
    text.push_str(";\n");
    for &file in others {
        let (code, id) = (write(&files[file], "File"), label(files[file].id));
        let _ = writeln!(text, "File.{file} = {} : '{code}';    # {id}", done(number));
    }
}

fn write(file: &File, local: &str) -> String {
    match file.bytes {
        0 => format!(": > {local}"),
        bytes => format!("head -c $(({bytes} / SHRINK)) /dev/zero > {local}"),
    }
}

/// The kind of task: `mProject_ID0000006` gives `MProject`, and `NFCORE.RNASEQ.FASTQC` gives `FASTQC`.
fn family(task: &Task) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut words =
        task.name.rsplit(['.', ':']).map(|part| part.split(|c| !is_word(c)).next().unwrap_or_default());
    let word = words.find(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())).unwrap_or("Task");
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let stem = stem.strip_suffix("_ID").or(stem.strip_suffix('_')).unwrap_or(word);
    // No reserved word has a capital letter.
    match stem[..1].to_ascii_uppercase() + &stem[1..stem.len().min(FAMILY_CHARS_MAX)] {
        family if matches!(family.as_str(), "File" | "Input") => family + "Task",
        family => family,
    }
}

fn label(id: &str) -> String {
    let more = if id.chars().nth(LABEL_CHARS_MAX).is_some() { "…" } else { "" };
    harmless(&format!("\"{id:.LABEL_CHARS_MAX$}{more}\""))
}
