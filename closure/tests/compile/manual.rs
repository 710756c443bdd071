//! The programs that the manual shows.

use crate::Terminal;

#[test]
fn every_program_in_the_manual_compiles_without_a_warning() {
    let manual = include_str!("../../../docs/language.md");
    let programs: Vec<_> =
        manual.split("```ride\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(programs.len() >= 10);
    let files = ["books/a.txt", "reads/liver_1.fq", "reads/liver_2.fq", "big.txt", "tools/shout", "fib"];
    let files = [&files[..], &["reverse.c", "square.c", "tasks.py", "kernels.cl", "tiles/0"]].concat();
    for program in programs {
        let sheet = "sample,fastq\nliver,reads/liver_1.fq\n";
        let warnings =
            Terminal::with_files(&files).file("samples.csv", sheet).compile(program).unwrap().warnings;
        assert!(warnings.is_empty(), "{warnings}");
    }
}
