//! Plain shell text: text that is proved to leave its shell as it found it, and so needs no subshell.
//!
//! It is simple commands, joined by `;`, line breaks, `&&`, `||` and `|`. Each names a program or a builtin that has no
//! state. Its words are literals, variables that are set, and arithmetic on whole numbers. This only recognises such
//! text; bash runs it. Whatever is not understood here is not plain.

use std::borrow::Cow;
use std::ffi::OsStr;

use crate::Launch;

/// Bash's reserved words and builtins, but for `echo`, `printf`, `true`, `false` and `:`.
const STATEFUL: &str = ". alias bg bind break builtin caller case cd command compgen complete compopt continue coproc \
    declare dirs disown do done elif else enable esac eval exec exit export fc fg fi for function getopts hash help history \
    if in jobs kill let local logout mapfile popd pushd pwd read readarray readonly return select set shift shopt source \
    suspend test then time times trap type typeset ulimit umask unalias unset until wait while";
/// Variables whose values in the environment bash does not keep.
const VOLATILE: [&str; 4] = ["_", "OLDPWD", "PIPESTATUS", "RANDOM"];
/// Through these a redirection could reach the shell's own process.
const OWN_PATHS: [&str; 2] = ["/proc", "/dev/fd"];
/// What ends a word.
const DELIMITERS: &[u8] = b" \t\n;&|<>";

pub fn is_plain(text: &str, launch: &Launch) -> bool {
    // Other bytes may swallow a quote in some locales.
    text.is_ascii()
        && !OWN_PATHS.iter().any(|path| text.contains(path))
        // After an error in arithmetic only a subshell exits. Any other goes on with the next line.
        && !(text.contains("$((") && text.trim().contains('\n'))
        && value("POSIXLY_CORRECT", launch).is_none()
        && Scanner { rest: text, launch }.list().is_some()
}

fn value<'a>(name: &str, launch: &'a Launch) -> Option<Cow<'a, OsStr>> {
    let variable = launch.variables.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_ref());
    let given = || launch.environment.iter().rfind(|(other, _)| other == name).map(|(_, value)| &**value);
    variable.or_else(given).map(Cow::Borrowed).or_else(|| std::env::var_os(name).map(Cow::Owned))
}

/// Each method passes over what it names, or gives `None` if that is not plain.
struct Scanner<'a> {
    rest: &'a str,
    launch: &'a Launch,
}

impl<'a> Scanner<'a> {
    fn list(&mut self) -> Option<()> {
        loop {
            self.take(|byte| b" \t\n".contains(&byte));
            if self.rest.is_empty() {
                return Some(());
            }
            self.command()?;
            require(self.rest.is_empty() || self.eat_any(&["&&", "||", "|", ";", "\n"]))?;
        }
    }

    fn command(&mut self) -> Option<()> {
        let name = self.take(|byte| byte.is_ascii_alphanumeric() || b"_./+-:".contains(&byte));
        // Digits could begin a redirection, after which anything may be the command.
        require(!is_digits(name) && !name.is_empty() && self.is_at_delimiter())?;
        require(!STATEFUL.split(' ').any(|word| word == name))?;
        // The environment may define a function of that name. Vendors have spelt that in two ways.
        require(
            ["%%", "()"].iter().all(|end| value(&format!("BASH_FUNC_{name}{end}"), self.launch).is_none()),
        )?;
        if name == "printf" {
            self.blanks();
            require(is_harmless_format(self.word()?))?;
        }
        loop {
            self.blanks();
            if self.eat_any(&[">&1", ">&2"]) {
                require(self.is_at_delimiter())?;
            } else if self.eat_any(&[">>", ">", "<"]) {
                self.blanks();
                self.word()?;
            } else if self.is_at_delimiter() {
                return Some(());
            } else {
                // Bash keeps its own descriptors from 10 on.
                let word = self.word()?;
                require(!(is_digits(word) && word.len() > 1 && self.rest.starts_with(['<', '>'])))?;
            }
        }
    }

    /// Gives it as it is written. Patterns and braces are left to a subshell, which takes their memory with it.
    fn word(&mut self) -> Option<&'a str> {
        let start = self.rest;
        while !self.is_at_delimiter() {
            match self.next()? {
                b'\'' => while self.next()? != b'\'' {},
                b'"' => self.quoted()?,
                b'\\' => require(self.next()? != b'\n')?,
                b'$' => self.expansion()?,
                byte => require(!b"(){}[*?~#!`".contains(&byte))?,
            }
        }
        Some(&start[..start.len() - self.rest.len()]).filter(|word| !word.is_empty())
    }

    fn quoted(&mut self) -> Option<()> {
        loop {
            match self.next()? {
                b'"' => return Some(()),
                b'\\' => require(self.next()? != b'\n')?,
                b'$' => self.expansion()?,
                byte => require(byte != b'`')?,
            }
        }
    }

    /// What follows a `$`.
    fn expansion(&mut self) -> Option<()> {
        if self.eat_any(&["(("]) {
            return self.arithmetic();
        }
        let is_braced = self.eat_any(&["{"]);
        self.variable()?;
        require(!is_braced || self.eat_any(&["}"]))
    }

    /// Bash evaluates a variable's text in turn, so only a number is sure to assign nothing.
    fn arithmetic(&mut self) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            if self.rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_' || c == '$') {
                if self.take(|byte| byte.is_ascii_digit()).is_empty() {
                    self.eat_any(&["$"]);
                    require(is_digits(self.variable()?.to_str()?))?;
                }
                require(self.rest.starts_with(|c| " +-*/%)".contains(c)))?;
                continue;
            }
            require(!self.eat_any(&["++", "--"]))?;
            match self.next()? {
                b'(' => depth += 1,
                b')' if depth == 0 => return require(self.next()? == b')'),
                b')' => depth -= 1,
                byte => require(b" +-*/%".contains(&byte))?,
            }
        }
    }

    fn variable(&mut self) -> Option<Cow<'a, OsStr>> {
        let name = self.take(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        require(name.starts_with(|c: char| !c.is_ascii_digit()) && !VOLATILE.contains(&name))?;
        value(name, self.launch)
    }

    fn blanks(&mut self) {
        while self.eat_any(&[" \\\n", " ", "\t"]) {}
    }

    fn is_at_delimiter(&self) -> bool {
        self.rest.bytes().next().is_none_or(|byte| DELIMITERS.contains(&byte))
    }

    fn next(&mut self) -> Option<u8> {
        let byte = self.rest.bytes().next()?;
        self.rest = &self.rest[1..];
        Some(byte)
    }

    fn take(&mut self, belongs: impl Fn(u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.bytes().take_while(|&byte| belongs(byte)).count());
        taken
    }

    fn eat_any(&mut self, tokens: &[&str]) -> bool {
        let text = self.rest;
        tokens.iter().find_map(|token| text.strip_prefix(token)).map(|rest| self.rest = rest).is_some()
    }
}

/// `printf` assigns to a variable with `-v` and with `%n`.
fn is_harmless_format(word: &str) -> bool {
    let format = word.replace(['\'', '"'], "");
    let converts = |rest: &str| {
        let conversion = rest.trim_start_matches(|c: char| c.is_ascii_digit() || "-+ #.".contains(c));
        conversion.starts_with(|c| "bcdeEfgGiosuxX".contains(c))
    };
    // Digits may begin a redirection, after which the real format comes.
    !is_digits(word)
        && !format.contains('$')
        && !format.trim_start_matches('\\').starts_with('-')
        && format.split('%').skip(1).all(converts)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Program;

    fn is_plain(text: &str) -> bool {
        let launch = Launch {
            program: Program::Shell(text.into()),
            via: None,
            folder: "/".into(),
            environment: [("N", "3"), ("RANDOM", "1"), ("BASH_FUNC_module%%", "() { :; }")]
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            variables: vec![("i".into(), "7".into()), ("s".into(), "x=1".into())],
            mounts: Vec::new(),
            cpus: Vec::new(),
            memory: None,
            is_measured: false,
        };
        super::is_plain(text, &launch)
    }

    #[test]
    fn programs_and_builtins_without_state_are_plain() {
        for text in [
            "echo $i > Part",
            "wc -c<Big>Size",
            "\n  tr -cs A-Za-z \"\\n\" < Text | sort > Words &&\n ./tool --name=\"${s}.txt\" \\\n 2>&1; : >> Log\n",
            "awk '{ print $1; x = `y` }' In > Out || echo no >&2",
            "printf '%05d %s\\n' $((i * (N + 1) - $i % 2)) \"$s\"",
        ] {
            assert!(is_plain(text), "{text}");
        }
    }

    #[test]
    fn what_could_change_the_shell_is_not_plain() {
        for text in [
            "x=1",
            "x=1 tool",
            "echo; cd /",
            "true && umask 077",
            "'cd' /",
            "c\\d /",
            "$s",
            "2>f cd /",
            ">f cd /",
            "time cd /",
            "f() { :; }",
            "module load x",
            "sleep 9 &",
            "tool &> f",
            "echo ${x:=1}",
            "echo \"${x:=1}\"",
            "echo $[x=1]",
            "echo $((x=1))",
            "echo $((N++))",
            "echo $((s))",
            "echo $(($s))",
            "echo $(($i$i))",
            "echo $RANDOM $_",
            "echo $not_set_anywhere",
            "echo $?",
            "echo {fd}>f",
            "echo 10>f",
            "echo >&10",
            "echo 1 > /proc/self/oom_score_adj",
            "echo <(sleep 9)",
            "cat <<END\nEND",
            "echo # '\ncd /\n'",
            "echo 'open",
            "printf -v x 1",
            "printf \\-v x 1",
            "printf >f -v x 1",
            "printf 2>f -v x 1",
            "echo $((1 / i))\necho after",
            "printf %n x",
            "printf '%5'\\n x",
            "printf $s x",
        ] {
            assert!(!is_plain(text), "{text}");
        }
    }
}
