//! The shapes that generated programs are made of.

use super::{Axis, BLOCKS_MAX, Draft, Family, Generator};

/// `k` is left out: it is the step of a recurrence, which the word `until` of simulated code reads.
pub const VARIABLES: [&str; 6] = ["i", "j", "m", "n", "p", "q"];

/// Leaves a variable or two for a shape to add to those of its input.
const AXES_MAX: usize = 4;

pub fn blocks(axes: &[Axis]) -> u32 {
    axes.iter().map(|axis| axis.size).product()
}

/// The variables of a statement under construction, each with the values that it takes.
#[derive(Default)]
struct Scope(Vec<Axis>);

impl Scope {
    fn add(&mut self, axis: Axis) -> String {
        self.0.push(axis);
        VARIABLES[self.0.len() - 1].to_owned()
    }

    fn has_room(&self, axis: Axis) -> bool {
        self.0.len() < AXES_MAX && blocks(&self.0) * axis.size <= BLOCKS_MAX
    }

    fn names(&self) -> &'static [&'static str] {
        &VARIABLES[..self.0.len()]
    }

    fn having(&self, fits: impl Fn(Axis) -> bool) -> Vec<(&'static str, Axis)> {
        VARIABLES.into_iter().zip(self.0.iter().copied()).filter(|(_, axis)| fits(*axis)).collect()
    }
}

impl Generator {
    pub(super) fn shape(&mut self) {
        match self.rng.u32(0..100) {
            0 if !self.is_open && self.chance(40) => self.bulk(),
            0..8 => self.source(),
            8..17 => self.map(),
            17..24 => self.ranged_map(),
            24..40 => self.join(),
            40..44 => self.neighbours(),
            44..46 => self.triangles(),
            46..53 => self.recurrence(),
            53..56 => self.fold(),
            56..59 => self.stencil(),
            59..67 => self.alternatives(),
            67..82 => self.gather(),
            82..88 => self.scatter(),
            88..94 => self.overlap(),
            94..96 => self.late_load(),
            _ if self.troubled => self.dead_end(),
            _ => self.save(),
        }
    }

    /// A shape that any text may have.
    pub(super) fn matching_shape(&mut self) {
        let shapes = [
            Self::map,
            Self::ranged_map,
            Self::join,
            Self::neighbours,
            Self::recurrence,
            Self::fold,
            Self::alternatives,
            Self::gather,
            Self::scatter,
        ];
        self.one_of(&shapes)(self);
    }

    pub(super) fn grid(&mut self, sizes: &[u32]) -> Family {
        let axes: Vec<_> = sizes.iter().map(|&size| Axis::numbers(size)).collect();
        let made = self.family("Grid", &axes, true);
        let mut draft = Draft::new(made.at(&VARIABLES[..sizes.len()]), []);
        for (variable, size) in VARIABLES.iter().zip(sizes) {
            let mut end = size.to_string();
            if self.context.quotes + self.context.loops == 0 && self.chance(15) {
                end = format!("N{}{variable}", self.names);
                self.line(&format!("param {end} = {size}"));
            }
            draft = draft.over(format!("{variable} in 0..{end}"));
        }
        self.write(draft, &made);
        made
    }

    pub(super) fn source(&mut self) {
        let (long, short) = (self.rng.u32(1..13), self.rng.u32(1..5));
        let words = Axis { size: 3, text: true };
        let (made, draft) = match self.rng.u32(0..12) {
            0 => return drop(self.grid(&[])),
            1..5 => return drop(self.grid(&[long])),
            5 | 6 => return drop(self.grid(&[short, long.div_ceil(3)])),
            7 => {
                let made = self.family("Wedge", &[Axis::numbers(short + 1); 2], false);
                let bounds =
                    self.one_of(&["0..i".to_owned(), format!("i..{short}"), "i / 2..i + 1".to_owned()]);
                let draft = Draft::new(made.at(&["i", "j"]), []).over(format!("i in 0..{}", short + 1));
                (made, draft.over(format!("j in {bounds}")))
            }
            8 => {
                let made = self.family("Listed", &[words, Axis::numbers(short)], true);
                let draft =
                    Draft::new(made.at(&["i", "j"]), []).over("i in ('liver', 'a b', '007')".to_owned());
                (made, draft.over(format!("j in 0..{short}")))
            }
            9 | 10 => {
                let made = self.family("Sparse", &[Axis::numbers(long)], false);
                let filter = self.one_of(&["i % 3 != 1", "i > 2 || i == 0", "!(i % 2)", "i < 0"]).to_owned();
                let draft = Draft::new(made.at(&["i"]), []).over(format!("i in 0..{long}")).only(filter);
                (made, draft)
            }
            _ => {
                let made = self.family("File", &[words], true);
                let folder = if made.numbers { "small" } else { "large" };
                for file in ["liver", "a b", "007"] {
                    self.host.insert(&format!("{folder}/{file}.txt"), "");
                }
                return self.line(&format!("{} : home.'load {folder}/$i.txt'", made.at(&["i"])));
            }
        };
        self.write(draft, &made);
    }

    /// Ranges long enough for sites to split them even where code takes no time. Later shapes see only their gather.
    fn bulk(&mut self) {
        let size = self.rng.u32(1100..1500);
        let beside = self.pick(|family| blocks(&family.axes) <= 6).unwrap_or_else(|| self.grid(&[2]));
        let [first, second] =
            ["Bulk", "Mass"].map(|stem| self.declare(stem, &[Axis::numbers(size)], true, true));
        self.families.truncate(self.families.len() - 2);
        let range = format!("i in 0..{size}");
        self.write(Draft::new(first.at(&["i"]), []).over(range.clone()), &first);
        let index = self.index("i", Axis::numbers(size), size);
        let other = [first.at(&[index]), first.at(&["0"]), beside.at(&vec!["*"; beside.axes.len()])];
        let mut draft =
            Draft::new(second.at(&["i"]), [first.at(&["i"]), self.one_of(&other)]).reading(&[&beside]);
        draft.binders.extend(self.chance(50).then_some(range));
        self.write(draft, &second);
        let made = self.family("All", &[], true);
        let all = self.one_of(&["*".to_owned(), format!("(0..{size})")]);
        self.write(Draft::new(made.name.clone(), [second.at(&[all])]), &made);
    }

    /// A standing query with one input.
    pub(super) fn map(&mut self) {
        let input = self.any();
        let mut scope = Scope(input.axes.clone());
        let mut draft = Draft::new(String::new(), [input.at(scope.names())]).reading(&[&input]);
        let mut dense = input.dense & self.vary(&mut scope, &mut draft);
        let mut segments: Vec<_> = scope.names().iter().map(|&name| name.to_owned()).zip(scope.0).collect();
        self.rng.shuffle(&mut segments);
        if let Some((variable, axis)) = segments.first_mut().filter(|(_, axis)| !axis.text && axis.size < 10)
        {
            let size = axis.size;
            (*variable, axis.size, dense) = match self.rng.u32(0..12) {
                0 => (format!("({variable} + 1)"), size + 1, false),
                1 => (format!("(2 * {variable})"), size * 2, false),
                2 => (format!("({variable} * {variable})"), size, false),
                3 if !input.axes.is_empty() && self.trouble(50) => (format!("({variable} - 1)"), size, false),
                _ => (variable.clone(), size, dense),
            };
        }
        let (segments, axes): (Vec<_>, Vec<_>) = segments.into_iter().unzip();
        let made = self.family("Map", &axes, dense);
        draft.results = vec![made.at(&segments)];
        self.write(draft, &made);
    }

    /// Perhaps adds a `for` variable and a `where` to a statement. Tells whether all bindings are still there.
    fn vary(&mut self, scope: &mut Scope, draft: &mut Draft) -> bool {
        let numbered = scope.having(|axis| !axis.text);
        let mut whole = true;
        if self.chance(20) && scope.has_room(Axis::numbers(3)) {
            let variable = scope.add(Axis::numbers(3));
            let mut values = "0..3".to_owned();
            if !numbered.is_empty() && self.chance(50) {
                let other = self.one_of(&numbered).0;
                let choices = [format!("0..{other} % 4"), format!("({other} % 3, 1, {other} % 2)")];
                (values, whole) = (self.one_of(&choices), false);
            }
            draft.binders.push(format!("{variable} in {values}"));
        }
        let numbered = scope.having(|axis| !axis.text);
        if !numbered.is_empty() && self.chance(20) {
            let (a, b) = (self.one_of(&numbered).0, self.one_of(&numbered).0);
            let filters = [format!("{a} != 1"), format!("{a} <= {b}"), format!("({a} + 2 * {b}) % 4 < 2")];
            (draft.filter, whole) = (Some(self.one_of(&filters)), false);
        }
        whole
    }

    /// An index into `size` numbers that is computed from a variable with the values of `axis`.
    fn index(&mut self, variable: &str, axis: Axis, size: u32) -> String {
        match self.rng.u32(0..4) {
            0 if axis.size <= size * 2 => format!("({variable} / 2)"),
            1 if axis.size <= size => format!("({} - {variable})", size - 1),
            2 if axis.size <= size => variable.to_owned(),
            _ => format!("(({variable} + 1) % {size})"),
        }
    }

    /// A rule whose variables all come from `for`.
    fn ranged_map(&mut self) {
        let axes: Vec<_> = (0..self.rng.u32(1..3)).map(|_| Axis::numbers(self.rng.u32(1..7))).collect();
        let variables = Scope(axes.clone()).having(|_| true);
        let mut draft = Draft { groups: vec![Vec::new()], ..Draft::default() };
        for _ in 0..self.rng.u32(1..4) {
            let lax = self.trouble(15);
            let fits = |family: &Family| (family.dense || lax) && family.is_numbered(family.axes.len());
            let input = self.pick(fits).unwrap_or_else(|| self.row());
            let mut segments = Vec::new();
            for axis in &input.axes {
                let (variable, values) = self.one_of(&variables);
                segments.push(self.index(variable, values, axis.size));
            }
            draft.groups[0].push(input.at(&segments));
            draft = draft.reading(&[&input]);
        }
        let made = self.family("Ranged", &axes, true);
        draft.results = vec![made.at(&VARIABLES[..axes.len()])];
        draft.binders =
            variables.iter().map(|(variable, axis)| format!("{variable} in 0..{}", axis.size)).collect();
        self.write(draft, &made);
    }

    /// A standing query of two to four inputs, which share variables or not.
    fn join(&mut self) {
        let (mut scope, mut draft) =
            (Scope::default(), Draft { groups: vec![Vec::new()], ..Draft::default() });
        // Whether every block is sure to find its mates.
        let mut mated = true;
        for _ in 0..self.one_of(&[2, 2, 2, 3, 3, 4]) {
            let input = self.any();
            let mut segments = Vec::new();
            for &axis in &input.axes {
                let (alike, numbered) = (scope.having(|a| a.text == axis.text), scope.having(|a| !a.text));
                let roll = self.rng.u32(0..100);
                segments.push(if roll < 45 && !alike.is_empty() {
                    let (variable, values) = self.one_of(&alike);
                    mated &= values == axis && !segments.contains(&variable.to_owned());
                    variable.to_owned()
                } else if roll < 60 && !axis.text && !numbered.is_empty() {
                    let (variable, values) = self.one_of(&numbered);
                    mated = false;
                    let shifted = [
                        format!("({variable} - 1)"),
                        format!("({variable} + 1)"),
                        format!("(2 * {variable})"),
                    ];
                    if self.chance(50) {
                        self.one_of(&shifted)
                    } else {
                        self.index(variable, values, axis.size)
                    }
                } else if roll < 70 && !axis.text && input.dense {
                    self.rng.u32(0..axis.size).to_string()
                } else if scope.has_room(axis) || scope.0.is_empty() {
                    scope.add(axis)
                } else {
                    "*".to_owned()
                });
            }
            mated &= input.dense;
            draft.groups[0].push(input.at(&segments));
            draft = draft.reading(&[&input]);
        }
        let standing = !scope.0.is_empty();
        let whole = self.vary(&mut scope, &mut draft);
        draft.partial = standing && !mated && self.chance(if self.troubled { 50 } else { 85 });
        self.rng.shuffle(&mut draft.groups[0]);
        let made = self.family("Join", &scope.0, mated && whole);
        draft.results = vec![made.at(scope.names())];
        self.write(draft, &made);
    }

    /// A family joined with itself.
    fn neighbours(&mut self) {
        let input = self.pick(|family| family.is_numbered(1)).unwrap_or_else(|| self.row());
        let size = input.axes[0].size;
        let around = format!("((i + 1) % {size})");
        let others: [&[&str]; 6] =
            [&["(i - 1)"], &["(i + 1)"], &["(i - 1)", "(i + 1)"], &["(i / 2)"], &[&around], &["i"]];
        let segments = self.one_of(&others).iter().chain(&["i"]);
        let mut draft =
            Draft::new(String::new(), segments.map(|segment| input.at(&[segment]))).reading(&[&input]);
        draft.partial = !input.dense && !self.trouble(50);
        let made = self.family("Near", &input.axes, false);
        draft.results = vec![made.at(&["i"])];
        self.write(draft, &made);
    }

    fn triangles(&mut self) {
        let corners = Axis::numbers(self.rng.u32(3..7));
        let edge = self.family("Edge", &[corners; 2], false);
        let draft =
            Draft::new(edge.at(&["i", "j"]), []).over(format!("i in 0..{0}, j in i + 1..{0}", corners.size));
        let gap = self.rng.u32(3..8);
        self.write(draft.only(format!("(i * 3 + j) % {gap} != 0")), &edge);
        // There are far fewer triangles than the axes span, which must not count against later joins.
        let made = self.family("Triangle", &[Axis::numbers(3); 3], false);
        let sides = [["i", "j"], ["j", "m"], ["i", "m"]].map(|ends| edge.at(&ends));
        let draft = Draft::new(made.at(&["i", "j", "m"]), sides).reading(&[&edge]);
        let partial = !self.trouble(50);
        self.write(Draft { partial, ..draft }, &made);
    }

    /// A recurrence along `k`, perhaps one for each block of an earlier family, and something that waits for it.
    fn recurrence(&mut self) {
        let seed = self
            .pick(|family| family.axes.len() <= 1 && blocks(&family.axes) <= 5)
            .filter(|_| self.chance(60));
        let ending = self.rng.u32(0..4);
        let mate = (ending == 1).then(|| self.row());
        let steps = mate.as_ref().map_or(self.rng.u32(1..7), |mate| mate.axes[0].size);
        let lanes = seed.as_ref().map_or(Vec::new(), |seed| seed.axes.clone());
        let lane = &VARIABLES[..lanes.len()];
        let dense = seed.as_ref().is_none_or(|seed| seed.dense);
        let axes = [&lanes[..], &[Axis::numbers(steps + 1)]].concat();
        let made = self.family("Step", &axes, dense);
        let at = |family: &Family, step: &str| family.at(&[lane, &[step]].concat());
        let first = Draft::new(at(&made, "0"), seed.iter().map(|seed| seed.at(lane)));
        self.write(first.reading(&Vec::from_iter(&seed)), &made);

        let mut previous = made.clone();
        if self.chance(20) {
            previous = self.family("Echo", &axes, dense);
            self.write(Draft::new(at(&previous, "k"), [at(&made, "k")]).reading(&[&made]), &previous);
        }
        let mut draft = Draft::new(at(&made, "(k + 1)"), [at(&previous, "k")]).reading(&[&previous]);
        match (ending, mate) {
            (_, Some(mate)) => {
                draft.groups[0].push(mate.at(&["k"]));
                draft = draft.reading(&[&mate]);
            }
            (0, _) => draft = draft.only(format!("k < {steps}")),
            (2, _) => draft = draft.over(format!("k in 0..{steps}")),
            _ => {
                draft.results[0].push('?');
                draft = draft.scripted(format!("until={steps} skip={}", self.one_of(&[0, 25])));
            }
        }
        self.write(draft, &made);
        if self.chance(60) {
            let beyond = if ending == 3 || self.trouble(30) { self.rng.u32(0..5) } else { 0 };
            let last = self.family("Last", &lanes, dense);
            let draft = Draft::new(last.at(lane), [at(&made, &(steps + beyond).to_string())]);
            self.write(draft.reading(&[&made]), &last);
        }
    }

    /// A recurrence with two inputs of its own: Fibonacci's, or a tree over the pairs of a row.
    fn fold(&mut self) {
        let input = self.row();
        let size = input.axes[0].size;
        let (made, step) = if self.chance(40) {
            let made = self.family("Fib", &[Axis::numbers(size + 2)], true);
            let first = Draft::new(made.at(&["i"]), [input.at(&["0"])]).over("i in 0..2".to_owned());
            self.write(first.reading(&[&input]), &made);
            let step = Draft::new(made.at(&["(k + 2)"]), [made.at(&["k"]), made.at(&["(k + 1)"])]);
            (made, step.only(format!("k < {size}")))
        } else {
            let made = self.family("Tree", &[Axis::numbers(3), input.axes[0]], false);
            self.write(Draft::new(made.at(&["0", "i"]), [input.at(&["i"])]).reading(&[&input]), &made);
            let step = |result, inputs: &[&str]| {
                Draft::new(made.at(&["(k + 1)", result]), inputs.iter().map(|at| made.at(&["k", at])))
            };
            let pairs = format!("i in 0..{}", size / 2);
            let step = match self.rng.u32(0..3) {
                0 => step("(i / 2)", &["i", "(i + 1)"]).only("i % 2 == 0".to_owned()),
                1 => step("i", &["(2 * i)", "(2 * i + 1)"]).over(pairs),
                _ => step("i", &["(2 * i..2 * i + 2)"]).over(pairs),
            };
            (made, step)
        };
        self.write(step.reading(&[&made]), &made);
    }

    fn stencil(&mut self) {
        let (steps, width) = (self.rng.u32(1..4), self.rng.u32(3..7));
        let made = self.family("Cell", &[Axis::numbers(steps + 1), Axis::numbers(width)], true);
        self.write(Draft::new(made.at(&["0", "i"]), []).over(format!("i in 0..{width}")), &made);
        let ring = self.chance(50);
        let columns = if ring {
            [format!("((i + {}) % {width})", width - 1), "i".to_owned(), format!("((i + 1) % {width})")]
        } else {
            for edge in [0, width - 1] {
                let draft = Draft::new(made.at(&["k", &edge.to_string()]), []);
                self.write(draft.over(format!("k in 1..{}", steps + 1)), &made);
            }
            ["(i - 1)", "i", "(i + 1)"].map(str::to_owned)
        };
        let inputs = columns.map(|column| made.at(&["k", &column]));
        let draft = Draft::new(made.at(&["(k + 1)", "i"]), inputs).reading(&[&made]);
        let (first, end) = if ring { (0, width) } else { (1, width - 1) };
        let draft = match self.rng.u32(0..3) {
            0 => draft.only(format!("k < {steps}")),
            1 => draft.over(format!("i in {first}..{end}")).only(format!("k < {steps}")),
            _ => draft.over(format!("k in 0..{steps}, i in {first}..{end}")),
        };
        self.write(draft, &made);
    }

    fn alternatives(&mut self) {
        let kind = self.rng.u32(0..5);
        let left = if kind < 2 { self.any() } else { self.row() };
        let variables = &VARIABLES[..left.axes.len()];
        let mut draft = Draft::default().reading(&[&left]);
        let mut dense = left.dense;
        match kind {
            0 => {
                let yes = self.family("Yes", &left.axes, left.dense);
                let arms = [self.twin("No", &yes, &left.axes, left.dense), yes];
                let results = arms.iter().map(|arm| arm.at(variables) + "?").collect();
                let branch = Draft { results, ..Draft::new(String::new(), [left.at(variables)]) };
                self.write(branch.scripted("skip=50".to_owned()), &arms[0]);
                draft.groups = arms.iter().map(|arm| vec![arm.at(variables)]).collect();
                draft.opaque = !arms[0].numbers;
            }
            1 => {
                let alike =
                    |family: &Family| family.axes.iter().map(|a| a.text).eq(left.axes.iter().map(|a| a.text));
                let right = self.pick(alike).unwrap_or_else(|| left.clone());
                draft.groups = vec![vec![left.at(variables)], vec![right.at(variables)]];
                draft = draft.reading(&[&right]);
            }
            2 => {
                let other = self.one_of(&["(i + 1)", "i"]);
                draft.groups = [["(i - 1)", "i"], ["i", other]]
                    .map(|group| group.map(|at| left.at(&[at])).to_vec())
                    .to_vec();
                dense = false;
            }
            _ => {
                let (right, size) = (self.row(), left.axes[0].size);
                let far = self.index("i", left.axes[0], right.axes[0].size);
                let mut groups =
                    vec![vec![left.at(&["i"]), right.at(&[&far])], vec![right.at(&["0"]), left.at(&["i"])]];
                groups.extend(self.chance(40).then(|| vec![left.at(&["i"]), left.at(&["0"])]));
                draft = Draft { groups, ..draft }.reading(&[&right]);
                draft.binders.extend((kind == 3).then(|| format!("i in 0..{size}")));
            }
        }
        let made = self.family("Either", &left.axes, dense);
        draft.results = vec![made.at(variables)];
        self.write(draft, &made);
    }

    fn gather(&mut self) {
        let input = self.pick(|family| !family.axes.is_empty()).unwrap_or_else(|| self.row());
        let (mut scope, mut draft) = (Scope::default(), Draft::default().reading(&[&input]));
        let (mut inputs, mut segments) = (Vec::new(), Vec::new());
        let gathered = self.rng.usize(0..input.axes.len());
        let mut mated = true;
        for (at, &axis) in input.axes.iter().enumerate() {
            let countable = !axis.text && (input.dense || self.trouble(15));
            let size = axis.size;
            segments.push(match self.rng.u32(0..10) {
                0..6 if at != gathered && scope.has_room(axis) => {
                    let variable = scope.add(axis);
                    if !axis.text && self.chance(30) {
                        draft.binders.push(format!("{variable} in 0..{}", size + u32::from(!input.dense)));
                    } else if let Some(mate) =
                        self.pick(|family| family.axes == [axis]).filter(|_| self.chance(40))
                    {
                        inputs.push(mate.at(&[&variable]));
                        mated &= mate.dense && input.dense;
                        draft = draft.reading(&[&mate]);
                    }
                    variable
                }
                0 | 6 if countable => format!("(0..{})", size + u32::from(self.trouble(20))),
                1 if countable => format!("({}..{})", self.rng.u32(0..size), self.rng.u32(0..=size)),
                2 | 7 if countable && scope.has_room(axis) => {
                    let variable = scope.add(axis);
                    match self.pick(|family| family.axes == [axis]).filter(|_| self.chance(40)) {
                        Some(mate) => {
                            inputs.push(mate.at(&[&variable]));
                            mated = false;
                            draft = draft.reading(&[&mate]);
                        }
                        None => draft.binders.push(format!("{variable} in 0..{size}")),
                    }
                    self.one_of(&[
                        format!("(0..{variable})"),
                        format!("({variable}..{size})"),
                        format!("({variable} / 2..{variable} + 1)"),
                    ])
                }
                _ => "*".to_owned(),
            });
        }
        inputs.push(input.at(&segments));
        if self.chance(20) {
            let beside = self.any();
            inputs.push(beside.at(&vec!["*"; beside.axes.len()]));
            draft = draft.reading(&[&beside]);
        }
        self.rng.shuffle(&mut inputs);
        let made = self.family("All", &scope.0, input.dense && mated);
        let partial = !mated && !self.trouble(50);
        self.write(
            Draft { results: vec![made.at(scope.names())], groups: vec![inputs], partial, ..draft },
            &made,
        );
    }

    fn scatter(&mut self) {
        let input = self
            .pick(|family| blocks(&family.axes) <= 8 && family.axes.len() < 3)
            .filter(|_| self.chance(75));
        let outer = input.as_ref().map_or(Vec::new(), |input| input.axes.clone());
        let variables = &VARIABLES[..outer.len()];
        let entries = Axis { size: self.rng.u32(1..6), text: self.chance(40) };
        let made = self.family("Piece", &[&outer[..], &[entries]].concat(), false);
        let mut draft = Draft::new(made.at(variables) + ".*", input.iter().map(|input| input.at(variables)));
        if self.chance(25) {
            let beside = self.twin("Index", &made, &outer, input.is_none_or(|input| input.dense));
            draft.results.push(beside.at(variables));
        }
        self.write(
            draft.scripted(format!("entries={} words={}", entries.size, u32::from(entries.text) * 60)),
            &made,
        );
    }

    /// Standing queries whose names are claimed one by one, and which may clash.
    fn overlap(&mut self) {
        let [left, right] =
            [(); 2].map(|()| self.pick(|family| family.is_numbered(1)).unwrap_or_else(|| self.row()));
        let (clash, kind) = (self.trouble(60), self.rng.u32(0..4));
        let axis = Axis::numbers(left.axes[0].size.max(right.axes[0].size));
        let axes = if kind == 3 { vec![axis, Axis::numbers(3)] } else { vec![axis] };
        let made = self.family("Out", &axes, false);
        let from = |input: &Family, segments: &[&str]| {
            Draft::new(made.at(segments), [input.at(&["i"])]).reading(&[input])
        };
        let even = if clash { "i % 2 == 0 || i < 2" } else { "i % 2 == 0" }.to_owned();
        let (first, second) = match kind {
            0 => (from(&left, &["(i / 2)"]), None),
            1 | 2 => (from(&left, &["i"]), Some(from(&right, &["i"]))),
            _ => {
                let scatter = |input| from(input, &["i", "*"]).scripted("entries=3".to_owned());
                let second = if self.chance(50) { scatter(&right) } else { from(&right, &["i", "0"]) };
                (scatter(&left), Some(second))
            }
        };
        self.write(first.only(even), &made);
        if let Some(second) = second {
            self.write(second.only("i % 2 == 1".to_owned()), &made);
        }
    }

    /// A standing query that asks the terminal for files while the job runs.
    pub(super) fn late_load(&mut self) {
        let input = self.row();
        let made = self.family("Late", &input.axes, true);
        let folder = if self.trouble(25) {
            "absent"
        } else if made.numbers {
            "small"
        } else {
            "large"
        };
        self.line(&format!("{} = {} : home.'load {folder}/$i.bin'", made.at(&["i"]), input.at(&["i"])));
    }

    fn dead_end(&mut self) {
        if self.chance(40) {
            let [hen, egg] = ["Hen", "Egg"].map(|stem| self.family(stem, &[], true));
            self.write(Draft::new(hen.name.clone(), [egg.name.clone()]), &hen);
            return self.write(Draft::new(egg.name.clone(), [hen.name.clone()]), &egg);
        }
        let input = self.row();
        let size = input.axes[0].size;
        let made = self.family("Beyond", &input.axes, true);
        let draft = Draft::new(made.at(&["i"]), [input.at(&["(i + 1)"])]).reading(&[&input]);
        self.write(draft.over(format!("i in 0..{size}")), &made);
    }

    pub(super) fn save(&mut self) {
        let input = self.any();
        let variables = &VARIABLES[..input.axes.len()];
        self.names += 1;
        let named = &variables[usize::from(!variables.is_empty() && self.trouble(3))..];
        let path = named
            .iter()
            .fold(format!("out{}", self.names), |path, variable| format!("{path}_${{{variable}}}"));
        self.line(&format!("() = {} : home.'save {path}'", input.at(variables)));
    }
}
