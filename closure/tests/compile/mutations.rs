//! No text makes the compiler or the renderer panic, and whatever is accepted is a valid plan.

use fastrand::Rng;

use crate::publications::{program, published};
use crate::{Terminal, pick};

/// Between them they use the whole grammar. All but the last are accepted.
pub const PROGRAMS: [&str; 8] = [
    "param DIR = 'in'; use 'tools/shout';\nТекст.f.n : home.'load $DIR/${f}_$n.txt' where n < 9;\n\
     Loud.f = Текст.f.* : shout with retries = 2, time = ('1s', '1m');\n() = Loud.f : home.'save out/$f'; # End\n",
    "param N = 4; param L = ('a', 7);\nU.0.i : system.'calc i == 2' for i in 0..N;\n\
     U.(t+1).i = U.t.(i-1) U.t.i : system.sum for t in 0..2, i in 1..N where !(i % 3 == 0) || t;\n\
     Row.s = U.2.(0..N) : 'r/$s' = '''cat 'u'/* > r''' u for s in L;",
    "A.* B? : a b.txt = linux.\"x\";\nC.k.j = (A.k B) (B A.k) : (system.cat 'y') p q for j in 0..k with partial, keep;\n\
     D = C.0.0 B : system.'calc C * -B / 2';",
    "X.i.j : 'x' for i in 0..3, j in (i, 9); Y.(2*k+1) = X.k.9 : system.link; Y.0 : home.'load in'; () = Y.0 : home.save",
    "open F; X : 'x'; U.i : 'x' for i in 0..3 with label = 'u $i';\nwhile (Go = X F : 'x') (\n  J : 'x';\n\
     while (In = J U.(0..3) : 'x') ( J = J : system.'calc J + round'; U.i = U.i : system.link for i in 1..3 )\n\
     () = J : home.'save j$round'; X = J : system.link\n)\nHot = find.'u AND 1' X F.* : 'x';",
    "S.i : 'x' for i in 0..4; T.* : 'x';\n() = S.0 S.1 : system.'''unlink S.0 S.1; S.j : 'x' for j in (0, 1, 7);\n\
     A = S.(0..3) : 'x'; B = S.* : 'x'; () = A : system.\"unlink A; A : x; while (Go = A : x) ( A : x )\"''';",
    "T.* : 'x'; () = T.k : system.'unlink t; T.k : x; V.k.j.n = (T.j) (T.j) : x for n in 0..i where i' t for i in 1..2;",
    "open F; while (Go = @a find.'x' : c.'a.c') ( R.s : home.'link $p' for (s, p) in 'a.csv' ) () = R : system.'unlink R; S : x'",
];

#[rustfmt::skip]
const PIECES: [&str; 54] = [
    ".", "..", ";", ":", "=", "(", ")", "()", ",", "?", "@", "*", "-", "/", "%", "!", "&&", "'", "\"", "'''", "$", "${", "#",
    " ", "\n", "\r", "\t", "\0", "é", "‘", "世", "\u{301}", "0", "1", "00", "i", "k", "N", "U", " for i in ", " where ", " with ",
    "while (", "param ", "use ", "system.", "home.", "-9223372036854775808",
    "round", "open ", "unlink ", "find.", "_", " label = ",
];

pub fn terminal() -> Terminal {
    Terminal::with_files(&["in/a_1.txt", "in/a_2.txt", "in/b_x.txt"]).file("tools/shout", "echo $DIR")
}

fn mutate(text: &str, random: &mut Rng) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    for _ in 0..random.u32(1..4) {
        let start = random.usize(..=chars.len());
        let end = chars.len().min(start + random.usize(..12));
        let new: Vec<char> = match random.u32(..4) {
            0 => Vec::new(),
            1 => pick(random, &PROGRAMS).chars().skip(random.usize(..200)).take(random.usize(..30)).collect(),
            _ => pick(random, &PIECES).chars().collect(),
        };
        chars.splice(start..if random.bool() { end } else { start }, new);
    }
    chars.into_iter().collect()
}

#[test]
fn mutated_publications_never_panic() {
    let texts = [
        "_n.d = @liver.fq : system.'calc n - d' n for d in 1..N;\n@many = @parts.* _n.* : tool; @r = @many @'done' : 'x'",
        "_i : x; while (_go = _i : x) ( _i = _i @done : j = x ) () = _i Table.0 : system.'unlink _i; _i : x; @r = _i : x'",
    ];
    let (program, mut accepted) = (program(), 0);
    for seed in 0..6000 {
        let random = &mut Rng::with_seed(seed);
        let text = mutate(pick(random, &texts), random);
        match std::panic::catch_unwind(|| published(&program, &text)) {
            Ok(Ok(_)) => accepted += 1,
            Ok(Err(refusal)) => assert!(refusal.starts_with("line "), "seed {seed}: {refusal}"),
            Err(_) => panic!("seed {seed}: {text:?}"),
        }
    }
    assert!(accepted > 100, "only {accepted} texts reached the later passes");
}

#[test]
fn mutated_programs_never_panic() {
    let (mut terminal, mut accepted) = (terminal(), 0);
    for seed in 0..12_000 {
        let random = &mut Rng::with_seed(seed);
        let text = mutate(pick(random, &PROGRAMS), random);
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
