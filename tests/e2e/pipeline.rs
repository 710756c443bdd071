//! The variant-calling example, with the real bwa, samtools and bcftools.

use std::collections::BTreeSet;

use crate::support::{Desk, skip};

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/variants/main.ride");

/// A desk, unless the machine lacks a tool.
pub fn desk_with_tools() -> Option<Desk> {
    let desk = Desk::new();
    let has_tools =
        desk.shell("command -v bwa && command -v samtools && command -v bcftools").code == Some(0);
    if !has_tools {
        skip("bwa, samtools or bcftools is not installed");
    }
    has_tools.then_some(desk)
}

/// Reads the calls without bcftools, and compares them with what was planted.
fn assert_calls_are_the_truth(desk: &Desk, samples: &[&str]) {
    let vcf = desk.read("out/variants.vcf");
    let mut rows =
        vcf.lines().filter(|line| !line.starts_with("##")).map(|line| Vec::from_iter(line.split('\t')));
    assert_eq!(rows.next().unwrap()[9..], *samples);
    let mut called = BTreeSet::new();
    for row in rows {
        for (sample, cell) in samples.iter().zip(&row[9..]).filter(|(_, cell)| !cell.starts_with("0/0")) {
            called.insert([sample, row[0], row[1], row[3], row[4], &cell[..3]].join("\t"));
        }
    }
    let planted = BTreeSet::from_iter(desk.read("out/variants-planted.tsv").lines().map(str::to_owned));
    assert_eq!(called, planted);

    let kind = |line: &String| {
        let cells = Vec::from_iter(line.split('\t'));
        (cells[3].len().cmp(&cells[4].len()), cells[5].to_owned())
    };
    assert_eq!(
        BTreeSet::from_iter(planted.iter().map(kind)).len(),
        6,
        "each kind of variant, in each genotype"
    );
    let verdict = format!("all {} planted genotypes were found, and no others\n", planted.len());
    assert_eq!(desk.read("out/variants-verdict.txt"), verdict);
}

#[test]
fn the_pipeline_runs_from_any_folder_with_the_sheet_beside_it() {
    let Some(desk) = desk_with_tools() else { return };
    let ended = desk.shell(&format!("ride run '{PROGRAM}' --slots 1")).exits(0);
    assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
    assert_calls_are_the_truth(&desk, &["liver", "lung", "skin", "tumour"]);
}

#[test]
fn the_planted_variants_are_found_on_three_nodes_of_which_one_is_killed() {
    let Some(desk) = desk_with_tools() else { return };
    desk.write(
        "mine.csv",
        "\u{feff}Run 7;;\r\nSeed;Sample;Depth\r\n5;a;40\r\n6;b;40\r\n;;\r\n7;c 1;40\r\n8;d;40\r\n",
    );
    let mut state = 1u64;
    let mut base = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ['A', 'C', 'G', 'T'][(state >> 62) as usize]
    };
    let chromosome = |name| format!(">{name}\n{}\n", String::from_iter((0..12_000).map(|_| base())));
    desk.write("mine.fa", ["one", "two"].map(chromosome).concat());
    // Alignments wait at a gate, so each node is in the middle of one when the blow falls.
    let bwa = desk.shell("command -v bwa").stdout;
    let gate = "[ $1 = index ] || { note \"Bam.${sample% *}\"; await go; }";
    desk.write("../tools/bwa", format!("#!/bin/sh\n{gate}\nexec {} \"$@\"\n", bwa.trim()));
    std::os::unix::fs::symlink(std::path::Path::new(PROGRAM).parent().unwrap(), desk.path("variants"))
        .unwrap();

    let mut nodes = desk.network(3, "--slots 1");
    let submit =
        desk.start("submit variants/main.ride --set SHEET=mine.csv --set GENOME=mine.fa --json --dir n0");
    desk.await_runs("Bam", 3);
    assert_eq!(desk.runs("Bam").on(&nodes[1]).len(), 1);
    nodes[1].process.kill();
    desk.await_recovery(1, &nodes[0]);
    assert!(!desk.has("out/variants.vcf"));
    desk.open("go");

    assert_eq!(submit.end().exits(0).says("lost a node").json()["closures"]["failed"], 0);
    let runs = desk.runs("Bam");
    assert_eq!((runs.repeated(), runs.count()), (runs.on(&nodes[1]), 5));
    assert_calls_are_the_truth(&desk, &["a", "b", "c 1", "d"]);
}
