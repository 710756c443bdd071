//! The store, and blocks on their way in and out of it.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ride_node::local::{self, Store};
use ride_site::{Block, Kind, Outcome, Stored};
use tar::EntryType;

use crate::bench::{Bench, NODE, assert_says, eventually, inline, list, member, shell};

const TREE: &str = r#"long=$(printf 'é%.0s' {1..100}); mkdir -p Out/empty "Out/d/$long"; seq 100000 > "Out/d/$long/f"
    echo > Out/$'\xff'; echo run > Out/tool; chmod +x Out/tool; ln -s "d//$long/" Out/far; ln -s ./ Out/self"#;

fn sh(folder: &Path, text: &str) -> String {
    let output = Command::new("bash").args(["-ec", text]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn upload(bench: &Bench, path: &Path) -> Block {
    let mut stream = Vec::new();
    local::pack(path, &mut stream).unwrap();
    bench.store.ingest(&stream[..]).unwrap()
}

#[test]
fn a_folder_goes_from_a_terminal_through_two_nodes_and_back() {
    let (first, second) = (Bench::new(), Bench::new());
    let home = first.outside.path();
    sh(home, TREE);
    let block = upload(&first, &home.join("Out"));
    let stored = block.stored().unwrap();
    assert_eq!((stored.kind, stored.size), (Kind::Folder, 588_895 + 5));
    second.store.receive(stored, &first.stream(&block)[..]).unwrap();
    local::unpack(stored, &second.stream(&block)[..], &home.join("new/parents/Out")).unwrap();
    let listing = "cd Out; find . -printf '%p %y %m\n' | sort; cat far/f self/tool | cksum";
    assert_eq!(sh(&home.join("new/parents"), listing), sh(home, listing));
}

#[test]
fn a_folders_digest_covers_its_content_but_not_its_times() {
    let bench = Bench::new();
    let digest = |change: &str| bench.block(shell(&format!("{TREE}; {change}"))).stored().unwrap().digest;
    sh(bench.outside.path(), TREE);
    let uploaded = upload(&bench, &bench.outside.path().join("Out")).stored().unwrap().digest;
    assert_eq!(digest("touch -d 2001-01-01 Out/tool Out/d; chmod 700 Out/tool"), uploaded);
    let changes = [
        "true",
        "chmod -x Out/tool",
        "rmdir Out/empty",
        "mv Out/tool Out/took",
        "echo ran > Out/tool",
        "ln -sfn d Out/self",
    ];
    assert_eq!(changes.map(digest).iter().collect::<HashSet<_>>().len(), changes.len());
}

#[test]
fn streams_follow_each_other_and_small_files_become_inline() {
    let bench = Bench::new();
    let sizes = [0, 4096, 4097, 128 << 10, (128 << 10) + 1];
    let mut stream = Vec::new();
    for size in sizes {
        let path = bench.outside.path().join("f");
        fs::write(&path, "x".repeat(size)).unwrap();
        local::pack(&path, &mut stream).unwrap();
    }
    let mut reader = &stream[..];
    for size in sizes {
        let block = bench.store.ingest(&mut reader).unwrap();
        assert_eq!((block.stored().is_some(), bench.read(&block)), (size > 4096, "x".repeat(size)));
    }
    assert!(reader.is_empty());
}

#[test]
fn a_cut_or_damaged_stream_leaves_nothing() {
    let (holder, reader) = (Bench::new(), Bench::new());
    for text in ["seq 2000 > Out", "mkdir Out; seq 2000 > Out/f"] {
        let block = holder.block(shell(text));
        let (stored, stream) = (block.stored().unwrap(), holder.stream(&block));
        let saved = reader.outside.path().join("saved");
        fs::write(&saved, "old").unwrap();
        for end in (0..stream.len()).step_by(97).chain(stream.len() - 5..stream.len()) {
            assert_says(
                &reader.store.ingest(&stream[..end]).unwrap_err().to_string(),
                &[NODE, "ended before"],
            );
            reader.store.receive(stored, &stream[..end]).unwrap_err();
            local::unpack(stored, &stream[..end], &saved).unwrap_err();
        }
        let mut damaged = stream.clone();
        damaged[3000] ^= 1;
        assert_says(&reader.store.receive(stored, &damaged[..]).unwrap_err().to_string(), &["digest"]);
        local::unpack(stored, &damaged[..], &saved).unwrap_err();
        local::unpack_to_writer(stored, &damaged[..], Vec::new()).unwrap_err();
        for size in [stored.size - 1, stored.size + 1] {
            reader
                .store
                .receive(&Stored::new(stored.id, stored.kind, size, stored.digest), &stream[..])
                .unwrap_err();
        }
        assert_eq!(fs::read_to_string(&saved).unwrap(), "old");
        assert_eq!((reader.stored_files().len(), list(reader.outside.path()).len()), (0, 2));
    }
}

#[test]
fn an_archive_cannot_write_outside_its_folder() {
    let bench = Bench::new();
    let ingest = |entries: &[(EntryType, &str, &str)]| {
        let mut archive = Vec::new();
        for &(kind, name, link) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_mode(0o644);
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(link).unwrap();
            header.set_cksum();
            archive.extend(header.as_bytes());
        }
        let stream = [&b"RiDE\x01d"[..], &(archive.len() as u32).to_le_bytes(), &archive, &[0; 4]].concat();
        bench.store.ingest(&stream[..])
    };
    let absolute = bench.outside.path().join("x").display().to_string();
    let (file, link) = (EntryType::Regular, EntryType::Symlink);
    for entries in [
        &[(file, "../x", "")][..],
        &[(file, &absolute, "")],
        &[(link, "l", "..")],
        &[(link, "l", &absolute)],
        &[(link, "l", "."), (link, "m", "l/..")],
        &[(link, "l", "."), (file, "l/x", "")],
        &[(link, "l", "x"), (file, "l", "")],
        &[(EntryType::Link, "l", "../x")],
        &[(EntryType::Fifo, "f", "")],
    ] {
        assert!(ingest(entries).is_err(), "{entries:?}");
    }
    assert_eq!((bench.stored_files().len(), list(bench.outside.path()).len()), (0, 1));
    ingest(&[(file, "x", ""), (link, "l", "x")]).unwrap();
}

#[test]
fn an_archive_with_an_endless_name_or_endless_folders_is_refused() {
    let bench = Bench::new();
    let refusal = |names: Vec<String>| {
        let mut archive = tar::Builder::new(Vec::new());
        for name in names {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(EntryType::Directory);
            header.set_size(0);
            archive.append_data(&mut header, name, std::io::empty()).unwrap();
        }
        let archive = archive.into_inner().unwrap();
        let frames =
            archive.chunks(1 << 16).flat_map(|chunk| [&(chunk.len() as u32).to_le_bytes(), chunk].concat());
        let stream = [&b"RiDE\x01d"[..], &Vec::from_iter(frames), &[0; 4]].concat();
        bench.store.ingest(&stream[..]).unwrap_err().to_string()
    };
    assert_says(&refusal(vec!["n".repeat(2 << 20)]), &["too long"]);
    assert_says(&refusal(Vec::from_iter((1..300).map(|depth| "d/".repeat(depth)))), &["too deep"]);
}

#[test]
fn saving_replaces_a_file_a_folder_or_a_link_but_no_pipe() {
    let bench = Bench::new();
    let home = &bench.outside.path().join("home");
    let path = home.join("out");
    let folder = bench.block(shell("mkdir Out; echo new > Out/f"));
    let save_folder = || local::unpack(folder.stored().unwrap(), &bench.stream(&folder)[..], &path);
    local::unpack_inline(b"other", false, &home.join("other")).unwrap();
    for old in ["true", "echo old > out", "mkdir -p out/old", "ln -s other out"] {
        sh(home, &format!("rm -rf out; {old}"));
        save_folder().unwrap();
        assert_eq!(sh(home, "ls -A . out; cat out/f other"), ".:\nother\nout\n\nout:\nf\nnew\nother");
        sh(home, &format!("rm -rf out; {old}"));
        local::unpack_inline(b"new", true, &path).unwrap();
        assert_eq!(sh(home, "ls -A; cat out other"), "other\nout\nnewother");
        assert_eq!(path.metadata().unwrap().mode() & 0o700, 0o700);
    }
    sh(home, "rm out; mkfifo out");
    assert_says(&save_folder().unwrap_err().to_string(), &["cannot write", "out", "pipe"]);
    assert_says(&local::pack(&path, Vec::new()).unwrap_err().to_string(), &["cannot load", "out", "pipe"]);
}

#[test]
fn a_copy_that_is_freed_and_received_again_stays() {
    let (holder, reader) = (Bench::new(), Bench::new());
    let block = holder.block(shell("seq 2000 > Out"));
    let (stored, stream) = (block.stored().unwrap(), holder.stream(&block));
    for _ in 0..200 {
        reader.store.free(stored.id);
        assert_eq!(reader.store.send(stored.id, Vec::new()).unwrap_err().kind(), ErrorKind::NotFound);
        reader.store.receive(stored, &stream[..]).unwrap();
        assert_eq!(reader.stream(&block), stream);
    }
    reader.store.free(stored.id);
    eventually("the copy is removed", || reader.stored_files().is_empty());
}

#[test]
fn a_restart_lists_the_blocks_removes_leftovers_and_never_repeats_a_number() {
    let bench = Bench::new();
    let blocks = [(); 2].map(|()| bench.block(shell("seq 2000 > Out")));
    let ids = blocks.each_ref().map(|block| block.stored().unwrap().id);
    assert_eq!(bench.block(shell("echo > Out")), inline("\n"));
    fs::create_dir_all(bench.dir.join("blocks/.ride-0123/half")).unwrap();
    let (store, listed) = Store::open(&bench.dir, &member(2), &[]).unwrap();
    assert_eq!((&listed[..], bench.stored_files().len()), (&ids[..], 2));
    let new = store.ingest(&bench.stream(&blocks[0])[..]).unwrap();
    assert!(new.stored().unwrap().id > ids[1]);
    assert_eq!(bench.dir.join("blocks").metadata().unwrap().mode() & 0o077, 0);
}

#[test]
fn a_block_that_a_crash_tore_is_never_read_and_a_copy_replaces_it() {
    for (text, file) in [("seq 2000 > Out", ""), ("mkdir Out; seq 2000 > Out/f", "/f")] {
        let before = Bench::new();
        let block = before.block(shell(text));
        let (stored, stream) = (block.stored().unwrap(), before.stream(&block));
        sh(&before.dir, &format!("f=$(echo blocks/*{file}); chmod u+w $f; printf X 1<> $f"));

        let after = Bench::with(Some(&before.dir), u64::MAX);
        let reader = || shell(&format!("head -1 In{file} > Out")).input("In", &block);
        assert!(matches!(after.run(reader()), Outcome::Spoilt(id) if id == stored.id));
        assert_says(after.store.check(stored).unwrap_err().cause(), &[NODE, "digest"]);
        after.store.receive(stored, &stream[..]).unwrap();
        assert_eq!((after.text(reader()).as_str(), after.stored_files().len()), ("1\n", 1));

        local::remove(&after.stored_files()[0]).unwrap();
        assert!(matches!(after.run(reader()), Outcome::Spoilt(id) if id == stored.id));
    }
}

#[test]
fn inherited_blocks_outlast_the_folder_that_they_came_from() {
    let earlier = Bench::new();
    let blocks = ["seq 2000 > Out", TREE].map(|text| earlier.block(shell(text)));
    let heir = tempfile::tempdir().unwrap();
    let (store, listed) =
        Store::open(heir.path(), &member(1), &[earlier.dir.clone(), earlier.dir.clone()]).unwrap();
    drop(earlier);
    assert_eq!(listed, blocks.each_ref().map(|block| block.stored().unwrap().id));
    blocks.iter().for_each(|block| store.check(block.stored().unwrap()).unwrap());
}
