//! `lint` on stacks that are too deep, long, slow or large, with no cluster and no root.
#![cfg(test)]

mod hostile;

use std::fs;
use std::path::Path;
use std::process::Command;

use fleet_lab::{Finished, finish};
use hostile::Sample;

/// The `ulimit` protects the machine should the sandbox fail. It is far above the sandbox's own.
fn lint(folder: &Path, file: &str) -> Finished {
    let script = r#"ulimit -v 2000000 && exec "$0" lint "$1""#;
    let arguments = ["-c", script, env!("CARGO_BIN_EXE_fleetctl"), file];
    finish(Command::new("sh").args(arguments).current_dir(folder)).unwrap()
}

fn assert_refused(folder: &Path, samples: Vec<Sample>) {
    for Sample { file, expected } in samples {
        let Finished { code, stderr, .. } = lint(folder, &file);
        assert_eq!(code, Some(1), "{file}: {stderr}");
        assert!(expected.iter().all(|part| stderr.contains(part)), "{file}: {stderr}");
    }
}

#[test]
fn a_hostile_template_costs_an_error_that_names_its_file_and_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(folder.path(), hostile::unrenderable(folder.path()));
}

#[test]
fn an_oversized_stack_is_refused_even_if_its_parent_is_unknown() {
    for head in ["", "parent = 'platform'"] {
        let folder = tempfile::tempdir().unwrap();
        assert_refused(folder.path(), hostile::oversized(folder.path(), head));
    }
}

#[test]
fn a_child_is_not_blamed_for_what_its_parents_variables_decide() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("web@.service.j2", "[Service]\nExecStart=/bin/web {{ version }}\n");
    let group = |name, keys| format!("[[group]]\nname='{name}'\nunit='web@.service.j2'\n{keys}\n");
    let groups = [
        group("a", "count = 2"),
        group("b", "count = 'copies | default(9999)'"),
        group("c", "enabled = 'is_wanted'"),
    ];
    write("child.toml", &format!("name='child'\nparent='platform'\n{}", groups.concat()));
    let Finished { code, stderr, .. } = lint(folder.path(), "child.toml");
    assert_eq!(code, Some(0), "{stderr}");
    assert!(stderr.contains("is not rendered in full"), "{stderr}");
}

#[test]
fn a_stack_just_within_the_size_limit_passes() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("web@.service", "[Service]\nExecStart=/bin/true\n[X-Fleet]\nConflicts=web@*\n");
    write("log@.service", "[Service]\nExecStart=/bin/true\n");
    let group = "name='web'\nunit='web@.service'\nwith=['log@.service']\ncount=5000";
    write("full.toml", &format!("name='full'\n[[group]]\n{group}"));
    assert_eq!(lint(folder.path(), "full.toml").ok().unwrap(), "");
}

#[test]
fn an_error_that_quotes_a_huge_value_is_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.service"), "[Service]\nExecStart=/bin/true\n").unwrap();
    let group = "name='a'\nunit='a.service'\ncount=\"'x' * 5000000\"";
    fs::write(folder.path().join("s.toml"), format!("name='s'\n[[group]]\n{group}")).unwrap();
    let stderr = lint(folder.path(), "s.toml").stderr;
    assert!(stderr.starts_with("Error: s.toml:5: count must come to a whole number"));
    assert!(stderr.len() < 10_000, "{} bytes", stderr.len());
}
