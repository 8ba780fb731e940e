//! No crate's files may depend on each other in a cycle, so that each can be read after the ones
//! that it uses.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use crate::modules::{Dependencies, dependencies};
use crate::workspace::packages;

/// The shortest cycle through a file, as the files that follow it and then the file itself.
fn cycle_through<'a>(
    start: &'a PathBuf,
    dependencies: &'a Dependencies,
) -> Option<Vec<&'a PathBuf>> {
    let mut reached = BTreeSet::new();
    let mut routes = VecDeque::from([vec![start]]);
    while let Some(route) = routes.pop_front() {
        for next in dependencies[*route.last()?].keys() {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

/// A line for each cycle in a crate, which says what each file takes from the next.
fn cycles_in(root_file: &Path) -> Vec<String> {
    let dependencies = dependencies(root_file);
    let folder = root_file.parent().unwrap();
    let mut reported = BTreeSet::new();
    let mut lines = Vec::new();
    for file in dependencies.keys() {
        let Some(cycle) = cycle_through(file, &dependencies) else { continue };
        if !reported.insert(BTreeSet::from_iter(cycle.clone())) {
            continue;
        }
        let step = |pair: &[&PathBuf]| {
            let user = pair[0].strip_prefix(folder).unwrap().display();
            format!("{user} uses {}", dependencies[pair[0]][pair[1]])
        };
        lines.push(cycle.windows(2).map(step).collect::<Vec<_>>().join(", "));
    }
    lines
}

#[test]
fn no_crate_has_a_cycle_between_its_files() {
    let mut found = Vec::new();
    for package in packages() {
        for target in package.targets {
            if target.kind == ["lib"] || target.kind == ["bin"] {
                let cycles = cycles_in(&target.src_path).into_iter();
                found.extend(cycles.map(|cycle| format!("{}: {cycle}", package.name)));
            }
        }
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_found_through_re_exports_and_not_through_tests() {
    let folder = tempfile::tempdir().unwrap();
    for (file, code) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "pub struct A(crate::b::B, crate::c::C);"),
        ("b.rs", "use crate::A; pub struct B(Box<A>);"),
        ("c.rs", "pub struct C; #[cfg(test)] mod tests { use crate::A; }"),
    ] {
        std::fs::write(folder.path().join(file), code).unwrap();
    }
    assert_eq!(cycles_in(&folder.path().join("lib.rs")), ["a.rs uses crate::b::B, b.rs uses A"]);
}
