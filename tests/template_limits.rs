//! `lint` on stacks that are too deep, long, slow or large, with no cluster and no root.
#![cfg(test)]

mod hostile;

use std::fs;
use std::path::Path;
use std::process::Command;

use fleet_lab::{Finished, Transcript, assert_transcript, finish};
use hostile::Sample;

/// Runs fleetctl in a folder. The `ulimit` protects the machine should the sandbox fail, and is far
/// above the sandbox's own limit.
fn fleetctl_in(folder: &Path, arguments: &str) -> Finished {
    let script = r#"ulimit -v 2000000 && exec "$0" "$@""#;
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_fleetctl")]).args(arguments.split(' '));
    finish(command.current_dir(folder)).unwrap()
}

/// Lints each sample, which must be refused in the words that it expects.
fn lint_all(fleetctl: &Transcript, samples: Vec<Sample>) {
    for Sample { file, expected } in samples {
        let stderr = fleetctl.fails(&format!("lint {file}")).stderr;
        assert!(expected.iter().all(|part| stderr.contains(part)), "{file}: {stderr}");
    }
}

#[test]
fn a_hostile_template_costs_an_error_that_names_its_file_and_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    let fleetctl = Transcript::new(|arguments| fleetctl_in(folder.path(), arguments));
    lint_all(&fleetctl, hostile::unrenderable(folder.path()));
    // On a very busy machine the limit on elapsed time comes before the one on CPU time.
    let either_limit = r"(needs more than|did not finish within) the limit of \d+ s( of CPU time)?";
    assert_transcript!(fleetctl, either_limit => "[IS OVER A LIMIT ON TIME]");
}

#[test]
fn an_oversized_stack_is_refused_even_if_its_parent_is_unknown() {
    let folder = tempfile::tempdir().unwrap();
    let fleetctl = Transcript::new(|arguments| fleetctl_in(folder.path(), arguments));
    fleetctl.note("With no parent.");
    lint_all(&fleetctl, hostile::oversized(folder.path(), ""));
    fleetctl.note("With a parent that is unknown.");
    lint_all(&fleetctl, hostile::oversized(folder.path(), "parent = 'platform'"));
    assert_transcript!(fleetctl);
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

    let fleetctl = Transcript::new(|arguments| fleetctl_in(folder.path(), arguments));
    fleetctl.succeeds("lint child.toml");
    assert_transcript!(fleetctl);
}

#[test]
fn a_stack_just_within_the_size_limit_passes() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("web@.service", "[Service]\nExecStart=/bin/true\n[X-Fleet]\nConflicts=web@*\n");
    write("log@.service", "[Service]\nExecStart=/bin/true\n");
    let group = "name='web'\nunit='web@.service'\nwith=['log@.service']\ncount=5000";
    write("full.toml", &format!("name='full'\n[[group]]\n{group}"));

    let fleetctl = Transcript::new(|arguments| fleetctl_in(folder.path(), arguments));
    fleetctl.succeeds("lint full.toml");
    assert_transcript!(fleetctl);
}

#[test]
fn an_error_that_quotes_a_huge_value_is_cut_short() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.service"), "[Service]\nExecStart=/bin/true\n").unwrap();
    let group = "name='a'\nunit='a.service'\ncount=\"'x' * 5000000\"";
    fs::write(folder.path().join("s.toml"), format!("name='s'\n[[group]]\n{group}")).unwrap();

    let fleetctl = Transcript::new(|arguments| fleetctl_in(folder.path(), arguments));
    let stderr = fleetctl.fails("lint s.toml").stderr;
    assert!(stderr.len() < 10_000, "{} bytes", stderr.len());
    assert_transcript!(fleetctl, "x{100,}" => "[MANY x]");
}
