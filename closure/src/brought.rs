//! Plans that have no text: those by which a terminal brings blocks to an open job.

use crate::{Claim, Code, Expr, Family, Output, Piece, Plan, Role, Rule, Segment, Template, Text, Value};

impl Plan {
    /// For [blocks](Self::bring) that tell of what has happened.
    pub fn news(file: &str) -> Self {
        Self { file: file.to_owned(), is_news: true, ..Self::default() }
    }

    /// Adds a rule that makes this name of what is loaded from `path`. Without a path, the name is skipped.
    pub fn bring(&mut self, name: &str, segments: &[Value], path: Option<&str>) -> &mut Rule {
        let known = self.families.iter().position(|known| known == name);
        let family = Family(known.unwrap_or(self.families.len()) as _);
        self.families.extend(known.is_none().then(|| name.to_owned()));
        self.roles.insert(family, if name.starts_with('_') { Role::Closed } else { Role::Open });
        let literal = |text: &str| Text(vec![Piece::Literal(text.to_owned())]);
        let segments = segments.iter().cloned().map(Expr::constant).map(Segment::One).collect();
        let template = Template { family, segments };
        let at = self.rules.len();
        self.rules.push(Rule {
            title: name.to_owned(),
            results: vec![Output { template, optional: path.is_none(), local: literal(name) }],
            code: match path {
                Some(path) => Code::Load(literal(path)),
                None => Code::Shell { text: ":".to_owned(), files: Vec::new() },
            },
            claim: Claim::Names,
            hidden: path.is_some(),
            ..Rule::default()
        });
        &mut self.rules[at]
    }
}
