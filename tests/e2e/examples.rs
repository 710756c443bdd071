//! The examples, run as their comments say, against results that are worked out here.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use crate::support::Desk;

/// A desk from which the examples are at another path than from the repository's root.
fn desk() -> Desk {
    let desk = Desk::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"), desk.path("far")).unwrap();
    desk
}

#[test]
fn word_count_counts_every_word() {
    let desk = desk();
    desk.ride("run far/word-count/main.ride").exits(0);

    let mut counts = BTreeMap::new();
    for name in desk.list("far/word-count/texts") {
        let text = desk.read(&format!("far/word-count/texts/{name}")).to_lowercase();
        for word in text.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()) {
            *counts.entry(word.to_owned()).or_insert(0) += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    assert_eq!(counts[0].0, "the");
    let expected: String = counts.iter().map(|(word, count)| format!("{count} {word}\n")).collect();
    assert_eq!(desk.read("out/word-count.txt"), expected);

    desk.write("mine/a.txt", "To be, to do");
    desk.ride("run far/word-count/main.ride --set TEXTS=mine").exits(0);
    assert_eq!(desk.read("out/word-count.txt"), "2 to\n1 be\n1 do\n");
}

#[test]
fn the_plug_in_finds_its_data_and_its_worker_from_any_folder() {
    let desk = desk();
    desk.ride("run far/plug-in/main.ride --config far/plug-in/node.toml").exits(0);
    assert_eq!(desk.read("out/plug-in.csv"), "fruit,years,best\npear,2,51\napple,3,42\n");
}

#[test]
fn sweep_ranks_the_settings_that_converge_and_grows_by_its_new_points() {
    let desk = desk();
    desk.ride("run far/sweep/main.ride").exits(0).says("diverged").says("2 failed and tolerated");

    let loss = |momentum: f64, rate: f64, seed: f64| {
        let (mut x, mut y, mut dx, mut dy) = (1.0 + seed, 1.0 - seed / 4.0, 0.0, 0.0);
        for _ in 0..60 {
            (dx, dy) = (momentum * dx - rate * x, momentum * dy - rate * 10.0 * y);
            (x, y) = (x + dx, y + dy);
        }
        (x * x + 10.0 * y * y) / 2.0
    };
    let numbers = |line: &str| Vec::from_iter(line.split(' ').map(|word| word.parse::<f64>().unwrap()));
    let rows = Vec::from_iter(desk.read("out/sweep.txt").lines().skip(1).map(numbers));
    assert!(rows.len() == 5 && rows.is_sorted_by_key(|row| row[0]), "{rows:?}");
    for row in rows {
        let mean = (loss(row[1], row[2], 0.0) + loss(row[1], row[2], 1.0)) / 2.0;
        assert!((row[0] / mean - 1.0).abs() < 1e-3, "{row:?}");
    }

    let job = desk.ride("run far/sweep/main.ride --resume --set RATES=0.01,0.05,0.1 --json").exits(0).json();
    assert_eq!(job["closures"]["reused"], 8 + 4);
}

#[test]
fn matrix_product_equals_the_plain_product_with_and_without_opencl() {
    for (setting, options) in [("", "--nodes 3"), ("OCL_ICD_VENDORS=$HERE/none", "")] {
        let desk = desk();
        let command = "ride run far/matrix-product/main.ride --set N=3 --set SIDE=40";
        desk.shell(&format!("mkdir none; {setting} {command} {options}")).exits(0);

        let cell = |row: i32, column: i32, seed: i32| {
            ((row * 31 + column * 17 + row * column * seed) % 13 - 6) as f32
        };
        let entry = |at: i32| (0..120).map(|k| cell(at / 120, k, 1) * cell(k, at % 120, 2)).sum::<f32>();
        let bytes = std::fs::read(desk.path("out/matrix-product.f32")).unwrap();
        let got: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect();
        assert!(got == Vec::from_iter((0..120 * 120).map(entry)));
        assert_eq!(desk.read("out/matrix-product-verdict.txt"), "14400 of 14400 entries are right\n");
    }
}

#[test]
fn primes_are_those_of_trial_division() {
    let desk = desk();
    desk.ride("run far/primes/main.ride --nodes 2 --set LIMIT=10000 --set PARTS=7").exits(0);

    let is_prime = |n: &u32| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let primes = Vec::from_iter((2..10_000).filter(is_prime));
    let gap = primes.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
    let expected = format!("{} primes below 10000; the widest gap is {gap}\n", primes.len());
    assert_eq!(desk.read("out/primes.txt"), expected);
}

#[test]
fn stencil_equals_the_plain_loop() {
    let desk = desk();
    desk.ride("run far/stencil/main.ride --nodes 2").exits(0);

    let mut ring: Vec<_> = (0..64).map(|x| (TAU * f64::from(x) / 64.0).sin()).collect();
    for _ in 0..25 {
        ring = (0..64).map(|x| (ring[(x + 63) % 64] + 2.0 * ring[x] + ring[(x + 1) % 64]) / 4.0).collect();
    }
    let got: Vec<f64> = desk.read("out/stencil.txt").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(got.len(), ring.len());
    assert!(got.iter().zip(&ring).all(|(got, wanted)| (got - wanted).abs() < 1e-12), "{got:?}");
    assert_eq!(desk.read("out/stencil-verdict.txt"), "64 of 64 cells are right\n");
}

#[test]
fn fibonacci_gives_the_numbers_by_both_recursions() {
    let desk = desk();
    desk.ride("run far/fibonacci/main.ride --nodes 3 --set N=8 --set LARGE=60").exits(0);

    let fibonacci = |n| (0..n).fold((0u64, 1u64), |(a, b), _| (b, a + b)).0;
    assert_eq!(desk.read("out/fibonacci.txt"), format!("{}\n", fibonacci(8)));
    assert_eq!(desk.read("out/fibonacci-large.txt"), format!("{}\n", fibonacci(60)));
}

#[test]
fn knapsack_finds_the_best_of_all_choices() {
    let desk = desk();
    desk.ride("run far/knapsack/main.ride --nodes 2 --set ITEMS=16 --set SEED=3").exits(0);

    let item =
        |line: &str| line.split_once(' ').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())).unwrap();
    let items: Vec<(u32, u32)> = desk.read("out/knapsack-items.txt").lines().map(item).collect();
    assert_eq!(items.len(), 16);
    // The value of a choice that fits, with a bit for each item.
    let value = |choice: u32| {
        let taken = items.iter().enumerate().filter(|(n, _)| choice >> n & 1 == 1);
        let (weight, value) = taken.fold((0, 0), |sums, (_, item)| (sums.0 + item.0, sums.1 + item.1));
        (weight <= 16 * 20).then_some(value)
    };
    let best = (0..1 << 16).filter_map(value).max().unwrap();
    let found = desk.read("out/knapsack.txt");
    let (claimed, letters) = found.trim().split_once(' ').unwrap();
    assert_eq!(claimed, best.to_string());
    assert_eq!(value(letters.match_indices('y').map(|(n, _)| 1 << n).sum()), Some(best));
}

#[test]
fn jacobi_stops_in_the_round_in_which_the_plain_loop_does() {
    let desk = desk();
    desk.ride("run far/jacobi/main.ride --nodes 2 --set TOLERANCE=1e-3").exits(0);

    let is_edge = |x, y| x % 7 == 0 || y % 7 == 0;
    let start = |x: usize, y: usize| if is_edge(x, y) { (x * x) as f64 - (y * y) as f64 } else { 0.0 };
    let mut grid: Vec<_> = (0..64).map(|n| start(n % 8, n / 8)).collect();
    let rounds = (1..1000).find(|_| {
        let old = grid.clone();
        for n in (0..64).filter(|n| !is_edge(n % 8, n / 8)) {
            grid[n] = (old[n - 8] + old[n + 8] + old[n - 1] + old[n + 1]) / 4.0;
        }
        grid.iter().zip(old).all(|(new, old)| (new - old).abs() <= 1e-3)
    });
    let got: Vec<f64> =
        desk.read("out/jacobi.txt").split_whitespace().map(|cell| cell.parse().unwrap()).collect();
    assert_eq!(got, grid);
    assert!(desk.read("out/jacobi-verdict.txt").starts_with(&format!("after {} rounds", rounds.unwrap())));
}
