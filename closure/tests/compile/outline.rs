//! A plan in a few lines, for snapshots.

use ride_closure::{Claim, Code, Expr, Op, Plan, Role, Rule, Segment, Template};

/// One line for each rule, indented by its level: `ID RESULTS = INPUTS <- FEEDERS @STRATUM FLAGS`. A family that is
/// made again after an `unlink` has a `'` for each earlier one of its spelling, and a hidden one starts with `~`.
pub fn outline(plan: &Plan) -> String {
    let line = |(id, rule): (usize, &Rule)| {
        let names = |names: &mut dyn Iterator<Item = &Template>| {
            names.map(|name| show(plan, rule, name)).collect::<Vec<_>>().join(" ")
        };
        let depth = std::iter::successors(rule.within, |&level| plan.rules[level].within).count();
        let mut line = format!("{id:<2} {}", "  ".repeat(depth));
        line += &match &rule.code {
            Code::Loop { end } => format!("while ..{end}"),
            _ if rule.results.is_empty() => "()".to_owned(),
            _ => names(&mut rule.results.iter().map(|result| &result.template)),
        };
        if !rule.alternatives.is_empty() {
            line += &format!(" = {}", names(&mut rule.inputs()));
        }
        if !rule.feeders.is_empty() {
            line +=
                &format!(" <- {}", rule.feeders.iter().map(|list| format!("{list:?}")).collect::<String>());
        }
        line += &format!(" @{}", rule.stratum);
        if let Code::Unlink(positions) = &rule.code {
            line += &format!(" unlink{positions:?}");
        }
        let flags = [
            (rule.recursive, " recursive"),
            (rule.is_standing(), " standing"),
            (rule.claim == Claim::Names, " names"),
            (rule.hidden, " hidden"),
        ];
        line.extend(flags.into_iter().filter(|(holds, _)| *holds).map(|(_, flag)| flag));
        line + "\n"
    };
    plan.rules.iter().enumerate().map(line).collect()
}

fn show(plan: &Plan, rule: &Rule, name: &Template) -> String {
    let spelling = &plan.families[name.family.0 as usize];
    let is_twin = |other: &u32| {
        plan.families[*other as usize] == *spelling
            && *plan.role(ride_closure::Family(*other)) != Role::Hidden
    };
    let family = match plan.role(name.family) {
        Role::Hidden if spelling.contains("unlink") => "~gate".to_owned(),
        Role::Hidden => format!("~{spelling}"),
        _ => format!("{spelling}{}", "'".repeat((0..name.family.0).filter(is_twin).count())),
    };
    let expr = |expr: &Expr| match &expr.0[..] {
        [Op::Constant(value)] => value.quoted(),
        [Op::Variable(variable)] => rule.variables[*variable].clone(),
        _ => "(…)".to_owned(),
    };
    let segment = |segment: &Segment| match segment {
        Segment::One(one) => format!(".{}", expr(one)),
        Segment::Range(start, end) => format!(".({}..{})", expr(start), expr(end)),
        Segment::Star => ".*".to_owned(),
    };
    family + &name.segments.iter().map(segment).collect::<String>()
}
