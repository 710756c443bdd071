//! The invariants of ARCHITECTURE.md that a machine can check.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const PURE_CRATES: [&str; 8] = ["closure", "overlay", "index", "access", "queue", "trust", "monitor", "site"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn pure_crates_have_no_io_clock_or_unseeded_order() {
    let forbidden = [
        "std::fs",
        "std::net",
        "std::thread",
        "std::env",
        "Instant::",
        "SystemTime",
        " HashMap<",
        " HashSet<",
    ];
    let mut files: Vec<_> =
        PURE_CRATES.iter().flat_map(|name| sources(&root().join(name).join("src"))).collect();
    // It is behind a feature that only the node asks for.
    files.retain(|file| !file.starts_with(root().join("index/src/catalog/shelf")));
    assert!(files.len() > PURE_CRATES.len());
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        assert_eq!(forbidden.iter().find(|word| text.contains(*word)), None, "in {}", file.display());
    }
}

#[test]
fn only_the_node_asks_for_the_catalog_on_the_disk() {
    let manifests = fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().path().join("Cargo.toml"));
    let asks = |path: &PathBuf| fs::read_to_string(path).is_ok_and(|text| text.contains("\"catalog\""));
    let asking = Vec::from_iter(manifests.chain([root().join("Cargo.toml")]).filter(asks));
    assert_eq!(asking, [root().join("node/Cargo.toml")]);
    let modules = fs::read_to_string(root().join("index/src/catalog/mod.rs")).unwrap();
    assert!(modules.contains("#[cfg(feature = \"catalog\")]\npub mod shelf;"));
}

#[test]
fn pure_crates_depend_on_neither_tokio_nor_libp2p() {
    let lock = fs::read_to_string(root().join("Cargo.lock")).unwrap();
    let mut reached = BTreeSet::new();
    let mut open: Vec<_> = PURE_CRATES.iter().map(|name| format!("ride-{name}")).collect();
    while let Some(name) = open.pop() {
        if reached.insert(name.clone()) {
            let packages =
                lock.split("[[package]]").filter(|entry| entry.contains(&format!("name = \"{name}\"\n")));
            let dependencies = packages.flat_map(str::lines).filter_map(|line| line.strip_prefix(" \""));
            open.extend(dependencies.filter_map(|line| line.split(['"', ' ']).next()).map(str::to_owned));
        }
    }
    assert!(reached.contains("serde"));
    assert!(
        !reached.iter().any(|name| name.starts_with("tokio") || name.starts_with("libp2p")),
        "{reached:?}"
    );
}
