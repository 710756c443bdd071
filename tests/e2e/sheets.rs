//! Sheets and programs as Windows and spreadsheets save them.

use crate::support::Desk;

const PROGRAM: &str = "param SHEET = 'samples.csv';
Line.sample : 'echo \"$sample: $tissue\" > Line' for (sample, tissue) in SHEET;
All = Line.* : system.cat;
() = All : home.'save all';
";

#[test]
fn files_from_windows_give_the_same_result_as_clean_ones() {
    let desk = Desk::with(&format!("\u{feff}{}", PROGRAM.replace('\n', "\r\n")));
    desk.write("samples.csv", "sample,tissue\n7,\"liver, left\"\n007,rein é\n");
    let saved = "\u{feff}Run 12;;\r\n;;\r\nTissue;Note;SAMPLE\r\n\"liver, left\";\"a\r\nb\";7\r\n\r\nrein é ;;007\r\n";
    desk.write("from excel.csv", saved);
    for run in ["ride run main.ride", "ride run main.ride --set 'SHEET=from excel.csv'"] {
        desk.shell(&format!("rm -f all; {run}")).exits(0);
        assert_eq!(desk.read("all"), "7: liver, left\n007: rein é\n");
    }
}

#[test]
fn a_sheet_may_come_through_a_pipe() {
    let desk = Desk::with(PROGRAM);
    desk.shell("printf 'sample,tissue\\na,b\\n' | ride run main.ride --set SHEET=/dev/stdin").exits(0);
    assert_eq!(desk.read("all"), "a: b\n");
}

#[test]
fn another_encoding_is_refused_by_its_name() {
    let desk = Desk::new();
    let utf16: fn(&str) -> Vec<u8> = |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf32: fn(&str) -> Vec<u8> = |text| text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect();
    let latin1: fn(&str) -> Vec<u8> = |text| text.chars().map(|c| c as u8).collect();
    for (encode, name) in [(utf16, "UTF-16"), (utf32, "UTF-32"), (latin1, "Windows-1252")] {
        desk.write("main.ride", PROGRAM);
        desk.write("samples.csv", encode("sample,tissue\na,é\n"));
        desk.ride("run main.ride").exits(2).says("the sheet `samples.csv`").says(name);
        desk.write("main.ride", encode("A : 'echo é > A';"));
        desk.ride("run main.ride").exits(2).says("main.ride").says(name);
    }
}
