//! Plans: checked programs, in the form that travels to every site.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::path::path_within;
use crate::{Binding, EvalError, Expr, Family, Name, Pattern, Value, Values, Variable, normal_path};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The program's file, as messages name it.
    pub file: String,
    /// As they are spelt. A later one with the same spelling holds the names that are made again after an `unlink`.
    pub families: Vec<String>,
    /// In the order of the text. A loop stands before its statements, and an `unlink` before its own.
    pub rules: Vec<Rule>,
    pub code_files: Vec<CodeFile>,
    /// The families that are not [`Role::Closed`].
    #[serde(default)]
    pub roles: BTreeMap<Family, Role>,
    /// What published closures see. A publication's own plan has none.
    #[serde(default)]
    pub params: Vec<Param>,
    /// Whether it takes closures and blocks from terminals.
    #[serde(default)]
    pub is_open: bool,
    /// Whether it is an addition that tells of what has happened. It is then not refused for a clash among the closures
    /// that standing queries make of its names, which fails only those.
    #[serde(default)]
    pub is_news: bool,
}

/// Who may make and read a family's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Only this plan's rules. In a publication these are the private families.
    Closed,
    /// Any closure of the job. Every rule that makes one outside a loop claims name by name.
    Open,
    /// The compiler's own, which users neither name nor see.
    Hidden,
    /// `find.'…'`, with its query. Its template is one `*`, and an entry's segments are a whole name: the family
    /// as text, and then that name's own.
    Find(String),
    /// `@a`, for the publisher's input at this position. It has no segment, or for a gather one `*`, whose entries
    /// have the segments that the publisher gathered.
    Input(usize),
    /// `@r`, for the publisher's result at this position. It has no segment, or for a scatter one `*`.
    Result(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub values: Vec<Value>,
}

/// Those that are built in. Any other is a plug-in.
pub const EXECUTORS: [&str; 6] = ["linux", "system", "home", "c", "python", "opencl"];

/// A position in [`Plan::rules`].
pub type RuleId = usize;

/// A file or folder that the program ships, with `use` or because a code names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeFile {
    /// Its base name, under which it lies in a closure's folder. No other file of the same code has it.
    pub name: String,
    /// Its path as written, relative to the program's folder.
    pub path: String,
    /// The positions in [`Plan::params`] of those that it mentions.
    #[serde(default)]
    pub params: Vec<usize>,
    /// Whether no `use` lists it, so that only the codes that name it get it.
    #[serde(default)]
    pub is_only_named: bool,
}

/// One statement. Without variables it stands for a single closure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub line: u32,
    /// A short label for tables: the results as written (`Words.f`), or else the code (`save out/$f.txt`).
    pub title: String,
    pub variables: Vec<String>,
    /// In order: a binder's bounds use only earlier binders' variables and standing ones. The matches of a
    /// `load` path are a last binder of rows.
    pub binders: Vec<Binder>,
    /// All `where` clauses, joined by `&&`.
    pub filter: Option<Expr>,
    pub results: Vec<Output>,
    /// Groups of inputs, all of one length and none empty. A rule without inputs has no group.
    pub alternatives: Vec<Vec<Template>>,
    /// The local name of each position in a group that the code sees: all but a [`Rule::gate`]. In that of a gather, a
    /// `*` in a literal piece stands for each entry's name.
    pub input_locals: Vec<Text>,
    pub code: Code,
    /// The codes that are equivalent to that one, in the order of the text. If there are any, all are users' code.
    #[serde(default)]
    pub equivalents: Vec<Code>,
    /// The params that the code sees as environment variables, with their values as text.
    pub params: Vec<(String, String)>,
    pub options: Options,
    pub claim: Claim,
    /// For each of [`Rule::inputs`], the rules of its own level with a result that it could match, in order, without
    /// repeats. A loop is among them if it stands above and may carry such a name. A loop has one list, for all that
    /// is read or made inside it.
    pub feeders: Vec<Vec<RuleId>>,
    /// Rules that depend on each other share a stratum. Each level numbers its own from 0 without gaps,
    /// and a rule's feeders are in its own stratum or a lower one; those of a `*` are in a lower one.
    pub stratum: usize,
    /// Whether the rule depends on its own results.
    pub recursive: bool,
    /// The innermost loop that it stands in, which is its *level*. There every rule but a loop has `round` as its
    /// first variable, with no binder, and none is a standing query or has a `*`.
    #[serde(default)]
    pub within: Option<RuleId>,
    /// Whether it follows an `unlink`. The last input of each group is then that closure's hidden result, which has
    /// a segment for each of its variables but `round`. In a loop that follows one, only the condition has the gate.
    #[serde(default)]
    pub gate: bool,
    /// Whether the compiler added it, so that its closures are neither counted nor shown, and never stuck: the rule
    /// that it serves is. It is a [`Code::Link`] to or from a [`Role::Hidden`] family, and may have no feeder.
    #[serde(default)]
    pub hidden: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Binder {
    /// The end is left out.
    Range { variable: Variable, start: Expr, end: Expr },
    /// A list, a sheet or the matches of a path: distinct rows, with one value for each variable. A row is dropped
    /// where it disagrees with a variable that an earlier binder has bound.
    Rows { variables: Vec<Variable>, rows: Vec<Values> },
    /// A list whose values are known only at run time. One that equals an earlier one is left out.
    List { variable: Variable, items: Vec<Expr> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Holds no range, and a `*` only as its last segment.
    pub template: Template,
    pub optional: bool,
    pub local: Text,
}

/// A name as a rule writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub family: Family,
    pub segments: Vec<Segment>,
}

/// Expressions without variables are folded to one constant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Segment {
    One(Expr),
    Range(Expr, Expr),
    Star,
}

/// A path or a local name with variables in it. Params are already part of the literal pieces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Text(pub Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Literal(String),
    Variable(Variable),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Code {
    /// Text for bash, and the positions in [`Plan::code_files`] of the files that it names.
    Shell {
        text: String,
        files: Vec<usize>,
    },
    /// A program: the code file at that position, or else the one on `PATH`.
    Program {
        name: String,
        file: Option<usize>,
        /// Under `via`: that file, and those that the command names.
        #[serde(default)]
        files: Vec<usize>,
    },
    /// One input that is no gather, and one result that is no scatter.
    Link,
    /// Like `Sum`, `Calc` and `Load`, it has one result that is no scatter.
    #[default]
    Cat,
    Sum,
    /// Variable `variables.len() + n` stands for input `n`, which is no gather, read as an integer.
    Calc(Expr),
    Load(Text),
    /// One input that is no gather, and no result.
    Save(Text),
    /// Frees the inputs at these positions. Its only result, if statements follow, is their gate: an empty block.
    Unlink(Vec<usize>),
    /// A `while`, which has no variable, input or result. The rules after it and before `end` are inside it. The
    /// first is its condition, with one result.
    Loop {
        end: RuleId,
    },
    /// Code for `c`, `python`, `opencl` or a plug-in. `text` is as written, such as `tasks.py:add`. If it names a
    /// file, that or the `use`d folder around it is `main` and among the `files`, and `entry` is what follows the colon.
    Call {
        executor: String,
        text: String,
        main: Option<usize>,
        entry: Option<String>,
        files: Vec<usize>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub retries: u32,
    /// The limit for each try; the last stands for any further ones. Empty for no limit.
    pub time: Vec<Duration>,
    pub keep: bool,
    pub partial: bool,
    /// The slots that each try takes; the last stands for any further ones. Empty for one.
    pub cores: Vec<u32>,
    #[serde(default)]
    pub label: Option<Text>,
    /// For each try, like `cores`: the bytes and the GPUs that it reserves.
    #[serde(default)]
    pub memory: Vec<u64>,
    #[serde(default)]
    pub gpus: Vec<u32>,
    /// The tag that its node must have.
    #[serde(default)]
    pub on: Option<String>,
    /// For the compiler of `c` and `opencl` code.
    #[serde(default)]
    pub flags: Option<String>,
    /// For `opencl`: the bytes of each result, or one number for all; and the grid, of up to three dimensions.
    #[serde(default)]
    pub size: Vec<Expr>,
    #[serde(default)]
    pub global: Vec<Expr>,
    /// Whether a failure of the last try skips the results, instead of failing the job.
    #[serde(default)]
    pub tolerate: bool,
    /// The words of a command that the code is started through. Empty for none.
    #[serde(default)]
    pub via: Vec<String>,
    /// The most entries of the rule's gather that one call of its code sees.
    #[serde(default)]
    pub fanin: Option<u32>,
    /// Whether a [`Code::Load`] is `home.link`, which leaves the data where it is.
    #[serde(default)]
    pub in_place: bool,
}

/// How a rule's result names turn green.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// The compiler proved that no other closure has any of them, so one claim at admission covers all.
    #[default]
    Pattern,
    /// Each closure claims its own names. Any rule that it could clash with does so too.
    Names,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the index {0} is negative")]
    Negative(i64),
    #[error(transparent)]
    Eval(#[from] EvalError),
}

impl Plan {
    pub fn role(&self, family: Family) -> &Role {
        if family == Family::OTHER { &Role::Open } else { self.roles.get(&family).unwrap_or(&Role::Closed) }
    }

    /// Where the file that a [`Code::Call`] names is, once its files lie in one folder under their names.
    pub fn main_path(&self, code: &Code) -> Option<String> {
        let Code::Call { text, main: Some(main), entry, .. } = code else { return None };
        let file = self.code_files.get(*main)?;
        let path = entry.as_ref().and_then(|entry| text.strip_suffix(entry)?.strip_suffix(':'));
        let path = normal_path(path.unwrap_or(text));
        let rest = path_within(&path, &normal_path(&file.path)).or_else(|| path_within(&path, &file.name));
        Some(file.name.clone() + rest.unwrap_or_default())
    }

    /// A name as messages spell it: `Reads.'liver'.3`.
    pub fn show(&self, name: &Name) -> String {
        self.show_pattern(&name.into())
    }

    /// An entry of a gather, which may have come from another plan.
    pub fn show_entry(&self, gather: &Template, entry: &Name) -> String {
        let family =
            if matches!(self.role(gather.family), Role::Find(_)) { Family::OTHER } else { gather.family };
        self.show(&Name { family, segments: entry.segments.clone() })
    }

    pub fn show_pattern(&self, pattern: &Pattern) -> String {
        if let (Family::OTHER, [Some(family), segments @ ..]) = (pattern.family, &pattern.segments[..]) {
            let spell = |segment: &Option<Value>| segment.as_ref().map_or("*".to_owned(), Value::quoted);
            return segments.iter().fold(family.to_string(), |shown, segment| shown + "." + &spell(segment));
        }
        let segments =
            pattern.segments.iter().map(|segment| segment.as_ref().map_or("*".to_owned(), Value::quoted));
        self.spell(pattern.family, segments)
    }

    /// A template with what the binding tells filled in: `Part.3.(0..8)`.
    pub fn show_template(&self, template: &Template, binding: &[Option<Value>]) -> String {
        if matches!(self.role(template.family), Role::Find(_)) {
            return self.spell(template.family, std::iter::empty());
        }
        let show = |expr: &Expr| match expr.eval(binding) {
            Ok(Value::Int(number)) if number < 0 => format!("({number})"),
            Ok(value) => value.quoted(),
            Err(_) => "*".to_owned(),
        };
        let segments = template.segments.iter().map(|segment| match segment {
            Segment::One(expr) => show(expr),
            Segment::Range(start, end) => format!("({}..{})", show(start), show(end)),
            Segment::Star => "*".to_owned(),
        });
        self.spell(template.family, segments)
    }

    fn spell(&self, family: Family, segments: impl Iterator<Item = String>) -> String {
        let family = self.families.get(family.0 as usize).map_or("?", String::as_str);
        segments.fold(family.to_owned(), |shown, segment| shown + "." + &segment)
    }

    /// A closure's place and binding: `main.ride:4 with i = 2, s = 'liver'`. Line 0 is no line of a text.
    pub fn show_closure(&self, rule: RuleId, binding: &[Option<Value>]) -> String {
        let rule = &self.rules[rule];
        let mut shown =
            if rule.line == 0 { self.file.clone() } else { format!("{}:{}", self.file, rule.line) };
        let bound =
            rule.variables.iter().zip(binding).filter_map(|(name, value)| Some((name, value.as_ref()?)));
        for (n, (name, value)) in bound.enumerate() {
            let _ = write!(shown, "{} {name} = {}", if n == 0 { " with" } else { "," }, value.quoted());
        }
        shown
    }

    /// What a closure is called: its results' names, or else the path it saves or its rule's title.
    pub fn show_results(&self, rule: RuleId, binding: &[Option<Value>]) -> String {
        let rule = &self.rules[rule];
        if let Code::Save(path) = &rule.code
            && let Some(path) = path.render(binding)
        {
            return format!("save {path}");
        }
        if let (Code::Unlink(positions), [inputs]) = (&rule.code, &rule.alternatives[..]) {
            let names =
                positions.iter().take(8).map(|&position| self.show_template(&inputs[position], binding));
            let more = if positions.len() > 8 { " …" } else { "" };
            return format!("unlink {}{more}", names.collect::<Vec<_>>().join(" "));
        }
        let show =
            |result: &Output| result.template.pattern(binding).map(|pattern| self.show_pattern(&pattern));
        match rule.results.iter().map(show).collect::<Result<Vec<_>, _>>() {
            Ok(names) if !names.is_empty() && !matches!(rule.code, Code::Unlink(_)) => names.join(" "),
            _ => rule.title.clone(),
        }
    }
}

impl Rule {
    /// The inputs of all alternatives, one group after another.
    pub fn inputs(&self) -> impl Iterator<Item = &Template> {
        self.alternatives.iter().flatten()
    }

    pub fn codes(&self) -> impl Iterator<Item = &Code> + Clone {
        std::iter::once(&self.code).chain(&self.equivalents)
    }

    /// Whether only inputs bind this variable.
    pub fn is_standing_variable(&self, variable: Variable) -> bool {
        Some(variable) != self.round()
            && !self.binders.iter().any(|binder| binder.variables().contains(&variable))
    }

    /// The variable `round`, inside a loop.
    pub fn round(&self) -> Option<Variable> {
        (self.within.is_some() && !self.variables.is_empty()).then_some(0)
    }

    /// The binding that has only `round`, if the rule has that.
    pub fn in_round(&self, round: i64) -> Binding {
        let mut binding = self.unbound();
        self.round().into_iter().for_each(|variable| binding[variable] = Some(Value::Int(round)));
        binding
    }

    /// Whether its bindings may differ from round to round.
    pub(crate) fn depends_on_round(&self) -> bool {
        let filter = self.filter.iter().flat_map(Expr::variables);
        self.round().is_some_and(|round| {
            self.binders.iter().flat_map(Binder::reads).chain(filter).any(|read| read == round)
        })
    }

    pub fn is_standing(&self) -> bool {
        (0..self.variables.len()).any(|variable| self.is_standing_variable(variable))
    }

    /// Whether its code could be applied to its own results, or else what it needs for that.
    pub(crate) fn fits_fanin(&self) -> Result<(), &'static str> {
        let starts_with_gather = |group: &Vec<Template>| group.first().is_some_and(Template::is_many);
        if self.input_locals.len() != 1 || !self.alternatives.iter().all(starts_with_gather) {
            Err("a closure whose only input is a gather")
        } else if !matches!(&self.results[..], [result] if !result.template.is_many()) {
            Err("a closure with one result, which is no scatter")
        } else if self.code.executor().is_none() && !matches!(self.code, Code::Cat | Code::Sum) {
            Err("code that reads a gather")
        } else {
            Ok(())
        }
    }

    pub fn unbound(&self) -> Binding {
        smallvec::smallvec![None; self.variables.len()]
    }

    /// Whether `where` keeps the binding.
    pub fn keeps(&self, binding: &[Option<Value>]) -> Result<bool, EvalError> {
        self.filter.as_ref().map_or(Ok(true), |filter| filter.eval_int(binding).map(|holds| holds != 0))
    }
}

impl Code {
    /// The executor that runs it, unless that is `system` or `home`.
    pub fn executor(&self) -> Option<&str> {
        match self {
            Self::Shell { .. } | Self::Program { .. } => Some("linux"),
            Self::Call { executor, .. } => Some(executor),
            _ => None,
        }
    }

    /// The positions in [`Plan::code_files`] of the files that it needs.
    pub fn files(&self) -> &[usize] {
        match self {
            Self::Shell { files, .. } | Self::Call { files, .. } => files,
            Self::Program { file, files, .. } if files.is_empty() => file.as_slice(),
            Self::Program { files, .. } => files,
            _ => &[],
        }
    }
}

impl Options {
    pub fn time_for(&self, try_number: u32) -> Option<Duration> {
        for_try(&self.time, try_number)
    }

    pub fn memory_for(&self, try_number: u32) -> Option<u64> {
        for_try(&self.memory, try_number)
    }

    pub fn gpus_for(&self, try_number: u32) -> u32 {
        for_try(&self.gpus, try_number).unwrap_or(0)
    }

    pub fn cores_for(&self, try_number: u32) -> u32 {
        for_try(&self.cores, try_number).unwrap_or(1)
    }
}

fn for_try<T: Copy>(values: &[T], try_number: u32) -> Option<T> {
    values.get(try_number as usize).or(values.last()).copied()
}

impl Binder {
    pub fn variables(&self) -> &[Variable] {
        match self {
            Self::Range { variable, .. } | Self::List { variable, .. } => std::slice::from_ref(variable),
            Self::Rows { variables, .. } => variables,
        }
    }

    /// The variables that its bounds or items mention.
    pub fn reads(&self) -> Vec<Variable> {
        match self {
            Self::Range { start, end, .. } => start.variables().chain(end.variables()).collect(),
            Self::Rows { .. } => Vec::new(),
            Self::List { items, .. } => items.iter().flat_map(Expr::variables).collect(),
        }
    }
}

impl Template {
    /// Whether it stands for many blocks: a gather as an input, a scatter as a result.
    pub fn is_many(&self) -> bool {
        self.segments.iter().any(|segment| !matches!(segment, Segment::One(_)))
    }

    pub fn has_star(&self) -> bool {
        self.segments.contains(&Segment::Star)
    }

    /// Each mention of a variable, repeats included.
    pub fn variables(&self) -> impl Iterator<Item = Variable> + '_ {
        self.segments.iter().flat_map(Segment::exprs).flat_map(Expr::variables)
    }

    /// The values of the segments that are neither a range nor a `*`.
    pub fn fixed(&self, binding: &[Option<Value>]) -> Result<Values, NameError> {
        let mut values = Values::new();
        for segment in &self.segments {
            if let Segment::One(expr) = segment {
                values.push(natural(expr.eval(binding)?)?);
            }
        }
        Ok(values)
    }

    /// The name under `binding`. For a scatter it lacks the last segment.
    pub fn name(&self, binding: &[Option<Value>]) -> Result<Name, NameError> {
        Ok(Name { family: self.family, segments: self.fixed(binding)? })
    }

    /// The names that it could stand for: ranges, `*` and what depends on an unbound variable are left open.
    pub fn pattern(&self, binding: &[Option<Value>]) -> Result<Pattern, NameError> {
        let segment = |segment: &Segment| match segment {
            Segment::One(expr) => match expr.eval(binding) {
                Err(EvalError::Unbound) => Ok(None),
                value => natural(value?).map(Some),
            },
            Segment::Range(..) | Segment::Star => Ok(None),
        };
        Ok(Pattern {
            family: self.family,
            segments: self.segments.iter().map(segment).collect::<Result<_, _>>()?,
        })
    }
}

impl Segment {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let exprs = match self {
            Self::One(expr) => [Some(expr), None],
            Self::Range(start, end) => [Some(start), Some(end)],
            Self::Star => [None, None],
        };
        exprs.into_iter().flatten()
    }
}

impl Text {
    /// The text under `binding`, if that binds all its variables.
    pub fn render(&self, binding: &[Option<Value>]) -> Option<String> {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(literal) => text.push_str(literal),
                Piece::Variable(variable) => write!(text, "{}", binding.get(*variable)?.as_ref()?).ok()?,
            }
        }
        Some(text)
    }
}

fn natural(value: Value) -> Result<Value, NameError> {
    match value {
        Value::Int(number) if number < 0 => Err(NameError::Negative(number)),
        value => Ok(value),
    }
}
