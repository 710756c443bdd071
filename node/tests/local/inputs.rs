//! Inputs behave as plain files whatever their size, and nothing that code does to one reaches its block.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use ride_site::Block;

use crate::bench::{Bench, shell};

/// Line counts that give an inline block, a copied one and a linked one.
const SIZES: [u32; 3] = [10, 20_000, 700_000];

#[test]
fn code_cannot_change_a_file_that_others_read() {
    let bench = Bench::new();
    for lines in SIZES {
        let block = bench.block(shell(&format!("seq {lines} > Out")));
        let before = bench.read(&block);
        for harm in ["echo 5 >> In", ": > In", "chmod +x In", "sed -i 1d In", "rm In", "ln In x; echo > x"] {
            bench.block(shell(&format!("chmod u+w In; {harm}; touch Out")).input("In", &block));
            assert_eq!(bench.text(shell("test ! -x In; cat In > Out").input("In", &block)), before, "{harm}");
        }
    }
}

#[test]
fn code_cannot_change_a_folder_or_a_gather_that_others_read() {
    let bench = Bench::new();
    for lines in SIZES {
        let folder = bench.block(shell(&format!("mkdir -p Out/d; seq {lines} | tee Out/f > Out/d/f")));
        let file = bench.block(shell(&format!("seq {lines} > Out")));
        let before = [bench.read(&folder), bench.read(&file)];
        let harm = shell("chmod -R u+w T P; echo | tee -a T/f P/1 P/2/f; rm -r T/d; touch T/new P/new Out");
        bench.block(harm.input("T", &folder).gather("P", &[("1", file.clone()), ("2", folder.clone())]));
        assert_eq!([bench.read(&folder), bench.read(&file)], before);
    }
}

#[test]
fn a_result_may_be_its_input_moved_or_linked() {
    let bench = Bench::new();
    for lines in SIZES {
        let file = bench.block(shell(&format!("seq {lines} > Out")));
        let folder = bench.block(shell(&format!("mkdir -p Out/d; seq {lines} > Out/d/f")));
        let same = |text: &str, block: &Block| {
            assert_eq!(
                bench.text(shell(text).input("In", block)),
                bench.read(block),
                "{text} on {lines} lines"
            );
        };
        for text in ["ln -s In Out", r#"ln -s "$PWD/In" Out"#, "mv In Out", "cp -al In Out", "cp -r In Out"] {
            same(text, &file);
            same(text, &folder);
        }
        same("mkdir Out; ln -s ../In/d Out/d", &folder);
        same("mv In/d d; rm -r In; mkdir In; mv d In; ln -s In Out", &folder);
        let emptied = shell("rm -r In/d; mkdir In/d; ln -s In Out").input("In", &folder);
        assert_eq!(bench.block(emptied).size(), 0);
        assert!(bench.fault(shell("ln -s In Out; rm In").input("In", &file)).cause.contains("link to In"));
    }
}

#[test]
fn a_large_input_is_linked_and_so_is_a_result_that_points_to_it() {
    let bench = Bench::new();
    let probe =
        "mkdir l u w; unshare -Urm mount -t overlay -o lowerdir=l,upperdir=u,workdir=w,userxattr none u";
    let probe = Command::new("sh").args(["-ec", probe]).current_dir(bench.outside.path()).status();
    let _ = std::fs::remove_dir(bench.outside.path().join("w/work"));
    if !probe.unwrap().success() {
        return eprintln!("skipped: this user cannot mount an overlay here");
    }
    let block = bench.block(shell("seq 700000 > Out"));
    assert_eq!(bench.text(shell("stat -c '%F %h' In > Out").input("In", &block)), "regular file 2\n");
    bench.block(shell("ln -s In Out").input("In", &block));
    let links: Vec<_> = bench.stored_files().iter().map(|path| path.metadata().unwrap().nlink()).collect();
    assert_eq!(links, [2, 2]);
}

#[test]
fn a_gather_may_hold_thousands_of_stored_blocks() {
    let bench = Bench::new();
    let block = bench.block(shell("head -c 5000 /dev/zero > Out"));
    let names: Vec<_> = (0..3000).map(|n| n.to_string()).collect();
    let entries: Vec<_> = names.iter().map(|name| (name.as_str(), block.clone())).collect();
    assert_eq!(bench.text(shell("xargs cat < P.list | wc -c > Out").gather("P", &entries)), "15000000\n");
}
