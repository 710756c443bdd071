//! The plan of an `each`. Its first rule is the command's, and with a pattern its second is the load.
//!
//! No string of the language can hold every text, so the compiler gets a program with only the names of variables in
//! it. The pattern reaches it as params, and the rest of the user's text is put into the plan afterwards.

use std::collections::HashMap;
use std::fmt::Write;

use ride_closure::{Binder, Code, CodeFile, Piece, Text, Values, check_save, normal_path};

use super::args::{Args, Over};
use super::printer::STREAMS;
use super::{FILE, lines, template};
use crate::error::{Error, Result};
use crate::originals::Originals;
use crate::program::Program;

/// As `streams.sh` has them.
const STDOUT: &str = ".ride-stdout";
const STDERR: &str = ".ride-stderr";

/// What the command runs over.
struct Items {
    variables: Vec<String>,
    /// The variables from this one on tell the items apart, and can stand in a path.
    first_key: usize,
    source: Source,
}

enum Source {
    Files(Text),
    Lines(Vec<Values>),
}

/// Also gives the segments of each command's names, in the order of the input.
pub fn make(args: &Args) -> Result<(Program, Vec<Values>)> {
    let (over, command) = args.work()?;
    let items = Items::of(over, command, args)?;
    let save = args.save.as_deref().map(|path| items.save_path(path)).transpose()?;
    let code_files = code_files(&args.uses)?;

    let (text, sets) = items.skeleton(if args.link { "link" } else { "load" }, save.is_some());
    let mut program = Program::of_text(FILE, &text, &sets).map_err(|errors| match errors.list().first() {
        Some(first) => first.help.iter().fold(Error::refused(&first.message), Error::advise),
        None => Error::refused(errors),
    })?;
    program.mentions_devices = args.gpus.is_some();
    let plan = &mut program.compiled.plan;
    let rows = match items.source {
        Source::Lines(rows) => {
            plan.rules[0].binders = vec![Binder::Rows { variables: vec![0, 1], rows: rows.clone() }];
            rows
        }
        Source::Files(_) => {
            let [Binder::Rows { rows, .. }] = &plan.rules[1].binders[..] else {
                unreachable!("the matches of a path are one binder of rows")
            };
            rows.clone()
        }
    };
    if let Some((path, rule)) = save.zip(plan.rules.last_mut()) {
        check_saves(&path, &rows, &program.compiled.links)?;
        rule.code = Code::Save(path);
    }
    let rule = &mut plan.rules[0];
    rule.code = Code::Shell { text: script(command, args)?, files: (0..code_files.len()).collect() };
    (rule.title, rule.options) =
        (command.split_whitespace().take(8).collect::<Vec<_>>().join(" "), args.options());
    plan.rules.iter_mut().for_each(|rule| rule.line = 0);
    (plan.code_files, plan.params) = (code_files, Vec::new());
    Ok((program, rows.iter().map(|row| row[items.first_key..].into()).collect()))
}

impl Items {
    fn of(over: Over, command: &str, args: &Args) -> Result<Self> {
        match over {
            Over::Files(pattern) => {
                let mut variables = Vec::new();
                let refuse = |why: &str| Error::refused(format!("the pattern `{pattern}` {why}"));
                let path = template::parse(pattern, &mut variables).map_err(|why| refuse(&why))?;
                if variables.is_empty() {
                    return Err(refuse("has no variable").advise(
                        "write one where a shell would have `*`, and keep it in single quotes, as in 'in/$f.txt'",
                    ));
                }
                Ok(Self { variables, first_key: 0, source: Source::Files(path) })
            }
            Over::Lines(file) => {
                let mut words = [command]
                    .into_iter()
                    .chain(args.save.as_deref())
                    .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
                let by_number = words.any(|word| word == "number");
                let variables = ["line", if by_number { "number" } else { lines::KEY }].map(str::to_owned);
                let source = Source::Lines(lines::read(file, args.null, by_number)?);
                Ok(Self { variables: variables.into(), first_key: 1, source })
            }
        }
    }

    fn save_path(&self, path: &str) -> Result<Text> {
        let mut variables = self.variables.clone();
        let refuse = |why: &str| Error::refused(format!("the path `{path}` of --save {why}"));
        let text = template::parse(path, &mut variables).map_err(|why| refuse(&why))?;
        let Some(unknown) = variables.get(self.variables.len()) else { return Ok(text) };
        Err(refuse(&format!("has `${unknown}`, which nothing binds")).advise(match self.source {
            Source::Files(_) => format!("the pattern has `${{{}}}`", self.variables.join("}`, `${")),
            Source::Lines(_) => "--lines gives `${line}` and `${number}`".to_owned(),
        }))
    }

    /// A program of the right shape, and its params.
    fn skeleton(&self, verb: &str, saves: bool) -> (String, Vec<(String, String)>) {
        let keys = &self.variables[self.first_key..];
        let (key, all) = (keys.join("."), self.variables.join("."));
        let (out, out_local) = if saves { (format!("Out.{all}"), "out") } else { Default::default() };
        let (results, code) =
            (format!("Command.{key} Stderr.{key} {out}"), format!("'{STDOUT}' '{STDERR}' {out_local} = ':'"));
        let mut sets = Vec::new();
        let mut text = match &self.source {
            Source::Lines(_) => format!("{results} : {code} for line in 0..1, {key} in 0..1;"),
            Source::Files(Text(pieces)) => {
                let mut name = |piece: &Piece| match piece {
                    Piece::Variable(variable) => self.variables[*variable].clone(),
                    Piece::Literal(literal) => {
                        sets.push((format!("P{}", sets.len()), literal.clone()));
                        format!("P{}", sets.len() - 1)
                    }
                };
                let path: String =
                    pieces.iter().flat_map(|piece| ["${".into(), name(piece), "}".into()]).collect();
                format!("{results} = In.{all} : {code} 'in'; In.{all} : home.'{verb} {path}';")
            }
        };
        sets.iter().for_each(|(param, _)| _ = write!(text, "param {param} = '';"));
        let place = keys.join("/_$");
        for (family, stream) in ["Command", "Stderr"].into_iter().zip(STREAMS) {
            let _ = write!(text, "() = {family}.{key} : home.'save {stream}/_${place}';");
        }
        if saves {
            let _ = write!(text, "() = {out} : home.'save ${}';", self.variables.join("/$"));
        }
        (text, sets)
    }
}

/// The command, with what it prints caught in results: a log is cut short, and is not reused.
fn script(command: &str, args: &Args) -> Result<String> {
    let setting = if args.here {
        let here = std::env::current_dir().ok().and_then(|here| here.into_os_string().into_string().ok());
        let here = here.ok_or_else(|| Error::refused("--here needs a current folder whose path is UTF-8"))?;
        format!("cd -- {}; ", shell_words::quote(&here))
    } else if args.uses.is_empty() {
        String::new()
    } else {
        "PATH=$PWD:$PATH; ".to_owned()
    };
    let fail = format!("cat {STDOUT} {STDERR}");
    let settle_out = match args.save {
        Some(_) => format!(
            "if [[ -e out ]]; then :; elif [[ -s {STDOUT} ]]; then mv {STDOUT} out && : >{STDOUT}; else {fail}; \
             echo 'the command did not write out, and printed nothing to save instead'; exit 1; fi"
        ),
        None => format!(
            "if [[ -d out ]]; then {fail}; echo 'out is a folder, which needs --save'; exit 1; \
             elif [[ -e out ]]; then cat out >>{STDOUT}; fi"
        ),
    };
    // In a condition the subshell would ignore `errexit`. Text with `set -` in it would not get a resident shell.
    let lines = include_str!("streams.sh").lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let run = format!("{setting}eval -- {}", shell_words::quote(command));
    let caught = Vec::from_iter(lines).join(" ").replace("COMMAND", &run);
    Ok(format!("{caught} if ((status)); then {fail}; exit $status; fi; {settle_out}"))
}

fn code_files(paths: &[String]) -> Result<Vec<CodeFile>> {
    let mut files: Vec<CodeFile> = Vec::new();
    for path in paths {
        let refuse = |why: &str| Error::refused(format!("cannot use {path}: {why}"));
        std::fs::metadata(path).map_err(|error| refuse(&error.to_string()))?;
        let name = normal_path(path).rsplit('/').next().unwrap_or_default().to_owned();
        if matches!(name.as_str(), "" | "." | "..") {
            return Err(refuse("the path does not end in a name"));
        }
        if ["in", "out", STDOUT, STDERR].contains(&name.as_str())
            || files.iter().any(|file| file.name == name)
        {
            return Err(refuse(&format!("a command's folder already has a `{name}`")));
        }
        files.push(CodeFile { name, path: path.clone(), params: Vec::new(), is_only_named: false });
    }
    Ok(files)
}

/// The job would find these faults only after the commands had run.
fn check_saves(path: &Text, rows: &[Values], links: &[String]) -> Result<()> {
    let (mut seen, mut originals) = (HashMap::new(), Originals::of(links));
    for row in rows {
        let binding = Vec::from_iter(row.iter().cloned().map(Some));
        let advice = "give --save every variable of the pattern, or with --lines `$number`, in single quotes";
        let path = check_save(path, &binding).map_err(|why| Error::refused(why).advise(advice))?;
        if let Some(why) = originals.danger(path.as_ref()) {
            let error = Error::refused(format!("cannot save to `{path}`: {why}"));
            return Err(error.advise("give --save another place, or leave out --link"));
        }
        if let Some(other) = seen.insert(normal_path(&path), row) {
            let (first, second) = (other[0].quoted(), row[0].quoted());
            let message = format!("the commands for {first} and {second} would both save to `{path}`");
            return Err(Error::refused(message).advise(advice));
        }
    }
    Ok(())
}
