//! The examples, run as their comments say, against results that are worked out here.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use crate::support::Desk;

/// A desk that looks like the repository's root.
fn desk() -> Desk {
    let desk = Desk::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), desk.path("examples"))
        .unwrap();
    desk
}

#[test]
fn word_count_counts_every_word() {
    let desk = desk();
    desk.ride("run examples/word-count/main.ride").exits(0);

    let mut counts = BTreeMap::new();
    for name in desk.list("examples/word-count/texts") {
        let text = desk.read(&format!("examples/word-count/texts/{name}")).to_lowercase();
        for word in text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()) {
            *counts.entry(word.to_owned()).or_insert(0) += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    assert_eq!(counts[0].0, "the");
    let expected: String = counts.iter().map(|(word, count)| format!("{count} {word}\n")).collect();
    assert_eq!(desk.read("out/word-count.txt"), expected);
}

#[test]
fn matrix_product_equals_the_plain_product() {
    let desk = desk();
    desk.ride("run examples/matrix-product/main.ride --nodes 3 --set N=3 --set SIDE=40").exits(0);

    let entry = |r: i64, c: i64| (0..120).map(|k| (r + k) * (k - c)).sum::<i64>().to_string();
    let row = |r| (0..120).map(|c| entry(r, c)).collect::<Vec<_>>().join(" ") + "\n";
    assert!(desk.read("out/matrix-product.txt") == (0..120).map(row).collect::<String>());
    assert_eq!(desk.read("out/matrix-product-verdict.txt"), "14400 of 14400 entries are right\n");
}

#[test]
fn stencil_equals_the_plain_loop() {
    let desk = desk();
    desk.ride("run examples/stencil/main.ride --nodes 2").exits(0);

    let mut ring: Vec<_> = (0..64).map(|x| (TAU * f64::from(x) / 64.0).sin()).collect();
    for _ in 0..25 {
        ring = (0..64).map(|x| (ring[(x + 63) % 64] + 2.0 * ring[x] + ring[(x + 1) % 64]) / 4.0).collect();
    }
    let got: Vec<f64> = desk.read("out/stencil.txt").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(got.len(), ring.len());
    assert!(got.iter().zip(&ring).all(|(got, wanted)| (got - wanted).abs() < 1e-12), "{got:?}");
    assert_eq!(desk.read("out/stencil-verdict.txt"), "64 of 64 cells are right\n");
}
