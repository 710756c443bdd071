//! Sheets in `for`.

use expect_test::expect;

use crate::{Terminal, brief, closures};

const PROGRAM: &str = "R.sample.fastq : 'x' for (sample, fastq) in 's.csv';";

#[track_caller]
fn names(program: &str, sheet: &str) -> Vec<String> {
    let compiled = Terminal::default().file("s.csv", sheet).compile(program).unwrap();
    assert!(compiled.warnings.is_empty(), "{sheet:?}: {}", compiled.warnings);
    closures(&compiled.plan, 0)
}

/// What is said of each sheet, whether or not it is refused.
fn remarks(program: &str, sheets: &[&[u8]]) -> String {
    let remark = |sheet: &&[u8]| {
        let mut terminal = Terminal::with_files(&["a.fq", "b.fq"]);
        terminal.host.insert("s.csv", *sheet);
        let said = terminal
            .compile(program)
            .map_or_else(|errors| brief(&errors), |ok| brief(&ok.warnings) + "accepted\n");
        format!("{}\n{said}", sheet.escape_ascii())
    };
    sheets.iter().map(remark).collect()
}

#[test]
fn a_sheet_reads_the_same_however_it_was_saved() {
    let sheets = [
        "sample,fastq\n7,a b\n007,c\n",
        "sample,fastq\n7,a b\n007,c",
        "\u{feff}sample,fastq\r\n7,a b\r\n007,c\r\n",
        "\u{feff}\"sample\",\"fastq\"\r\"7\",\"a b\"\r\"007\",\"c\"\r",
        "sample;fastq;;\n7;a b;;\n;;;\n007;c;;\n",
        "\tsample\tfastq\n\t7\t \"a b\" \n\t\t\n\t007\tc\n",
        "sep=;\nsample;fastq\n7;a b\n007;c\n",
        "sep=|\nsample|fastq\n7|a b\n007|c\n",
        "Run 12, March; the sample\n\n\"Big\" run,\"unclosed\n FASTQ , Sample \na b,7\n \nc,007\n\n\n",
        "sample,\u{a0}fastq\u{a0}\n\u{a0}7 ,\u{202f}\"a b\"\u{a0}\n007,  \" c \"  \n",
        "\"note\n(free)\",sample,fastq,more\n\"x,\r\ny \"\"z\"\"\",7,a b,5\" disk\n\"wild\" type,007,c\n",
        "note,sample,fastq,note\n \"1,5; 2\" ,7,a b\n,007,c,\n",
    ];
    for sheet in sheets {
        assert_eq!(names(PROGRAM, sheet), ["R.7.'a b'", "R.'007'.'c'"], "{sheet:?}");
    }
}

#[test]
fn a_cell_keeps_what_is_inside_it() {
    let sheet = "sample;fastq\r\n\"a;\r\nb\";1,5\r\n\"say \"\"hi\"\"\";\"x\" y\r\n";
    assert_eq!(names(PROGRAM, sheet), ["R.'a;\nb'.'1,5'", "R.'say \"hi\"'.'\"x\" y'"]);
}

#[test]
fn a_sheet_of_one_column_is_not_split() {
    let program = "R.rate : 'x' for (rate) in 's.csv';";
    assert_eq!(names(program, "Rates\nrate\n0,5\n\n1\n"), ["R.'0,5'", "R.1"]);
    assert_eq!(names(program, "rate\n\"0,5\"\na;b\n"), ["R.'0,5'", "R.'a;b'"]);
    assert_eq!(names(program, "rate;note\n0,5;x\n"), ["R.'0,5'"]);
}

#[test]
fn a_fault_in_a_sheet_names_its_row_and_column() {
    let sheets: [&[u8]; _] = [
        b"title\n\nsample,fastq\n\"a\nb\",x\n\nc, \n",
        b"sample,note,fastq\na\n",
        b"sample,fastq\na,\"x\nb,y\n",
        b"sample,fastq\na,\"x\nb,\"y\"\n",
        b"sample,fastq,Sample\na,x,b\n",
        b"Run 12\nsample;fastq_1\na;x\n",
        b"name|file\n",
        b" \n,,\n",
        b"sample,fastq\n",
        b"sample,fastq\na,x,1.fq\n",
        b"sample,fastq\na,x\nb,y\n a ,\"x\"\n",
        b"sample,fastq\na,caf\xe9\n",
        b"\xff\xfes\0a\0",
        b"\xff\xfe\0\0s\0\0\0",
        b"PK\x03\x04\x14\0",
        b"\xd0\xcf\x11\xe0\xa1\xb1",
        b"sample,fastq\na,\0\n",
    ];
    expect![[r#"
        title\n\nsample,fastq\n\"a\nb\",x\n\nc, \n
        1:45 row 6, column 2 of the sheet `s.csv` is empty, so `fastq` has no value
          fill the cell in, or remove the row
        sample,note,fastq\na\n
        1:45 row 2, column 3 of the sheet `s.csv` is empty, so `fastq` has no value
          fill the cell in, or remove the row
        sample,fastq\na,\"x\nb,y\n
        1:45 row 2, column 2 of the sheet `s.csv` has a quote that is not closed
          a quoted cell ends in `"`, and a quote inside it is written `""`
        sample,fastq\na,\"x\nb,\"y\"\n
        1:45 row 2, column 2 of the sheet `s.csv` has a quote that is not closed
          a quoted cell ends in `"`, and a quote inside it is written `""`
        sample,fastq,Sample\na,x,b\n
        1:45 row 1, column 3 of the sheet `s.csv` is a second `sample`
          rename one of the two columns
        Run 12\nsample;fastq_1\na;x\n
        1:45 the sheet `s.csv` has no column `fastq`
          one row must name every variable, with commas, semicolons or tabs between; row 2 has `sample`, `fastq_1`
        name|file\n
        1:45 the sheet `s.csv` has no column `sample` and no `fastq`
          one row must name every variable, with commas, semicolons or tabs between; row 1 has `name|file`
         \n,,\n
        1:45 the sheet `s.csv` has no column `sample` and no `fastq`
          one row must name every variable, with commas, semicolons or tabs between; row 2 has `,,`
        sample,fastq\n
        1:45 the sheet `s.csv` has no row below its header
          this rule stands for no closure
        accepted
        sample,fastq\na,x,1.fq\n
        1:45 row 2, column 3 of the sheet `s.csv` lies beyond its header
          a cell that holds the separator needs quotes; if it is meant, name its column
        accepted
        sample,fastq\na,x\nb,y\n a ,\"x\"\n
        1:45 rows 2 and 4 of the sheet `s.csv` are alike, with sample = 'a', fastq = 'x', so two closures make `R.'a'.'x'`
          remove one, or add a variable for a column in which they differ
        sample,fastq\na,caf\xe9\n
        1:45 the sheet `s.csv` is not UTF-8: line 2 has the byte 0xe9, as in Latin-1 or Windows-1252
          save it as CSV in UTF-8
        \xff\xfes\x00a\x00
        1:45 the sheet `s.csv` looks like UTF-16
          save it as CSV in UTF-8
        \xff\xfe\x00\x00s\x00\x00\x00
        1:45 the sheet `s.csv` looks like UTF-32
          save it as CSV in UTF-8
        PK\x03\x04\x14\x00
        1:45 the sheet `s.csv` is a zip archive, such as an Excel (xlsx) or OpenDocument (ods) workbook
          save it as CSV in UTF-8
        \xd0\xcf\x11\xe0\xa1\xb1
        1:45 the sheet `s.csv` is an old Office file, such as an Excel (xls) workbook
          save it as CSV in UTF-8
        sample,fastq\na,\x00\n
        1:45 the sheet `s.csv` holds a NUL character, so it is no text
          save it as CSV in UTF-8
    "#]].assert_eq(&remarks(PROGRAM, &sheets));
}

#[test]
fn a_fault_in_a_rule_names_the_rows_behind_it() {
    let program = "R.sample : home.'link $fastq' for (sample, fastq) in 's.csv';";
    let sheets: [&[u8]; _] = [b"sample,fastq\nx,a.fq\ny,a.fq\nx,b.fq\n", b"sample,fastq\nx,a.fq\ny,c.fq\n"];
    expect![[r#"
        sample,fastq\nx,a.fq\ny,a.fq\nx,b.fq\n
        1:1 two closures make `R.'x'`: main.ride:1 with sample = 'x', fastq = 'a.fq' (row 2 of s.csv), and main.ride:1 with sample = 'x', fastq = 'b.fq' (row 4 of s.csv)
          correct one of the rows, or give the name a segment for a column in which they differ
        sample,fastq\nx,a.fq\ny,c.fq\n
        1:12 there is no file or folder `c.fq`, with sample = 'y', fastq = 'c.fq' (row 3 of s.csv)
          did you mean `a.fq`?
    "#]].assert_eq(&remarks(program, &sheets));
}

#[test]
fn a_sheet_is_one_file_that_is_there_at_submission() {
    Terminal::default().file("s.csv", "a,b\n1,2\n").refuses_each(
        &[
            "R.a : 'x' for (a) in 'S.csv';",
            "R.a.b : 'x' for (a, b) in (1, 2);",
            "A.* : 'x'; R.f.a = A.f : 'x' for (a) in '$f.csv';",
        ],
        expect![[r#"
            R.a : 'x' for (a) in 'S.csv';
              1:22 there is no sheet `S.csv`
                did you mean `s.csv`?
            R.a.b : 'x' for (a, b) in (1, 2);
              1:27 variables in parentheses run over the rows of one sheet
                give its path, as in `for (s, fastq) in 'samples.csv'`; over a list, write `for s in ('a', 'b')`
            A.* : 'x'; R.f.a = A.f : 'x' for (a) in '$f.csv';
              1:41 this sheet depends on a variable that only inputs bind
                a sheet is read at submission; give it a column for that, and compare with `where`
        "#]],
    );
}
