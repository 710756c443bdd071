//! Where the parts of a rule stand in the text. Plans do not carry this; only diagnostics need it.

use crate::diagnostic::Problem;
use crate::sheet::Sheet;
use crate::source::Span;
use crate::{Binder, Binding, EvalError, Rule, RuleId, Value};

/// Each list runs parallel to the rule's own.
#[derive(Default)]
pub struct Places {
    pub results: Vec<Span>,
    /// One for each of [`Rule::inputs`].
    pub inputs: Vec<Span>,
    pub result_locals: Vec<Span>,
    pub input_locals: Vec<Span>,
    pub binders: Vec<Span>,
    pub filter: Span,
    pub code: Span,
    /// Whether the code runs in a folder, so that its locals must be distinct files.
    pub has_folder: bool,
    /// Whether the rule is free of errors so far. If not, only its names' patterns can be trusted, and an
    /// expression that could not be lowered is empty.
    pub sound: bool,
    /// The `unlink` whose clauses the rule has taken over.
    pub unlink: Option<RuleId>,
    /// Those that its `for` runs over.
    pub sheets: Vec<Sheet>,
}

impl Places {
    /// For a rule that the compiler adds to pass on the name at `span`.
    pub fn of_relay(span: Span, sound: bool) -> Self {
        Self { results: vec![span], inputs: vec![span], code: span, sound, ..Self::default() }
    }

    /// ` (row 3 of samples.csv)`, or nothing if the binding comes from no sheet.
    pub fn in_sheets(&self, binding: &[Option<Value>]) -> String {
        let row = |sheet: &Sheet| Some(format!("row {} of {}", sheet.row_of(binding)?, sheet.path));
        let rows: Vec<_> = self.sheets.iter().filter_map(row).collect();
        if rows.is_empty() { String::new() } else { format!(" ({})", rows.join(", ")) }
    }

    /// The error for a binding under which a bound or the `where` cannot be evaluated.
    pub fn clause_fault(&self, rule: &Rule, binding: &[Option<Value>], error: &EvalError) -> Problem {
        let fails = |binder: &Binder| match binder {
            Binder::Range { start, end, .. } => start.eval_int(binding).and(end.eval_int(binding)).is_err(),
            Binder::List { items, .. } => items.iter().any(|item| item.eval(binding).is_err()),
            Binder::Rows { .. } => false,
        };
        let Some(position) = rule.binders.iter().position(fails) else {
            return eval_fault(self.filter, error, &with_binding(rule, binding));
        };
        // The variables of this binder and later ones may still hold the values of an earlier binding.
        let mut binding = binding.to_vec();
        rule.binders[position..]
            .iter()
            .flat_map(Binder::variables)
            .for_each(|&variable| binding[variable] = None);
        eval_fault(self.binders[position], error, &with_binding(rule, &binding))
    }
}

/// `with` is the text of [`with_binding`].
pub fn eval_fault(span: Span, error: &EvalError, with: &str) -> Problem {
    let help = match error {
        EvalError::Text(_) => {
            "only plain digits, such as 7 but not 007, are a number; `==` and `<` compare texts"
        }
        EvalError::DivisionByZero => "keep the divisor from being 0, with other bounds or a `where`",
        _ => "integers lie between -9223372036854775808 and 9223372036854775807",
    };
    Problem::new(span, format!("{error}{with}")).help(help)
}

/// `, with i = 2, s = 'liver'`, or nothing if no variable is bound.
pub fn with_binding(rule: &Rule, binding: &[Option<Value>]) -> String {
    let bound = rule.variables.iter().zip(binding);
    let shown: Vec<_> =
        bound.filter_map(|(name, value)| Some(format!("{name} = {}", value.as_ref()?.quoted()))).collect();
    if shown.is_empty() { String::new() } else { format!(", with {}", shown.join(", ")) }
}

/// A binding under which a text renders as it could be written, with `${name}` for each variable. The values
/// are harmless and distinct, so what is wrong with a path under it is wrong under every binding.
pub fn stand_ins(rule: &Rule) -> Binding {
    rule.variables.iter().map(|name| Some(Value::text(&format!("${{{name}}}")))).collect()
}
