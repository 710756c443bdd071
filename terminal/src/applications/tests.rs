use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::EntryType::{self, Fifo, GNULongName, Link, Regular, Symlink};
use tempfile::{NamedTempFile, TempDir};

use super::package::{Unpacked, pack, unpack};

/// A link has its target as its text. Names go into the headers unchecked.
fn tar(entries: &[(&str, EntryType, &str)]) -> io::Result<Unpacked> {
    let mut archive = tar::Builder::new(NamedTempFile::new().unwrap());
    for &(name, kind, text) in entries {
        let (mut header, content) = (header(name, kind), if kind == Regular { text } else { "" });
        header.set_link_name_literal(if kind == Regular { "" } else { text }).unwrap();
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    unpack(archive.into_inner().unwrap().path())
}

fn header(name: &str, kind: EntryType) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header
}

fn zip(entries: &[(&str, &str)]) -> io::Result<Unpacked> {
    let mut archive = zip::ZipWriter::new(NamedTempFile::new().unwrap());
    for (name, text) in entries {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    unpack(archive.finish().unwrap().path())
}

#[track_caller]
fn refuses(outcome: io::Result<Unpacked>, cause: &str) {
    let error = outcome.err().expect("it is refused").to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn an_archive_writes_nothing_outside_its_folder() {
    let outside = TempDir::new().unwrap();
    let (absolute, folder) = (format!("{}/x", outside.path().display()), outside.path().to_str().unwrap());
    for name in [&absolute, "../x", "a/../../x"] {
        refuses(tar(&[(name, Regular, "x")]), "leads out");
        refuses(zip(&[(name, "x")]), "leads out");
    }
    refuses(zip(&[("..\\x", "x")]), "leads out");
    refuses(tar(&[("door", Symlink, folder), ("door/x", Regular, "x")]), "leads out");
    refuses(tar(&[("a/up", Symlink, "../../x")]), "leads out");
    refuses(tar(&[("copy", Link, &absolute)]), "leads out");
    refuses(tar(&[("a", Symlink, "b"), ("b", Symlink, "a")]), "leads to no file");
    refuses(tar(&[("pipe", Fifo, "")]), "neither a file");
    refuses(tar(&[("a", Regular, "1"), ("a", Regular, "2")]), "twice");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn an_archive_is_refused_before_it_unpacks_past_a_limit() {
    for (kind, cause) in [(Regular, "more than 1024 MiB"), (GNULongName, "a header of more than")] {
        let (mut header, mut file) = (header("zeros", kind), NamedTempFile::new().unwrap());
        header.set_size(1 << 40);
        header.set_cksum();
        let mut content = header.as_bytes().chain(io::repeat(0).take(2 << 20));
        io::copy(&mut content, &mut GzEncoder::new(&mut file, Compression::fast())).unwrap();
        refuses(unpack(file.path()), cause);
    }
    refuses(zip(&[(&"a/".repeat(40), "")]), "nest more than");
    let deep = Vec::from_iter((0..1700).map(|top| format!("{top}/{}._litter", "a/".repeat(30))));
    refuses(zip(&Vec::from_iter(deep.iter().map(|name| (name.as_str(), "")))), "files and folders");
}

#[test]
fn a_damaged_archive_is_refused() {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    let mut header = header("count", Regular);
    header.set_size(5);
    header.set_cksum();
    archive.append(&header, &b"wc -l"[..]).unwrap();
    let (mut bytes, file) = (archive.into_inner().unwrap().finish().unwrap(), NamedTempFile::new().unwrap());
    let at = bytes.windows(5).position(|text| text == b"wc -l").unwrap();
    bytes[at + 4] = b'c';
    fs::write(&file, bytes).unwrap();
    refuses(unpack(file.path()), "damaged");
}

#[test]
fn only_a_script_loses_the_line_ends_of_windows() {
    let unpacked = zip(&[("tool", "#!/bin/sh\r\ndate\r\n"), ("data", "1\r\n")]).unwrap();
    let texts = ["tool", "data"].map(|name| fs::read_to_string(unpacked.root.join(name)).unwrap());
    assert_eq!(texts, ["#!/bin/sh\ndate\n", "1\r\n"]);
}

#[test]
fn an_archive_as_desktops_make_it_gives_the_same_files() {
    let made = [
        zip(&[("app\\main.ride", "text"), ("app\\bin\\tool", "#!/bin/sh"), ("__MACOSX/app/._main.ride", "")]),
        tar(&[
            ("./main.ride", Regular, "text"),
            ("./._main.ride", Regular, "litter"),
            ("./bin/tool", Symlink, "../tool.1"),
            ("./tool.1", Link, "./tool.1.0"),
            ("./tool.1.0", Regular, "#!/bin/sh"),
        ]),
    ];
    for unpacked in made.map(Result::unwrap) {
        assert_eq!(fs::read_to_string(unpacked.root.join("main.ride")).unwrap(), "text");
        assert_ne!(
            unpacked.root.join("bin/tool").symlink_metadata().unwrap().permissions().mode() & 0o100,
            0
        );
        assert!(!unpacked.root.join("._main.ride").exists());
    }
}

#[test]
fn a_folder_is_packed_alike_each_time_and_without_what_is_hidden() {
    let folder = TempDir::new().unwrap();
    fs::create_dir_all(folder.path().join("only/.git")).unwrap();
    fs::write(folder.path().join("only/a"), "a").unwrap();
    let first = pack(folder.path(), &[".".into()]).unwrap();
    fs::File::open(folder.path().join("only/a")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(fs::read(&first).unwrap(), fs::read(pack(folder.path(), &[".".into()]).unwrap()).unwrap());
    let unpacked = unpack(first.path()).unwrap();
    assert_eq!(fs::read_dir(unpacked.root.join("only")).unwrap().count(), 1);
}
