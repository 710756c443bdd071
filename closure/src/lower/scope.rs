//! What identifiers mean in one statement, in its expressions and in its texts with `$`.

use rustc_hash::FxHashSet;

use super::params::{Params, has_capital};
use crate::budget::{Budget, weight_of_value};
use crate::diagnostic::{Problem, Report, closest, count};
use crate::limits::VARIABLES_MAX;
use crate::places::eval_fault;
use crate::syntax::{self, List, Term, Word, identifier_length};
use crate::{Expr, Op, Piece, Text, Value, Variable};

pub struct Scope<'a, 's> {
    params: &'a Params<'s>,
    excused: &'a FxHashSet<&'s str>,
    pub budget: &'a Budget,
    pub report: &'a mut Report,
    /// Whether the statement stands in a loop. Its first variable is then `round`.
    pub in_loop: bool,
    pub is_published: bool,
    pub variables: Vec<&'s str>,
    /// How many of the variables are bound at the place that is being lowered.
    pub visible: usize,
    /// Whether everything so far could be lowered. It can turn false with no new error, where the cause was
    /// reported elsewhere.
    pub sound: bool,
    reported: FxHashSet<&'s str>,
}

/// Where an identifier stands, which decides the likely fix if it is unknown.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    /// As a whole segment or item of a list, where it may be meant as text.
    Alone,
    /// Inside a segment, where it binds nothing.
    Arithmetic,
    Expression,
    Text,
}

/// A part of a text with `$` in it.
pub enum Part<'s> {
    Literal(&'s str),
    Identifier(Word<'s>),
}

impl<'a, 's> Scope<'a, 's> {
    pub fn new(
        params: &'a Params<'s>,
        excused: &'a FxHashSet<&'s str>,
        budget: &'a Budget,
        report: &'a mut Report,
    ) -> Self {
        let (variables, reported) = (Vec::new(), FxHashSet::default());
        Self {
            params,
            excused,
            budget,
            report,
            in_loop: false,
            is_published: false,
            variables,
            visible: usize::MAX,
            sound: true,
            reported,
        }
    }

    pub fn error(&mut self, problem: Problem) {
        self.sound = false;
        self.report.error(problem);
    }

    pub fn variable(&self, name: &str) -> Option<Variable> {
        self.variables.iter().position(|variable| *variable == name)
    }

    pub fn is_param(&self, name: &str) -> bool {
        self.params.declared.contains_key(name)
    }

    pub fn param(&self, name: &str) -> Option<&'a [Value]> {
        self.params.get(name)?.values.as_deref()
    }

    /// Whether a bare identifier in an input, or one in the path of a load, is a variable.
    pub fn can_be_variable(&self, name: &str) -> bool {
        !has_capital(name) && !self.is_param(name)
    }

    /// Adds a variable, unless it is there already.
    pub fn bind(&mut self, word: Word<'s>) {
        if self.variable(word.text).is_some() {
            return;
        }
        if self.variables.len() < VARIABLES_MAX {
            self.variables.push(word.text);
        } else if self.reported.insert("") {
            self.error(Problem::new(word.span, format!("this rule has more than {VARIABLES_MAX} variables")));
        }
    }

    /// The variable or the constant that an identifier stands for.
    pub fn resolve(&mut self, word: Word<'s>, position: Position) -> Option<Op> {
        let name = word.text;
        let problem = match (self.variable(name), self.params.get(name)) {
            (Some(variable), _) if variable < self.visible => return Some(Op::Variable(variable)),
            (Some(_), _) => Some(
                Problem::new(word.span, format!("the variable `{name}` is not bound yet"))
                    .help("a binder may use the variables of inputs, and those of the binders to its left"),
            ),
            (None, Some(param)) => match param.values.as_deref() {
                Some([value]) => return Some(Op::Constant(value.clone())),
                Some(values) => Some(
                    Problem::new(
                        word.span,
                        format!(
                            "`{name}` is a list of {}, where one is needed",
                            count(values.len(), "value")
                        ),
                    )
                    .help(format!("run over it with `for x in {name}`")),
                ),
                None => None,
            },
            (None, None) if has_capital(name) && self.excused.contains(name) => None,
            (None, None) if self.reported.contains("") || self.report.is_full() => None,
            (None, None) => Some(self.unknown(word, position)),
        };
        self.sound = false;
        if let Some(problem) = problem.filter(|_| self.reported.insert(name)) {
            self.error(problem);
        }
        None
    }

    fn unknown(&self, word: Word<'s>, position: Position) -> Problem {
        let name = word.text;
        if let Some(declared) = self.params.declared.get(name) {
            return Problem::new(word.span, format!("the param `{name}` has no value yet"))
                .related(*declared, "declared here")
                .help("a default may use only the params above it");
        }
        let message = if has_capital(name) {
            format!("there is no param `{name}`")
        } else {
            format!("nothing binds the variable `{name}`")
        };
        let known = || self.variables.iter().copied().chain(self.params.names());
        // In a text, `$s_1` is often meant as `${s}_1`: either a known name starts this one, or it starts one.
        let run_on = known().find_map(|other| match (name.strip_prefix(other), other.strip_prefix(name)) {
            (Some(rest), _) if position == Position::Text && rest.starts_with('_') => Some((other, rest)),
            (_, Some(rest)) if position != Position::Text && rest.starts_with('_') => Some((name, rest)),
            _ => None,
        });
        let is_bare_in_loop = self.in_loop && position == Position::Alone && !has_capital(name);
        let help = match (run_on, closest(name, known()).filter(|_| !is_bare_in_loop || name.len() > 2)) {
            (Some((start, rest)), _) => {
                format!("`${start}{rest}` is one name; did you mean `${{{start}}}{rest}`?")
            }
            (None, Some(other)) => format!("did you mean `{other}`?"),
            _ if self.is_published && has_capital(name) => {
                format!("only the program's params are visible; text needs quotes, as in `'{name}'`")
            }
            _ if self.is_published && !self.in_loop => format!(
                "the publisher's variables are not visible, so write their values into the text; or use `for {name} in …`"
            ),
            _ if position == Position::Text && has_capital(name) => {
                format!("declare it with `param {name} = …;`; the environment is not read here")
            }
            _ if has_capital(name) => {
                format!("declare it with `param {name} = …;`, or write text in quotes: `'{name}'`")
            }
            _ if name == "round" => "`round` counts the rounds only inside a `while`".to_owned(),
            _ if self.in_loop => {
                format!("in a loop every variable but `round` needs a `for`, as in `for {name} in 0..N`")
            }
            _ if position == Position::Arithmetic => {
                format!("use `for`, or let it stand bare in an input, as in `Y.({name}+1) = X.{name}`")
            }
            _ if position == Position::Expression => {
                format!("bind it with `for {name} in …`, or bare in an input; text needs quotes")
            }
            _ if position == Position::Text => format!("bind it with `for {name} in …`, or bare in an input"),
            _ => format!(
                "write text in quotes, as `'{name}'`; or bind it with `for {name} in …`, or bare in an input"
            ),
        };
        Problem::new(word.span, message).help(help)
    }

    /// The expression as written, with `resolve` for its identifiers. It is empty if one has no meaning.
    pub fn unfolded(
        &mut self,
        expr: &syntax::Expr<'s>,
        mut resolve: impl FnMut(&mut Self, Word<'s>) -> Option<Op>,
    ) -> Expr {
        let op = |term: &Term<'s>| match *term {
            Term::Number(number) => Some(Op::Constant(Value::Int(number))),
            Term::String(word) => Some(Op::Constant(Value::text(word.text))),
            Term::Identifier(word) => resolve(self, word),
            Term::Negate => Some(Op::Negate),
            Term::Not => Some(Op::Not),
            Term::Binary(op) => Some(Op::Binary(op)),
        };
        // Going on past the first unknown identifier reports them all.
        let ops: Vec<_> = expr.terms.iter().map(op).collect();
        Expr(ops.into_iter().collect::<Option<_>>().unwrap_or_default())
    }

    /// The expression, folded to a constant if it has no variables. It is empty if it has an error.
    pub fn expr(&mut self, expr: &syntax::Expr<'s>, position: Position) -> Expr {
        let position = if expr.terms.len() == 1 { Position::Alone } else { position };
        let lowered = self.unfolded(expr, |scope, word| scope.resolve(word, position));
        if lowered.0.len() <= 1 || lowered.variables().next().is_some() {
            return lowered;
        }
        lowered.eval(&[]).map(Expr::constant).unwrap_or_else(|error| {
            self.error(eval_fault(expr.span, &error, ""));
            Expr(Vec::new())
        })
    }

    /// Like [`Self::expr`], for a place where text makes no sense.
    pub fn number(&mut self, expr: &syntax::Expr<'s>) -> Expr {
        let lowered = self.expr(expr, Position::Expression);
        if let (Some(_), Err(error)) = (lowered.as_constant(), lowered.eval_int(&[])) {
            self.error(eval_fault(expr.span, &error, ""));
        }
        lowered
    }

    /// The items of a list, or the values of the param that it names.
    pub fn list(&mut self, list: &List<'s>) -> Vec<Expr> {
        let param = list.as_identifier().and_then(|word| self.params.get(word.text));
        match param.and_then(|param| param.values.as_ref()) {
            Some(values) if !self.budget.spend(2 * values.len()) => Vec::new(),
            Some(values) => values.iter().cloned().map(Expr::constant).collect(),
            None => list.items.iter().map(|item| self.expr(item, Position::Expression)).collect(),
        }
    }

    /// The values of a list that may not depend on variables.
    pub fn constants(&mut self, list: &List<'s>) -> Option<Vec<Value>> {
        let items = self.list(list);
        if items.iter().any(|item| item.variables().next().is_some()) {
            self.error(
                Problem::unsupported(list.span, "a variable in this value")
                    .help("use numbers, strings and params"),
            );
        }
        items.iter().map(|item| item.as_constant().cloned()).collect()
    }

    /// A path or a quoted local name, with its params filled in.
    pub fn text(&mut self, word: Word<'s>) -> Text {
        let mut text = Text(Vec::new());
        for part in parts(word) {
            match part {
                Ok(Part::Literal(literal)) => push_literal(&mut text, literal),
                Ok(Part::Identifier(word)) => match self.resolve(word, Position::Text) {
                    Some(Op::Variable(variable)) => text.0.push(Piece::Variable(variable)),
                    Some(Op::Constant(value)) if self.budget.spend(4 * weight_of_value(&value)) => {
                        push_literal(&mut text, &value.to_string())
                    }
                    _ => {}
                },
                Err(problem) => self.error(problem),
            }
        }
        text
    }
}

/// Appends to a text so that no two literals are neighbours and none is empty.
pub fn push_literal(text: &mut Text, literal: &str) {
    match text.0.last_mut() {
        Some(Piece::Literal(last)) => last.push_str(literal),
        _ if literal.is_empty() => {}
        _ => text.0.push(Piece::Literal(literal.to_owned())),
    }
}

/// Splits a text at each `$name` and `${name}`. Any other `$` is literal.
pub fn parts(word: Word<'_>) -> impl Iterator<Item = Result<Part<'_>, Problem>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (at, &word.text[at..]);
        let Some(after) = rest.strip_prefix('$') else {
            at += rest.find('$').unwrap_or(rest.len());
            return (at > start).then(|| Ok(Part::Literal(&word.text[start..at])));
        };
        let brace = usize::from(after.starts_with('{'));
        let (name, after) = after[brace..].split_at(identifier_length(&after[brace..]));
        at += 1 + brace + name.len();
        if brace == 1 && (name.is_empty() || !after.starts_with('}')) {
            let problem = Problem::new(word.part(start, at), "this `${` is not followed by a name and `}`");
            return Some(Err(problem.help("write `${name}`; this text is not read by a shell")));
        }
        at += brace;
        let identifier = Word { text: name, span: word.part(start, at) };
        Some(Ok(if name.is_empty() { Part::Literal("$") } else { Part::Identifier(identifier) }))
    })
}
