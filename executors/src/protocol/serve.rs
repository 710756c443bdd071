//! The worker's side of the protocol.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use serde::Serialize;

use super::{Answer, Closure, Code, Hello, Made, Request, VERSION, clock};

/// Answers the node on standard input and output until it closes them. From the start, whatever else this process
/// prints goes to the log of the closure that is running.
///
/// `run` may write `$RIDE_PUBLISH` and `$RIDE_LABELS`, and leave other files only if its answer has a result in one. [`Answer::clean`] is set for it, and so is
/// [`Answer::nanos`] if it leaves that out.
pub fn serve(run: impl FnMut(&Code, &Closure) -> Answer) -> io::Result<()> {
    let requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let answers = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let nothing = File::open("/dev/null")?;
    // SAFETY: the standard descriptors stay open, and only change what they lead to.
    if unsafe { libc::dup2(nothing.as_raw_fd(), 0) < 0 || libc::dup2(2, 1) < 0 } {
        return Err(io::Error::last_os_error());
    }
    converse(BufReader::with_capacity(64 << 10, requests), answers, io::stderr(), run)
}

fn converse(
    mut requests: impl BufRead,
    mut answers: impl Write,
    mut log: impl Write,
    mut run: impl FnMut(&Code, &Closure) -> Answer,
) -> io::Result<()> {
    say(&mut answers, &Hello { protocol: VERSION, renews: false })?;
    let side_files = ["RIDE_PUBLISH", "RIDE_LABELS"].map(std::env::var_os);
    let has_side_file = || side_files.iter().flatten().any(|path| Path::new(path).exists());
    let (mut code, mut line) = (Code::default(), Vec::new());
    while requests.read_until(b'\n', &mut line)? > 0 {
        let request: Request = serde_json::from_slice(&line)?;
        line.clear();
        code = request.code.unwrap_or(code);
        for (position, closure) in request.closures.iter().enumerate() {
            let began = clock();
            if position > 0 {
                if began >= request.until {
                    say(&mut answers, &Answer { late: true, ..Answer::default() })?;
                    break;
                }
                log.write_all(request.mark.as_bytes())?;
            }
            let mut answer = run(&code, closure);
            answer.nanos.get_or_insert_with(|| clock() - began);
            answer.clean = answer.error.is_none()
                && !answer.spent
                && !answer.results.iter().any(Made::has_files)
                && !has_side_file();
            flush_output();
            say(&mut answers, &answer)?;
            if !answer.clean {
                break;
            }
        }
    }
    Ok(())
}

fn say(answers: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    answers.write_all(&line)
}

fn flush_output() {
    let _ = io::stdout().flush();
    // SAFETY: a null stream stands for all that are open.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use super::super::{Block, Input};
    use super::*;

    /// The answers and the log of a worker that echoes its input, or for a stored one names it.
    fn echo(closures: &str, until: u64) -> (Vec<String>, String) {
        let request = format!("{{\"closures\":[{closures}],\"until\":{until},\"mark\":\"|\"}}\n");
        let (mut answers, mut log) = (Vec::new(), Vec::new());
        let run = |_: &Code, closure: &Closure| {
            let made = match &closure.inputs[0] {
                Input::One(Block::Inline(bytes)) => Made::Inline(bytes.clone()),
                Input::One(Block::Stored(stored)) => Made::File { path: stored.path.clone() },
                Input::Gather(_) => Made::Unwritten,
            };
            Answer { results: vec![made], nanos: Some(1), ..Answer::default() }
        };
        converse(request.as_bytes(), &mut answers, &mut log, run).unwrap();
        let answers = answers.lines().map(Result::unwrap).collect::<Vec<_>>();
        assert_eq!(answers[0], r#"{"protocol":1}"#);
        (answers[1..].to_vec(), String::from_utf8(log).unwrap())
    }

    const INLINE: &str = r#"{"variables":[1,"a"],"inputs":["aGk="]}"#;
    const ECHO: &str = r#"{"results":["aGk="],"nanos":1,"clean":true}"#;

    #[test]
    fn a_result_in_a_file_ends_the_request() {
        let digest = "0".repeat(64);
        let stored = format!(
            r#"{{"variables":[],"inputs":[{{"path":"/a","folder":false,"size":9,"digest":"{digest}"}}]}}"#
        );
        let gather = r#"{"variables":[],"inputs":[[{"segments":[1],"block":""}]]}"#;
        let (answers, log) = echo(&[INLINE, gather, &stored, INLINE].join(","), u64::MAX);
        let unwritten = r#"{"results":[null],"nanos":1,"clean":true}"#;
        assert_eq!(answers, [ECHO, unwritten, r#"{"results":[{"path":"/a"}],"nanos":1,"clean":false}"#]);
        assert_eq!(log, "||");
    }

    #[test]
    fn only_the_first_closure_starts_after_the_deadline() {
        let (answers, log) = echo(&[INLINE; 3].join(","), 0);
        assert_eq!(answers, [ECHO, r#"{"results":[],"clean":false,"late":true}"#]);
        assert_eq!(log, "");
    }
}
