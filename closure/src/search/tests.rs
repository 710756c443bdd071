use expect_test::expect;

use super::*;

fn cards() -> Vec<Card> {
    let card = |family: &str, segments: &[&str], labels: &str, size| Card {
        job: 7,
        family: family.into(),
        segments: segments.iter().map(|segment| Value::text(segment)).collect(),
        labels: labels.into(),
        size: Some(size),
        maker: "main.ride:4".into(),
        node: "ab12cd34".into(),
        ..Card::default()
    };
    let mut scatter = Card { size: None, state: CardState::Waiting, ..card("Chunk", &[], "", 0) };
    scatter.segments.push(Card::UNKNOWN);
    vec![
        card("Tile", &["3"], "", 0),
        card("Tile", &["3", "4"], "frame hot", 9),
        Card { state: CardState::Kept, ..card("Tile", &["5", "4"], "Frame, cold\ntile 3", 2_000_000) },
        Card {
            maker: "main.ride:41".into(), ..card("Reads", &["left lobe", "1"], "it's notes.txt ÉTÉ", 1)
        },
        Card { job: 8, ..card("Hot", &[], "soup", 10) },
        scatter,
    ]
}

fn found(query: &str, matches: fn(&Search, &Card) -> bool) -> String {
    let search = Search::parse(query).unwrap_or_else(|error| panic!("{query}: {error}"));
    let cards = Vec::from_iter(cards().into_iter().filter(|card| matches(&search, card)));
    assert!(cards.iter().all(|card| search.may_match(card.job, card.state)), "{query}");
    Vec::from_iter(cards.iter().map(Card::name)).join(" ")
}

#[test]
fn queries_find_what_they_say() {
    let reads = "Reads.'left lobe'.1";
    for (query, names) in [
        ("*", "Tile.3 Tile.3.4 Tile.5.4 Reads.'left lobe'.1 Hot Chunk.*"),
        ("hot", "Tile.3.4 Hot"),
        ("frame hot", "Tile.3.4"),
        ("\u{feff}frame\tAND\r\nhot", "Tile.3.4"),
        ("frame AND hot cold AND frame", ""),
        ("soup OR frame cold", "Tile.5.4 Hot"),
        ("(soup OR frame)^2 +hot^3", "Tile.3.4 Hot"),
        ("frame -hot", "Tile.5.4"),
        ("-Tile NOT(state:waiting OR job:8)", reads),
        ("\"frame hot\"", "Tile.3.4"),
        ("'hot frame'", ""),
        ("\"frame co\"*", "Tile.5.4"),
        ("sou*", "Hot"),
        ("été it's lobe notes.txt", reads),
        ("Tile.3", "Tile.3"),
        ("Tile.3.*", "Tile.3.4"),
        ("Tile.*.4", "Tile.3.4 Tile.5.4"),
        ("*.3", "Tile.3 Chunk.*"),
        ("Reads.'left lobe'.*", reads),
        ("name:\"Reads.'left lobe'.'1'\"", reads),
        ("name:hot", "Hot"),
        ("label:(hot OR soup)", "Tile.3.4 Hot"),
        ("family:Tile -label:*", "Tile.3"),
        ("family: IN [Hot Chunk]", "Hot Chunk.*"),
        ("family:Re*", reads),
        ("family:Tile size:>1000000", "Tile.5.4"),
        ("size: >= 2MB", "Tile.5.4"),
        ("size:>=2MiB OR size:<0", ""),
        ("size:[1 TO 9]", "Tile.3.4 Reads.'left lobe'.1"),
        ("size:{1 TO 10}", "Tile.3.4"),
        ("size:0", "Tile.3"),
        ("state:kept", "Tile.5.4"),
        ("state:made cold", "Tile.5.4"),
        ("state:waiting", "Chunk.*"),
        ("-maker:main.ride:4", reads),
        ("maker:main.ride node:ab12 job:[8 TO *]", "Hot"),
    ] {
        assert_eq!(found(query, Search::matches), names, "{query}");
    }
}

#[test]
fn an_input_looks_for_bare_words_only_in_labels() {
    assert_eq!(found("hot", Search::matches_labels), "Tile.3.4");
    assert_eq!(found("frame Tile.5.*", Search::matches_labels), "Tile.5.4");
    assert_eq!(found("name:hot", Search::matches_labels), "Hot");
}

#[test]
fn states_and_jobs_that_cannot_match_are_foreseen() {
    let may = |query, state| Search::parse(query).unwrap().may_match(7, state);
    assert!(!may("hot size:>5", CardState::Waiting));
    assert!(!may("hot state:waiting", CardState::Kept));
    assert!(!may("job:8 OR -state:made", CardState::Made));
    assert!(may("hot OR size:>5", CardState::Waiting));
}

#[test]
fn faults_are_pointed_at() {
    let queries = [
        " ",
        "a AND",
        "OR a",
        "a AND OR b",
        "a (b OR c",
        "a b)",
        "a ()",
        "a \"b c",
        "a - b",
        "é colour:red",
        "a size:",
        "size:>big",
        "size:[1 TO",
        "size:[1 9]",
        "size:>",
        "a >5",
        "state:lost",
        "Tile..3",
        "Tile.3*",
        "Reads.'liver",
        "h*t",
        "a && b",
        "a]",
        "\"a b\"~2",
        "\"a\"b",
        "/h.t/",
        "job:x",
    ];
    let shown = queries.map(|query| {
        let error = Search::parse(query).unwrap_err();
        format!("{}‸{}  {error}\n", &query[..error.offset], &query[error.offset..])
    });
    expect![[r#"
        ‸   the query is empty; `*` finds everything
        a ‸AND  `AND` needs a term after it
        ‸OR a  `OR` needs a term before it
        a AND ‸OR b  `OR` needs a term before it
        a ‸(b OR c  this `(` is never closed
        a b‸)  this `)` closes nothing
        a (‸)  a term must stand before this `)`
        a ‸"b c  this quote is never closed
        a ‸- b  `-` needs a term right after it
        é ‸colour:red  there is no field `colour`; the fields are name, family, label, size, state, maker, node, job
        a size:‸  `size:` needs a value after it
        size:>‸big  `big` is not a size; write whole bytes, such as 1000, 5MB or 2GiB
        size:‸[1 TO  this `[` is never closed
        size:‸[1 9]  a range is written >5, >=5, <9, <=9, [5 TO 9] or {5 TO 9}
        size:‸>  a range is written >5, >=5, <9, <=9, [5 TO 9] or {5 TO 9}
        a ‸>5  a range needs the field `size` or `job`, as in size:>1000
        state:‸lost  there is no state `lost`; the states are made, kept, waiting
        Tile.‸.3  a segment or a `*` must follow the dot
        Tile.3‸*  a segment is a number, a text or a lone `*`
        Reads.‸'liver  this quote is never closed
        h‸*t  a `*` ends a word, or is a whole segment of a name
        a ‸&& b  `&&` is no operator; write AND, OR or NOT
        a‸]  a word with `]` in it needs quotes
        "a b"‸~2  the words of a phrase stand in a row; leave `~` out
        "a"‸b  a space must follow a phrase
        ‸/h.t/  regular expressions are not taken; use a prefix (`ho*`) or a name pattern (`Tile.3.*`)
        job:‸x  `x` is not a job's number
    "#]].assert_eq(&shown.concat());
}

#[test]
fn long_and_deep_queries_are_refused() {
    for (query, message) in [
        ("é".repeat(9000), "a query has at most 16384 bytes, and this one has 18000"),
        ("(".repeat(9000), "a query nests at most 32 deep"),
        ("NOT ".repeat(4000) + "a", "a query nests at most 32 deep"),
        (format!("label:.' {}'", "(".repeat(9000)), "a word needs a letter or a digit"),
        ("-".repeat(9000) + "a", "a query nests at most 32 deep"),
        (format!("a[{}]", "(".repeat(9000)), "a word with `[` in it needs quotes"),
        (format!("\"a\"[ {}]", "(".repeat(9000)), "a space must follow a phrase"),
    ] {
        assert_eq!(Search::parse(&query).unwrap_err().message, message);
    }
}

#[test]
fn any_text_is_a_search_or_a_fault_within_it() {
    let pieces = [
        "a", "é", "Tile", "3", ".", "*", " ", "(", ")", "[", "]", "{", "}", "\"", "'", "\\", ":", "-", "+",
        "^", "~", "/", ">", "=", " TO ", " AND ", " OR ", "NOT ", "IN ", "size:", "name:", "label:",
        "maker:", "\0", "\u{a0}",
    ];
    let (mut random, cards, mut taken) = (fastrand::Rng::with_seed(1), cards(), 0);
    for _ in 0..50_000 {
        let query = String::from_iter((0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]));
        match Search::parse(&query) {
            Ok(search) => taken += cards.iter().filter(|card| search.matches(card)).count(),
            Err(error) => assert!(query.is_char_boundary(error.offset), "{query:?}"),
        }
    }
    assert!(taken > 0);
}
