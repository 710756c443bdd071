//! Shapes that publish closures, and those with labels.
//!
//! An open name or a label that comes after a `*` or a `find` has fired is a race or a failure. So whatever makes
//! one reads only [early](Generator::early) families.

use super::shapes::{VARIABLES, blocks};
use super::{Axis, Draft, Family, Generator};

impl Generator {
    pub(super) fn growing_shape(&mut self) {
        match self.rng.u32(0..100) {
            0..20 => self.publisher(),
            20..31 => self.recursion(),
            31..37 => self.memo(),
            37..49 => self.pool(),
            49..57 => self.equals(),
            57..77 => self.repetition(),
            77..86 => self.reuse(),
            86..89 => self.use_and_unlink(),
            89..92 if self.troubled => self.refusal(),
            _ => self.labels(),
        }
    }

    /// The statements that `write` adds, as those of a publication, which sees no family but its own.
    pub(super) fn publication_text(&mut self, write: impl FnOnce(&mut Self)) -> String {
        let (families, context) = (std::mem::take(&mut self.families), self.context);
        (self.context.published, self.context.private, self.context.loops) = (true, true, 0);
        let text = self.quoted(write);
        (self.families, self.context) = (families, context);
        // The blanks are for its own publisher to fill in, not for one around that.
        if context.published { text.replace('$', "$$") } else { text }
    }

    /// A few closures that each publish a small program of private names, and hand a result on to it.
    pub(super) fn publisher(&mut self) {
        let input = self.pick(|family| blocks(&family.axes) <= 4).unwrap_or_else(|| self.grid(&[2]));
        let gathers = !input.axes.is_empty() && self.chance(35);
        let outer = &input.axes[..input.axes.len() - usize::from(gathers)];
        let variables = &VARIABLES[..outer.len()];
        let (scatters, hands) = (self.chance(25), self.chance(85));
        let entries = scatters.then_some(Axis { size: 3, text: false });
        let axes = Vec::from_iter(outer.iter().copied().chain(entries));
        let made = self.family("Handed", &axes, input.dense && !scatters);
        let beside = self.chance(30).then(|| self.twin("Beside", &made, outer, input.dense));
        let text = self.publication_text(|this| {
            let picks = this.chance(40);
            let parts = this.family("Part", &[Axis::numbers(3)], !picks);
            let given = if gathers { "@a0.*" } else { "@a0" }.to_owned();
            let given = [given].into_iter().chain(beside.as_ref().map(|_| "@r1".to_owned()));
            let draft = Draft { opaque: true, ..Draft::new(parts.at(&["i"]), given) };
            this.write(draft.over(format!("i in 0..{}", if picks { "$pick" } else { "3" })), &parts);
            for _ in 0..this.one_of(&[0, 1, 1, 2]) {
                this.private_shape();
            }
            if hands {
                let last = this.any();
                let draft =
                    Draft::new("@r0".to_owned(), [last.at(&vec!["*"; last.axes.len()])]).reading(&[&last]);
                this.write(if scatters { draft.scripted("entries=3".to_owned()) } else { draft }, &made);
            }
        });
        let star = if gathers { ".*" } else { "" };
        let mut draft = Draft::new(made.at(variables), [input.at(variables) + star]);
        draft.results[0] += if scatters { ".*" } else { "" };
        draft.results.extend(beside.map(|beside| beside.at(variables)));
        let words = format!("hands={} entries=3 stop={}", u32::from(hands), self.one_of(&[0, 0, 30]));
        self.write(draft.publishing(&words, text), &made);
    }

    fn private_shape(&mut self) {
        match self.rng.u32(0..100) {
            0..20 => self.repetition(),
            20..32 if self.context.quotes < 2 => self.reuse(),
            32..40 if self.context.quotes < 2 => self.publisher(),
            _ => self.matching_shape(),
        }
    }

    /// Code that publishes itself: as a tree whose results are handed back up, or as a chain.
    pub(super) fn recursion(&mut self) {
        let input = self.pick(|family| blocks(&family.axes) <= 3).unwrap_or_else(|| self.grid(&[]));
        let variables = &VARIABLES[..input.axes.len()];
        let made = self.family("Call", &input.axes, input.dense);
        let join = if made.numbers { "sum" } else { "cat" };
        let (depth, hands, text) = match self.rng.u32(0..5) {
            0 => (self.rng.u32(1..14), 1, "@r0 = @a0 : r0 = $self a0; ".to_owned()),
            1 => (self.rng.u32(1..14), 0, "_next = @r0 : r0 = $self a0; ".to_owned()),
            2 => {
                let calls = "_l = @a0 : r0 = $self a0; _r = _l : r0 = $self a0";
                (self.rng.u32(1..4), 1, format!("{calls}; @r0 = _l _r : r0 = system.{join} a0 a1; "))
            }
            roll => {
                let (end, all) = if roll == 3 { ("$pick", "*") } else { ("2", "(0..2)") };
                let split =
                    format!("_n.d = @a0 : r0 = '{} at=$tag' a0 for d in 0..{end}", self.words(made.numbers));
                let calls = "_f.d = _n.d : r0 = $self a0";
                (self.rng.u32(1..4), 1, format!("{split}; {calls}; @r0 = _f.{all} : r0 = system.{join} a0; "))
            }
        };
        let (words, stop) = (self.words(made.numbers), self.one_of(&[0, 0, 15]));
        let fail = if self.trouble(30) { " fail=10" } else { "" };
        let code = format!("'''{words} depth={depth} hands={hands} stop={stop}{fail} publish {text}'''");
        self.line(&format!("{} = {} : r0 = {code} a0", made.at(variables), input.at(variables)));
    }

    /// Fibonacci's recursion over open names, where each call is published twice and runs once.
    fn memo(&mut self) {
        let (is_mentioned, end) = (self.chance(50), self.rng.u32(3..9));
        let memo = self.public_name("Memo");
        let numbers = self.chance(60);
        let (words, join) = (self.words(numbers), if numbers { "sum" } else { "cat" });
        let calls = format!("{memo}.k : r0 = $self for k in $k - 2..$k");
        let join = format!("@r0 = {memo}.($k - 1) {memo}.($k - 2) : r0 = system.{join} a0 a1");
        let code = format!("r0 = '''{words} from=2 hands=1 publish {calls}; {join}; '''");
        if is_mentioned {
            self.open(&memo);
            self.line(&format!("{memo}.k : {code} for k in {}..{end}", end - 2));
            self.families.push(Family { name: memo, axes: vec![Axis::numbers(end)], dense: true, numbers });
        } else {
            let asked = self.declare("Ask", &[Axis::numbers(2); 2], true, numbers);
            self.line(&format!(
                "{}.(k - {1}).i : {code} for k in {1}..{end}, i in 0..2",
                asked.name,
                end - 2
            ));
        }
        self.exposed = true;
    }

    /// Publishers that fill an open family, which later shapes read.
    fn pool(&mut self) {
        let input = self.early(|family| family.axes.len() == 1 && blocks(&family.axes) <= 5);
        let (asked, picks) = (self.family("Ask", &input.axes, input.dense), self.chance(50));
        let pool = self.open_family("Pool", &[input.axes[0], Axis::numbers(3)], input.dense && !picks);
        let text = self.publication_text(|this| {
            let draft = Draft::new(pool.at(&["$i", "j"]), this.chance(60).then(|| "@a0".to_owned()));
            let draft = match this.rng.u32(0..4) {
                0 if picks => {
                    Draft { results: vec![pool.at(&["$i", "*"])], ..draft }.scripted("entries=3".to_owned())
                }
                _ => draft.over(format!("j in 0..{}", if picks { "$pick" } else { "3" })),
            };
            let keep = Some(this.chance(20));
            this.write(Draft { keep, ..draft }.reading(&[&input]), &pool);
        });
        self.write(Draft::new(asked.at(&["i"]), [input.at(&["i"])]).publishing("", text), &asked);
        let all = pool.at(&["*", "*"]);
        match self.rng.u32(0..8) {
            0..3 => self.pool_reader(&pool),
            3 | 4 => {
                let total = self.family("All", &[], true);
                self.write(Draft::new(total.name.clone(), [all]).reading(&[&pool]), &total);
                if self.trouble(40) {
                    let text = format!("{} : r0 = system.'calc 1'; ", pool.at(&["99", "0"]));
                    let late = self.family("TooLate", &[], true);
                    self.write(Draft::new(late.name.clone(), [total.name]).publishing("", text), &late);
                }
            }
            _ => {}
        }
    }

    /// Published closures that read an open family, whenever its blocks come.
    fn pool_reader(&mut self, pool: &Family) {
        let (made, echo) = (self.family("Drawn", &[Axis::numbers(2)], true), self.public_name("Echo"));
        let roll = self.rng.u32(0..3);
        let text = self.publication_text(|this| {
            let (result, input) = match roll {
                0 if pool.dense && !pool.axes[0].text => ("@r0".to_owned(), pool.at(&["0", "(0..3)"])),
                0 | 1 => ("@r0".to_owned(), pool.at(&["*", "*"])),
                _ => {
                    // Both publishers have this standing query, so its closures are equal.
                    this.context.published = false;
                    (format!("{echo}.m.n"), pool.at(&["m", "n"]))
                }
            };
            this.write(Draft::new(result, [input]).reading(&[pool]), &made);
        });
        let draft = Draft::new(made.at(&["i"]), []).over("i in 0..2".to_owned());
        self.write(draft.publishing(if roll < 2 { "hands=1" } else { "" }, text), &made);
    }

    /// Publishers that want the same open names: from equal closures, or from rivals.
    fn equals(&mut self) {
        let (size, is_mentioned, clash) = (self.rng.u32(2..7), self.chance(50), self.trouble(50));
        let table = Family {
            name: self.public_name("Table"),
            axes: vec![Axis::numbers(3)],
            dense: true,
            numbers: self.chance(50),
        };
        let statement = self.quoted(|this| {
            let draft = Draft::new(table.at(&["j"]), []).over("j in FIRST..3".to_owned());
            this.write(if clash { draft.scripted("for=$i".to_owned()) } else { draft }, &table);
        });
        let asked = self.family("Ask", &[Axis::numbers(size)], true);
        let hands = self.chance(60);
        let reader = self.publication_text(|this| {
            let result = if hands { "@r0" } else { "_read" }.to_owned();
            this.write(Draft::new(result, [table.at(&["($i % 3)"])]).reading(&[&table]), &asked);
        });
        let text = statement.replace("FIRST", "$i % 3") + &reader;
        let draft = Draft::new(asked.at(&["i"]), []).over(format!("i in 0..{size}"));
        self.write(draft.publishing(if hands { "hands=1" } else { "" }, text), &asked);
        if is_mentioned {
            self.open(&table.name);
            if self.chance(50) {
                self.line(statement.replace("FIRST", "1").replace("$i", "0").trim_end_matches("; "));
            }
            self.families.push(table);
        }
        self.exposed = true;
    }

    /// A publisher whose text is refused.
    fn refusal(&mut self) {
        let (closed, made) = (self.any().name, self.family("Refused", &[], true));
        let texts = [
            ("", "_a : ; ".to_owned()),
            ("", "() = @r0 : home.'save planted'; ".to_owned()),
            ("", "_a : 'sim'; _a : 'sim'; ".to_owned()),
            (" hands=1", "_a : 'sim'; ".to_owned()),
            (
                "",
                if self.exposed || self.is_open {
                    "_a = _b : 'sim'; ".to_owned()
                } else {
                    format!("{closed}.77 : 'sim'; ")
                },
            ),
        ];
        let ((hands, text), words) = (self.one_of(&texts), self.words(made.numbers));
        self.line(&format!("{} : r0 = '''{words}{hands} publish {text}'''", made.name));
    }

    fn labels(&mut self) {
        for _ in 0..self.rng.u32(1..3) {
            let input = self.early(|family| blocks(&family.axes) <= 12);
            let variables = &VARIABLES[..input.axes.len()];
            let made = self.family("Tagged", &input.axes, input.dense);
            let mut draft = Draft::new(made.at(variables), [input.at(variables)]).reading(&[&input]);
            draft = match self.rng.u32(0..5) {
                0 => draft.scripted("hot=60".to_owned()),
                1 | 2 => draft.scripted("hot=40".to_owned()).labelled("frame"),
                3 => {
                    let text =
                        self.publication_text(|this| this.write(Draft::new("@r0".to_owned(), []), &made));
                    draft.publishing("hands=1", text).labelled("frame handed")
                }
                _ => draft.labelled(if variables.is_empty() { "soup" } else { "hot soup $i" }),
            };
            self.write(draft, &made);
        }
        self.labelled = true;
    }

    pub(super) fn search(&mut self) {
        let queries =
            ["frame", "hot", "frame AND hot", "frame hot", "soup OR step", "frame -hot", "1", "nothing"];
        let (query, made) = (self.one_of(&queries), self.family("Found", &[], true));
        let draft = Draft::new(made.name.clone(), [format!("find.'{query}'")]);
        self.write(Draft { opaque: true, ..draft }, &made);
    }
}
