//! What stands inside a plan's loops.

use crate::{Code, Plan, Rule, RuleId, Template};

impl Rule {
    pub fn is_loop(&self) -> bool {
        matches!(self.code, Code::Loop { .. })
    }
}

impl Plan {
    /// A rule, and if it is a loop all those inside it.
    pub fn rules_within(&self, id: RuleId) -> &[Rule] {
        &self.rules[id..if let Code::Loop { end } = self.rules[id].code { end } else { id + 1 }]
    }

    pub fn results_within(&self, id: RuleId) -> impl Iterator<Item = &Template> {
        self.rules_within(id).iter().flat_map(|rule| &rule.results).map(|result| &result.template)
    }

    /// The rule of the plan's own level that this one is, or stands in.
    pub fn outermost(&self, id: RuleId) -> RuleId {
        std::iter::successors(Some(id), |&id| self.rules[id].within).last().unwrap_or(id)
    }
}
