//! One rule, cut out of its plan so that it can travel alone.

use rustc_hash::FxHashMap;

use crate::{CodeFile, Family, Plan, Role, Rule, RuleId};

impl Plan {
    /// A plan of only this rule, which is no loop, and the original of each of its families. It has no feeders, and
    /// is `within` loop 0 only to say that it has `round`. Code files keep their positions.
    pub fn extract(&self, rule: RuleId) -> (Plan, Vec<Family>) {
        let whole = &self.rules[rule];
        let mut rule = Rule {
            line: whole.line,
            title: whole.title.clone(),
            variables: whole.variables.clone(),
            binders: whole.binders.clone(),
            filter: whole.filter.clone(),
            results: whole.results.clone(),
            alternatives: whole.alternatives.clone(),
            input_locals: whole.input_locals.clone(),
            code: whole.code.clone(),
            equivalents: whole.equivalents.clone(),
            params: whole.params.clone(),
            options: whole.options.clone(),
            claim: whole.claim,
            feeders: vec![Vec::new(); whole.inputs().count()],
            stratum: 0,
            recursive: false,
            within: whole.within.map(|_| 0),
            gate: whole.gate,
            hidden: whole.hidden,
        };
        let (mut originals, mut renumbered) = (Vec::new(), FxHashMap::default());
        let results = rule.results.iter_mut().map(|result| &mut result.template);
        for template in results.chain(rule.alternatives.iter_mut().flatten()) {
            template.family = *renumbered.entry(template.family).or_insert_with(|| {
                originals.push(template.family);
                Family(originals.len() as u32 - 1)
            });
        }
        let roles = (0..).map(Family).zip(originals.iter().map(|&family| self.role(family).clone()));
        let without_params = |file: &CodeFile| CodeFile {
            name: file.name.clone(),
            path: file.path.clone(),
            params: Vec::new(),
            is_only_named: file.is_only_named,
        };
        let plan = Plan {
            file: self.file.clone(),
            families: originals.iter().map(|family| self.families[family.0 as usize].clone()).collect(),
            rules: vec![rule],
            code_files: self.code_files.iter().map(without_params).collect(),
            roles: roles.filter(|(_, role)| *role != Role::Closed).collect(),
            params: Vec::new(),
            is_open: false,
            is_news: false,
        };
        (plan, originals)
    }
}
