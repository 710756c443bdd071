//! Shapes with `while` and `unlink`.

use super::{Axis, Draft, Family, Generator};

/// What the statements of a body have to work with.
#[derive(Clone)]
struct Body {
    counter: Family,
    /// Carried, and without segments.
    state: Family,
    /// What can be read without a variable, and whether that is a number.
    readable: Vec<(String, bool)>,
}

impl Generator {
    pub(super) fn repetition(&mut self) {
        let is_labelled = self.is_plain() && self.chance(15);
        // What a `find` sees must not wait for a `*` over an open family.
        let outside = if is_labelled { self.grid(&[3]) } else { self.row() };
        let counter = self.counter();
        let state = self.family("State", &[], true);
        let seed = self.chance(50).then(|| outside.at(&["0"]));
        self.write(Draft::new(state.name.clone(), seed).reading(&[&outside]).unkept(), &state);
        let size = self.rng.u32(2..5);
        let cells = self.chance(50).then(|| self.family("Cell", &[Axis::numbers(size)], true));
        if let Some(cells) = &cells {
            self.write(Draft::new(cells.at(&["i"]), []).over(format!("i in 0..{size}")).unkept(), cells);
        }
        if self.chance(25) {
            let first = self.family("First", &[], true);
            self.write(Draft::new(first.name.clone(), [state.name.clone()]).reading(&[&state]), &first);
        }
        let readable = vec![(state.name.clone(), state.numbers), (outside.at(&["0"]), outside.numbers)];
        let body = Body { counter, state, readable };
        // A second loop goes on from the last values of the first.
        for _ in 0..self.one_of(&[1, 1, 1, 1, 2]) {
            let rounds =
                if self.is_plain() && self.chance(6) { 25 } else { self.one_of(&[0, 1, 2, 3, 3, 5]) };
            let condition = self.condition(&body, rounds);
            self.looping(&condition, |this| {
                let mut body = body.clone();
                cells.iter().for_each(|cells| this.sweep(cells, &mut body));
                for _ in 0..this.rng.u32(0..3) {
                    this.round_shape(&mut body, &outside);
                }
                if is_labelled {
                    let frame = this.family("Frame", &[], true);
                    let name = if this.chance(70) { frame.at(&["round"]) } else { frame.name.clone() };
                    let draft = this.draft_from(name, &body).labelled("frame step $round");
                    this.write(draft, &frame);
                }
                if rounds < 6 && this.chance(30) {
                    this.nest(&mut body);
                } else {
                    this.step(&body, true);
                }
                this.count(&body.counter);
            });
        }
        self.labelled |= is_labelled;
    }

    fn counter(&mut self) -> Family {
        let counter = self.declare("Count", &[], true, true);
        self.line(&format!("{} : r0 = system.'calc 0'", counter.name));
        counter
    }

    fn count(&mut self, counter: &Family) {
        self.line(&format!("{0} = {0} : r0 = system.'calc a0 + 1' a0", counter.name));
    }

    fn condition(&mut self, body: &Body, rounds: u32) -> String {
        let (go, words) = (self.fresh_name("Go"), self.words(true));
        match self.rng.u32(0..10) {
            0..4 => format!("{go} = {} : r0 = system.'calc a0 < {rounds}' a0", body.counter.name),
            4 | 5 => format!("{go} : r0 = system.'calc round < {rounds}'"),
            6 => format!("{go}? : r0 = '{words} rounds={rounds} skip=20'"),
            7 if self.trouble(40) => format!("{go} : r0 = '{words} large=100'"),
            _ => format!("{go} = {} : r0 = '{words} rounds={rounds} zero=10' a0", body.state.name),
        }
    }

    /// Writes a loop. The families that its body declares are forgotten after it.
    fn looping(&mut self, condition: &str, body: impl FnOnce(&mut Self)) {
        let (indent, families) = ("  ".repeat(self.context.loops), self.families.len());
        self.text += &format!("{indent}while ({condition}) (\n");
        let start = self.text.len();
        let outer = self.context;
        (self.context.loops, self.context.repeated) = (outer.loops + 1, true);
        body(self);
        self.context = outer;
        self.families.truncate(families);
        // Only an inner loop makes the order of a body's statements matter.
        if !self.text[start..].contains("while (") && self.chance(50) {
            let body = self.text.split_off(start);
            let mut lines = Vec::from_iter(body.split_inclusive('\n'));
            self.rng.shuffle(&mut lines);
            self.text += &lines.concat();
        }
        self.text += &format!("{indent})\n");
    }

    fn draft_from(&mut self, result: String, body: &Body) -> Draft {
        let inputs = Vec::from_iter((0..self.rng.u32(1..3)).map(|_| self.one_of(&body.readable)));
        let opaque = inputs.iter().any(|(_, is_number)| !is_number);
        Draft { opaque, ..Draft::new(result, inputs.into_iter().map(|(name, _)| name)) }
    }

    /// Sets the state for the next round, in some rounds or all. With other makers, `keep` would leave it open which
    /// value is kept.
    fn step(&mut self, body: &Body, is_sole: bool) {
        let mut draft = self.draft_from(body.state.name.clone(), body);
        if is_sole && self.chance(20) {
            draft.keep = Some(true);
        } else if !is_sole {
            draft = draft.unkept();
        }
        match self.rng.u32(0..8) {
            0 => draft = draft.only(self.one_of(&["round % 2 == 0", "round > 1"]).to_owned()),
            1 => {
                draft.results[0].push('?');
                draft = draft.scripted("skip=50".to_owned());
            }
            2 | 3 if self.context.quotes == 0 => {
                let text = self.publication_text(|this| {
                    let inner = this.family("Inner", &[], true);
                    this.write(
                        Draft { opaque: true, ..Draft::new(inner.name.clone(), ["@a0".to_owned()]) },
                        &inner,
                    );
                    this.write(
                        Draft::new("@r0".to_owned(), [inner.name.clone()]).reading(&[&inner]),
                        &body.state,
                    );
                });
                draft = draft.publishing("hands=1 stop=20", text);
            }
            _ => {}
        }
        self.write(draft, &body.state);
    }

    /// Makes a carried family again from its neighbours, but perhaps for its first block.
    fn sweep(&mut self, cells: &Family, body: &mut Body) {
        let size = cells.axes[0].size;
        let range = format!("i in {}..{size}", self.rng.u32(0..2));
        let inputs = [cells.at(&[format!("((i + {}) % {size})", size - 1)]), cells.at(&["i"])];
        let mut draft = Draft::new(cells.at(&["i"]), inputs).reading(&[cells]).over(range.clone());
        if self.chance(50) {
            let next = self.family("Next", &cells.axes, true);
            self.write(Draft { results: vec![next.at(&["i"])], ..draft }, &next);
            draft = Draft::new(cells.at(&["i"]), [next.at(&["i"])]).reading(&[&next]).over(range);
        }
        self.write(draft, cells);
        body.readable.push((cells.at(&[format!("(0..{size})")]), cells.numbers));
        body.readable.push((cells.at(&[(size - 1).to_string()]), cells.numbers));
    }

    /// Makes something that lasts one round.
    fn round_shape(&mut self, body: &mut Body, outside: &Family) {
        let made = self.family("Turn", &[], true);
        let mut name = made.name.clone();
        match self.rng.u32(0..10) {
            0 | 1 if !self.context.published => {
                let (input, path) = (body.state.name.clone(), self.fresh_name("round"));
                let filter = self.one_of(&["", "", " where round != 1"]);
                return self.line(&format!("() = {input} : home.'save {path}_${{round}}'{filter}"));
            }
            2 => {
                let no = self.twin("Not", &made, &[], true);
                let results = vec![format!("{name}?"), format!("{}?", no.name)];
                let branch = Draft { results, ..self.draft_from(String::new(), body) };
                self.write(branch.scripted("skip=40".to_owned()), &made);
                let either = self.family("Either", &[], true);
                let groups = vec![vec![name], vec![no.name]];
                self.write(
                    Draft { groups, ..Draft::new(either.name.clone(), []) }.reading(&[&made]),
                    &either,
                );
                return body.readable.push((either.name, either.numbers));
            }
            3 => {
                let draft = self.draft_from(made.at(&["i"]), body);
                self.write(draft.over("i in 0..round % 3 + 1".to_owned()), &made);
                name = made.at(&["(0..round % 3 + 1)"]);
            }
            4 => {
                // Past the row's end, the closure is stuck.
                let end = outside.axes[0].size + u32::from(self.trouble(60));
                let input = outside.at(&[format!("(round % {end})")]);
                self.write(Draft::new(name.clone(), [input]).reading(&[outside]), &made);
            }
            5 if self.context.quotes < 2 => {
                let draft = self.draft_from(name.clone(), body);
                self.write(draft.unkept(), &made);
                let after = self.family("After", &[], true);
                self.unlinking(std::slice::from_ref(&name), &[], "", |this| {
                    let draft = this.draft_from(name.clone(), body);
                    this.write(draft.unkept(), &made);
                    this.write(Draft::new(after.name.clone(), [name.clone()]).reading(&[&made]), &after);
                });
                body.readable.push((after.name, after.numbers));
            }
            roll => {
                name = if roll < 8 { made.at(&["round"]) } else { name };
                let draft = self.draft_from(name.clone(), body);
                self.write(draft, &made);
            }
        }
        body.readable.push((name, made.numbers));
    }

    /// An inner loop that carries the state too, with a statement above or below it that may make the state.
    fn nest(&mut self, body: &mut Body) {
        let (order, counter, go) = (self.rng.u32(0..3), self.counter(), self.fresh_name("Go"));
        if order == 0 {
            self.step(body, false);
        }
        let end = self.one_of(&["0", "2", "2", "a1 % 3"]);
        let condition =
            format!("{go} = {} {} : r0 = system.'calc a0 < {end}' a0 a1", counter.name, body.counter.name);
        // In there, `round` is another number.
        let mut inner = Body { counter: counter.clone(), ..body.clone() };
        inner.readable.retain(|(name, _)| !name.contains("round"));
        inner.readable.push((counter.name.clone(), true));
        self.looping(&condition, |this| {
            this.step(&inner, false);
            this.count(&counter);
        });
        let below = self.family("Below", &[], true);
        let draft = Draft::new(below.name.clone(), [body.state.name.clone(), counter.name]);
        self.write(draft.reading(&[&body.state]), &below);
        if order == 1 {
            body.readable.push((below.name, below.numbers));
            self.step(body, false);
        }
    }

    /// Writes an `unlink` of `listed` that also waits for `others`.
    fn unlinking(
        &mut self,
        listed: &[String],
        others: &[String],
        clause: &str,
        statements: impl FnOnce(&mut Self),
    ) {
        let (quote, listed) = (self.quote(), listed.join(" "));
        let statements = self.quoted(statements);
        let text = if statements.is_empty() { listed.clone() } else { format!("{listed}; {statements}") };
        self.line(&format!(
            "() = {listed} {} : system.{quote}unlink {text}{quote}{clause}",
            others.join(" ")
        ));
    }

    pub(super) fn reuse(&mut self) {
        let (size, input) = (self.rng.u32(2..5), self.row());
        let old = self.family("Old", &[Axis::numbers(size)], true);
        let draft = Draft::new(old.at(&["i"]), [input.at(&["0"])]).reading(&[&input]);
        let keep = Some(!self.context.published && self.chance(25));
        self.write(Draft { keep, ..draft }.over(format!("i in 0..{size}")), &old);
        let done = self.family("Done", &[], true);
        self.write(Draft::new(done.name.clone(), [old.at(&["0"])]).reading(&[&old]), &done);
        let again = |name| Draft::new(name, [done.name.clone()]).reading(&[&done]);
        let others = [done.name.clone()];
        match self.rng.u32(0..7) {
            0 => {
                let all = self.one_of(&["*".to_owned(), format!("(1..{size})")]);
                self.unlinking(&[old.at(&[all])], &others, "", |_| {});
            }
            1 | 2 => {
                let out = self.family("Anew", &old.axes, true);
                let clause = self.one_of(&[String::new(), format!(" for i in 0..{size}")]);
                self.unlinking(&[old.at(&["i"])], &others, &clause, |this| {
                    this.write(again(old.at(&["i"])), &old);
                    this.write(Draft::new(out.at(&["i"]), [old.at(&["i"])]).reading(&[&old]), &out);
                });
            }
            roll => {
                // The gathers have new blocks and old ones.
                let (out, listed) = (self.family("Anew", &[], true), old.at(&["0"]));
                let all = old.at(&[self.one_of(&["*".to_owned(), format!("(0..{size})")])]);
                self.unlinking(std::slice::from_ref(&listed), &others, "", |this| {
                    this.write(again(listed.clone()), &old);
                    let last = |this: &mut Self| {
                        this.write(Draft::new(out.name.clone(), [all]).reading(&[&old]), &out)
                    };
                    if roll == 3 && this.context.quotes < 2 {
                        this.unlinking(std::slice::from_ref(&listed), &[], "", |this| {
                            this.write(again(listed.clone()), &old);
                            this.write(Draft::new(out.name.clone(), [listed.clone()]).reading(&[&old]), &out);
                        });
                    } else {
                        last(this);
                    }
                    match roll {
                        4 => this.repetition(),
                        5 => this.map(),
                        _ => {}
                    }
                });
            }
        }
    }

    /// A published closure reads an open block before its `unlink`, or after, which fails.
    pub(super) fn use_and_unlink(&mut self) {
        let (gone, is_late) = (self.open_family("Gone", &[], true), self.trouble(70));
        self.families.pop();
        self.write(Draft::new(gone.name.clone(), []), &gone);
        let [used, after] = ["Used", "After"].map(|stem| self.family(stem, &[], true));
        let text = self.publication_text(|this| {
            this.write(Draft::new("@r0".to_owned(), [gone.name.clone()]).reading(&[&gone]), &used);
        });
        let user = Draft::new(used.name.clone(), is_late.then(|| after.name.clone()));
        self.write(user.publishing("hands=1", text), &used);
        let others = Vec::from_iter((!is_late).then(|| used.name.clone()));
        self.unlinking(std::slice::from_ref(&gone.name), &others, "", |this| {
            this.write(Draft::new(after.name.clone(), []), &after);
        });
    }
}
