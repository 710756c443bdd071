//! The parts of a rule, spelt again as a program would. Params have become their values.

use ride_closure::{BinaryOp, Binder, Code, Expr, Op, Piece, Plan, Role, Rule, Segment, Template, Text};

/// How tightly an operand binds that needs no parentheses anywhere.
const ATOM: u8 = 8;
const PREFIX: u8 = 7;
const VALUES_SHOWN_MAX: usize = 3;

pub fn name(plan: &Plan, rule: &Rule, template: &Template) -> String {
    if let Role::Find(query) = plan.role(template.family) {
        return format!("find.'{query}'");
    }
    let segment = |segment: &Segment| match segment {
        Segment::One(one) => operand(spell(one, rule), ATOM),
        Segment::Range(start, end) => format!("({}..{})", spell(start, rule).0, spell(end, rule).0),
        Segment::Star => "*".to_owned(),
    };
    let family = plan.families[template.family.0 as usize].clone();
    template.segments.iter().fold(family, |name, next| name + "." + &segment(next))
}

pub fn code(code: &Code, rule: &Rule) -> String {
    match code {
        Code::Shell { text, .. } | Code::Program { name: text, .. } => text.clone(),
        Code::Call { executor, text, .. } => format!("{executor}.'{text}'"),
        Code::Link => "system.link".to_owned(),
        Code::Cat => "system.cat".to_owned(),
        Code::Sum => "system.sum".to_owned(),
        Code::Calc(expr) => format!("calc {}", spell(expr, rule).0),
        Code::Load(text) => {
            format!("{} {}", if rule.options.in_place { "link" } else { "load" }, path(text, rule))
        }
        Code::Save(text) => format!("save {}", path(text, rule)),
        Code::Unlink(_) | Code::Loop { .. } => rule.title.clone(),
    }
}

/// Its `for` and `where`.
pub fn clauses(rule: &Rule) -> String {
    let binder = |binder: &Binder| {
        let names = Vec::from_iter(binder.variables().iter().map(|&variable| &*rule.variables[variable]));
        match binder {
            Binder::Range { start, end, .. } => {
                format!("{} in {}..{}", names[0], spell(start, rule).0, spell(end, rule).0)
            }
            Binder::List { items, .. } => {
                let items = Vec::from_iter(items.iter().map(|item| spell(item, rule).0));
                format!("{} in ({})", names[0], items.join(", "))
            }
            // The files may only be absent.
            Binder::Rows { rows, .. } if rows.is_empty() => format!("each {}", names.join(", ")),
            Binder::Rows { rows, .. } if names.len() == 1 && rows.len() <= VALUES_SHOWN_MAX => {
                format!(
                    "{} in ({})",
                    names[0],
                    Vec::from_iter(rows.iter().map(|row| row[0].quoted())).join(", ")
                )
            }
            Binder::Rows { rows, .. } => format!("{} ({}×)", names.join(", "), rows.len()),
        }
    };
    let binders = Vec::from_iter(rule.binders.iter().map(binder)).join(", ");
    let clauses = [
        (!binders.is_empty()).then(|| format!("for {binders}")),
        match rule.keeps(&[]) {
            Ok(is_on) => (!is_on).then(|| "switched off".to_owned()),
            Err(_) => rule.filter.as_ref().map(|filter| format!("where {}", spell(filter, rule).0)),
        },
        rule.options.fanin.map(|fanin| format!("with fanin = {fanin}")),
    ];
    Vec::from_iter(clauses.into_iter().flatten()).join(" ")
}

fn path(Text(pieces): &Text, rule: &Rule) -> String {
    let runs_on = |next: Option<&Piece>| matches!(next, Some(Piece::Literal(text)) if text.starts_with(|c: char| c.is_alphanumeric() || c == '_'));
    let piece = |(position, piece): (usize, &Piece)| match piece {
        Piece::Literal(text) => text.clone(),
        Piece::Variable(variable) if runs_on(pieces.get(position + 1)) => {
            format!("${{{}}}", rule.variables[*variable])
        }
        Piece::Variable(variable) => format!("${}", rule.variables[*variable]),
    };
    pieces.iter().enumerate().map(piece).collect()
}

/// Also tells how tightly it binds. In a `calc`, the inputs follow the variables.
fn spell(Expr(ops): &Expr, rule: &Rule) -> (String, u8) {
    let mut stack = Vec::new();
    for op in ops {
        let mut pop = |least| operand(stack.pop().unwrap_or_default(), least);
        let spelt = match op {
            Op::Constant(value) => {
                (value.quoted(), if value.as_int().is_some_and(|n| n < 0) { PREFIX } else { ATOM })
            }
            Op::Variable(variable) => match variable.checked_sub(rule.variables.len()) {
                Some(input) => (path(&rule.input_locals[input], rule), ATOM),
                None => (rule.variables[*variable].clone(), ATOM),
            },
            Op::Negate => (format!("-{}", pop(PREFIX)), PREFIX),
            Op::Not => (format!("!{}", pop(PREFIX)), PREFIX),
            Op::Binary(op) => {
                let (mark, tightness) = (mark(*op), op.precedence());
                let (right, left) = (pop(tightness + 1), pop(tightness));
                (format!("{left}{mark}{right}"), tightness)
            }
        };
        stack.push(spelt);
    }
    stack.pop().unwrap_or_default()
}

fn operand((text, tightness): (String, u8), least: u8) -> String {
    if tightness < least { format!("({text})") } else { text }
}

fn mark(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Multiply => "*",
        BinaryOp::Divide => "/",
        BinaryOp::Remainder => "%",
        BinaryOp::Add => "+",
        BinaryOp::Subtract => "-",
        BinaryOp::Less => " < ",
        BinaryOp::LessOrEqual => " <= ",
        BinaryOp::Greater => " > ",
        BinaryOp::GreaterOrEqual => " >= ",
        BinaryOp::Equal => " == ",
        BinaryOp::NotEqual => " != ",
        BinaryOp::And => " && ",
        BinaryOp::Or => " || ",
    }
}
