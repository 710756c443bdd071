//! No text makes the compiler or the renderer panic, and whatever is accepted is a valid plan.

use fastrand::Rng;

use crate::{Terminal, pick};

/// Between them they use the whole grammar. All but the last are accepted.
pub const PROGRAMS: [&str; 5] = [
    "param DIR = 'in'; use 'tools/shout';\nТекст.f.n : home.'load $DIR/${f}_$n.txt' where n < 9;\n\
     Loud.f = Текст.f.* : shout with retries = 2, time = ('1s', '1m');\n() = Loud.f : home.'save out/$f'; # End\n",
    "param N = 4; param L = ('a', 7);\nU.0.i : system.'calc i == 2' for i in 0..N;\n\
     U.(t+1).i = U.t.(i-1) U.t.i : system.sum for t in 0..2, i in 1..N where !(i % 3 == 0) || t;\n\
     Row.s = U.2.(0..N) : 'r/$s' = '''cat 'u'/* > r''' u for s in L;",
    "A.* B? : a b.txt = linux.\"x\";\nC.k.j = (A.k B) (B A.k) : (system.cat 'y') p q for j in 0..k with partial, keep;\n\
     D = C.0.0 B : system.'calc C * -B / 2';",
    "X.i.j : 'x' for i in 0..3, j in (i, 9); Y.(2*k+1) = X.k.9 : system.link; Y.0 : home.'load in'; () = Y.0 : home.save",
    "open F; while (Go = @a find.'x' : c.'a.c') ( R.s : home.'link $p' for (s, p) in 'a.csv' ) () = R : system.'unlink R; S : x'",
];

#[rustfmt::skip]
const PIECES: [&str; 48] = [
    ".", "..", ";", ":", "=", "(", ")", "()", ",", "?", "@", "*", "-", "/", "%", "!", "&&", "'", "\"", "'''", "$", "${", "#",
    " ", "\n", "\r", "\t", "\0", "é", "‘", "世", "\u{301}", "0", "1", "00", "i", "k", "N", "U", " for i in ", " where ", " with ",
    "while (", "param ", "use ", "system.", "home.", "-9223372036854775808",
];

pub fn terminal() -> Terminal {
    Terminal::with_files(&["in/a_1.txt", "in/a_2.txt", "in/b_x.txt"]).file("tools/shout", "echo $DIR")
}

#[test]
fn mutated_programs_never_panic() {
    let (mut terminal, mut accepted) = (terminal(), 0);
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let mut chars: Vec<char> = pick(random, &PROGRAMS).chars().collect();
        for _ in 0..random.u32(1..4) {
            let start = random.usize(..=chars.len());
            let end = chars.len().min(start + random.usize(..12));
            let new: Vec<char> = match random.u32(..4) {
                0 => Vec::new(),
                1 => pick(random, &PROGRAMS)
                    .chars()
                    .skip(random.usize(..100))
                    .take(random.usize(..30))
                    .collect(),
                _ => pick(random, &PIECES).chars().collect(),
            };
            chars.splice(start..if random.bool() { end } else { start }, new);
        }
        let text: String = chars.into_iter().collect();
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match terminal.compile(&text) {
                Ok(compiled) => {
                    accepted += 1;
                    compiled.warnings.render(false);
                }
                Err(diagnostics) => {
                    let place =
                        diagnostics.list()[0].place.as_ref().expect("an error in the text has a place");
                    assert!(
                        diagnostics
                            .render(false)
                            .contains(&format!("main.ride:{}:{}\n", place.line, place.column))
                    );
                }
            }));
        assert!(outcome.is_ok(), "seed {seed}: {text:?}");
    }
    assert!(accepted > 100, "only {accepted} programs reached the later passes");
}
