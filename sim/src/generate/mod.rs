//! Random programs, as text, that cover the language.
//!
//! A program is a few *shapes*, each a statement or a handful that makes new families from earlier ones. The
//! generator tracks only enough of each family to keep programs small, acceptable to the compiler, and mostly
//! free of trouble. What a program should do is for the evaluator to say. Each statement is one line, but for loops.

mod draft;
mod growth;
mod loops;
mod open;
mod shapes;
#[cfg(test)]
mod tests;

use fastrand::Rng;
use ride_closure::MemoryHost;

use crate::{Addition, Program, ProgramError};
use draft::Draft;
use open::Brought;

/// No generated family has many more blocks than this.
const BLOCKS_MAX: u32 = 40;

const CODE_FILE: &str = "tool.sh";

/// Those of a program whose closures demand more than a slot.
const CALLED_FILES: [&str; 3] = ["tasks.py", "kernels.cl", "main.c"];

pub struct Generated {
    pub program: Program,
    pub additions: Vec<Addition>,
    /// Whether one closure outlasts the others, so that what they leave behind shows.
    pub lingers: bool,
    /// Whether it needs a [strong](crate::NodeSpec::strengthen) node.
    pub is_demanding: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the generated program was refused:\n{text}\n{error}")]
pub struct BadProgram {
    text: String,
    error: ProgramError,
}

/// A `deadly` program has a closure that kills its node.
pub fn generate(rng: &mut Rng, deadly: bool) -> Result<Generated, BadProgram> {
    let mut chance = |per_cent| rng.u32(0..100) < per_cent;
    let (growing, lingers) = (chance(70), chance(10));
    let is_open = growing && chance(22);
    let mut generator = Generator {
        troubled: chance(35),
        quick: chance(30),
        slow: chance(20),
        varying: chance(70),
        is_demanding: chance(30),
        is_open,
        exposed: is_open,
        rng: rng.fork(),
        text: String::new(),
        host: MemoryHost::default(),
        families: Vec::new(),
        names: 0,
        context: Context::default(),
        first_late: None,
        labelled: false,
        shared: Vec::new(),
        brought: Vec::new(),
    };
    generator.program(growing, deadly, lingers);
    let Generator { text, host, brought, is_demanding, .. } = generator;
    let compile = |file: &str, text: String| {
        let program = if is_open {
            Program::open(file, &text, host.clone())
        } else {
            Program::in_memory(&text, host.clone())
        };
        program.map_err(|error| BadProgram { text, error })
    };
    let additions = brought.into_iter().enumerate().map(|(position, brought)| match brought {
        Brought::Blocks(blocks) => Ok(blocks),
        Brought::Text(text) => compile(&format!("added{position}.ride"), text).map(Addition::Program),
    });
    Ok(Generated {
        additions: additions.collect::<Result<_, _>>()?,
        program: compile("main.ride", text)?,
        lingers,
        is_demanding,
    })
}

struct Generator {
    rng: Rng,
    /// Whether to write failures, clashes and closures that are stuck on purpose.
    troubled: bool,
    /// Whether code takes no time, so that closures race with the messages about them.
    quick: bool,
    /// Whether some code runs for seconds, so that closures outlast suspicions and leases.
    slow: bool,
    /// Whether some code is not deterministic.
    varying: bool,
    /// Whether some closures need resources, or executors other than `linux`.
    is_demanding: bool,
    text: String,
    host: MemoryHost,
    families: Vec<Family>,
    names: u32,
    context: Context,
    /// Whether the job takes additions.
    is_open: bool,
    /// Whether it has an open family so far.
    exposed: bool,
    /// From this position on, a family may wait until nothing else can run.
    first_late: Option<usize>,
    /// Whether it has labels that no `find` has been written for.
    labelled: bool,
    /// The families that an added program may read, each with whether it is early.
    shared: Vec<(Family, bool)>,
    brought: Vec<Brought>,
}

/// Where the next statement stands.
#[derive(Clone, Copy, Default)]
struct Context {
    /// In a text that many publishers may give, and whose closures must not be equal.
    published: bool,
    /// Whether its families begin with `_`.
    private: bool,
    /// In a program that is added to the job.
    added: bool,
    /// In a loop, or in a text that one publishes.
    repeated: bool,
    /// How many strings it is inside, and how many loops.
    quotes: usize,
    loops: usize,
}

#[derive(Clone)]
struct Family {
    name: String,
    axes: Vec<Axis>,
    /// Whether, trouble aside, every name that the axes span is made or skipped.
    dense: bool,
    /// Whether every block reads as an integer.
    numbers: bool,
}

/// The values of one segment: numbers below `size`, or about that many texts.
#[derive(Clone, Copy, PartialEq)]
struct Axis {
    size: u32,
    text: bool,
}

impl Axis {
    fn numbers(size: u32) -> Self {
        Self { size, text: false }
    }
}

impl Family {
    fn at<S: AsRef<str>>(&self, segments: &[S]) -> String {
        segments.iter().fold(self.name.clone(), |name, segment| name + "." + segment.as_ref())
    }

    fn is_numbered(&self, axes: usize) -> bool {
        self.axes.len() == axes && self.axes.iter().all(|axis| !axis.text)
    }
}

impl Generator {
    fn program(&mut self, growing: bool, deadly: bool, lingers: bool) {
        if self.chance(15) {
            self.host.insert(CODE_FILE, "");
        }
        if self.is_demanding {
            CALLED_FILES.into_iter().for_each(|file| self.host.insert(file, ""));
        }
        self.uses();
        let listed = self.is_open.then(|| self.open_family("Own", &[Axis::numbers(2)], true));
        if let Some(listed) = &listed {
            self.write(Draft::new(listed.at(&["i"]), []).over("i in 0..2".to_owned()), listed);
            self.awaited_families();
        } else {
            self.source();
        }
        self.shared = self.families.iter().map(|family| (family.clone(), true)).collect();
        for _ in 0..self.rng.u32(1..if growing { 6 } else { 8 }) {
            let shape = match self.rng.u32(0..100) {
                0..50 if self.labelled => Self::search,
                _ if growing && self.chance(55) => Self::growing_shape,
                _ => Self::shared_shape,
            };
            self.top_shape(shape);
        }
        if self.labelled {
            self.top_shape(Self::search);
        }
        for _ in 0..self.rng.u32(1..3) {
            self.save();
        }
        if deadly {
            let input = self.any();
            let (input, tag) = (input.at(&vec!["*"; input.axes.len()]), self.rng.u32(..));
            self.line(&format!("Deadly = {input} : r = 'sim kills=100 tag={tag}' a"));
        }
        if lingers {
            self.line("() : 'sim ms=7000'");
        }
        listed.iter().for_each(|listed| self.late_additions(listed));
    }

    fn uses(&mut self) {
        for file in CALLED_FILES.into_iter().chain([CODE_FILE]) {
            if self.host.files.contains_key(file) {
                self.line(&format!("use '{file}'"));
            }
        }
    }

    /// Writes a shape, and takes note if its families may wait until nothing else can run. After an open family, so
    /// may a loop, for the news of a skip.
    fn top_shape(&mut self, shape: fn(&mut Self)) {
        let (families, start) = (self.families.len(), self.text.len());
        shape(self);
        let has = |word| self.text[start..].contains(word);
        let searches = has("find.");
        if searches || self.exposed && (has(".*") || has("while (")) {
            self.first_late.get_or_insert(families);
        }
        self.labelled &= !searches;
    }

    fn shared_shape(&mut self) {
        let (families, start) = (self.families.len(), self.text.len());
        self.shape();
        let is_early = self.first_late.is_none() && !self.text[start..].contains(".*");
        let open = self.families[families..].iter().filter(|family| !family.name.starts_with('_'));
        self.shared.extend(open.map(|family| (family.clone(), is_early)));
    }

    /// Whether the next statement is the program's own, and in no string.
    fn is_plain(&self) -> bool {
        self.context.quotes == 0 && !self.context.added
    }

    /// What opens and closes a string that holds statements.
    fn quote(&self) -> &'static str {
        if self.context.quotes == 0 { "'''" } else { "\"" }
    }

    /// The statements that `write` adds, on one line.
    fn quoted(&mut self, write: impl FnOnce(&mut Self)) -> String {
        let (outer, loops) = (std::mem::take(&mut self.text), self.context.loops);
        self.context.quotes += 1;
        write(self);
        (self.context.quotes, self.context.loops) = (self.context.quotes - 1, loops);
        std::mem::replace(&mut self.text, outer)
            .lines()
            .map(|line| format!("{} ", line.trim_start()))
            .collect()
    }

    fn chance(&mut self, per_cent: u32) -> bool {
        self.rng.u32(0..100) < per_cent
    }

    fn trouble(&mut self, per_cent: u32) -> bool {
        self.troubled && self.chance(per_cent)
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(0..choices.len())].clone()
    }

    fn line(&mut self, statement: &str) {
        self.text += &format!("{}{statement};\n", "  ".repeat(self.context.loops));
    }

    /// A new family, which later shapes may read.
    fn family(&mut self, stem: &str, axes: &[Axis], dense: bool) -> Family {
        let numbers = self.chance(45);
        self.declare(stem, axes, dense, numbers)
    }

    /// A new family whose blocks come from the same code as those of `other`.
    fn twin(&mut self, stem: &str, other: &Family, axes: &[Axis], dense: bool) -> Family {
        self.declare(stem, axes, dense, other.numbers)
    }

    fn declare(&mut self, stem: &str, axes: &[Axis], dense: bool, numbers: bool) -> Family {
        let family = Family { name: self.fresh_name(stem), axes: axes.to_vec(), dense, numbers };
        self.families.push(family.clone());
        family
    }

    fn open_family(&mut self, stem: &str, axes: &[Axis], dense: bool) -> Family {
        let family =
            Family { name: self.public_name(stem), axes: axes.to_vec(), dense, numbers: self.chance(45) };
        self.open(&family.name);
        self.families.push(family.clone());
        family
    }

    fn open(&mut self, family: &str) {
        if !self.is_open {
            self.line(&format!("open {family}"));
        }
        self.exposed = true;
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        let is_private = self.context.private || self.is_open && self.chance(20);
        format!("{}{}", if is_private { "_" } else { "" }, self.public_name(stem))
    }

    fn public_name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// A family whose blocks are made before anything that waits until nothing else can run.
    fn early(&mut self, fits: impl Fn(&Family) -> bool) -> Family {
        let early = &self.families[..self.first_late.unwrap_or(self.families.len())];
        let fitting = Vec::from_iter(early.iter().filter(|family| fits(family)).cloned());
        self.rng.choice(fitting).unwrap_or_else(|| self.grid(&[3]))
    }

    /// An earlier family that fits. Recent ones are likelier, so that programs are deep.
    fn pick(&mut self, fits: impl Fn(&Family) -> bool) -> Option<Family> {
        let fitting: Vec<_> = self.families.iter().filter(|family| fits(family)).collect();
        let count = Some(fitting.len()).filter(|&count| count > 0)?;
        Some(fitting[self.rng.usize(0..count).max(self.rng.usize(0..count))].clone())
    }

    fn any(&mut self) -> Family {
        self.pick(|_| true).unwrap_or_else(|| self.grid(&[2]))
    }

    /// A dense family with one numbered axis.
    fn row(&mut self) -> Family {
        let size = self.rng.u32(2..9);
        self.pick(|family| family.dense && family.is_numbered(1)).unwrap_or_else(|| self.grid(&[size]))
    }
}
