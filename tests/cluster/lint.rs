//! lint comes to the same verdicts as `systemd-analyze verify`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use fleet_lab::finish;
use fleet_model::{Problem, UnitFile, UnitName, check, systemd};

use crate::harness::optional_folder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Accepts,
    Ignores,
    Refuses,
}

/// systemd says these of units that it loads whole: they are advice, or concern this machine.
const ASIDES: [&str; 11] = [
    "is not executable",
    "Failed to create",
    "not loaded, socket cannot",
    "Special user",
    "KillMode=none",
    "legacy directory /var/run",
    "does not match strict user/group name rules",
    "systemd-udev-settle",
    "IP firewall",
    "ordering cycle",
    "Failed to open",
];

fn lint_verdict(name: &UnitName, text: &str) -> Verdict {
    let mut problems = systemd::review(name, &UnitFile::parse(text).unwrap());
    // Lines that are no options at all are named by the checks that every command makes.
    let skipped = check(name, text).problems.into_iter().filter(|p| p.message.ends_with("ignored"));
    problems.extend(skipped);
    let verdict = |p: &Problem| if p.is_error() { Verdict::Refuses } else { Verdict::Ignores };
    problems.iter().map(verdict).max().unwrap_or(Verdict::Accepts)
}

/// systemd's verdict on each of the units, which are given as texts by name.
fn systemd_verdicts(units: &BTreeMap<String, String>) -> BTreeMap<String, Verdict> {
    let folder = tempfile::tempdir().unwrap();
    let mut verify = Command::new("systemd-analyze");
    verify.current_dir(&folder).args(["verify", "--man=no", "--"]);
    // With no other folder, the machine's own units and drop-ins play no part.
    verify.env("SYSTEMD_UNIT_PATH", folder.path());
    for (name, text) in units {
        fs::write(folder.path().join(name), text).unwrap();
        verify.arg(name);
    }
    let output = finish(&mut verify).unwrap().stderr;
    let mut verdicts: BTreeMap<_, _> =
        units.keys().map(|n| (n.clone(), Verdict::Accepts)).collect();
    let prefix = format!("{}/", folder.path().display());
    for line in output.lines().filter(|line| !ASIDES.iter().any(|aside| line.contains(aside))) {
        let (verdict, rest) = match line.strip_prefix("Unit ") {
            Some(rest) => (Verdict::Refuses, rest),
            None => (Verdict::Ignores, line.trim_start_matches(&prefix)),
        };
        // A template is verified as its instance `i`.
        let name = rest.split([' ', ':']).next().unwrap().replace("@i.", "@.");
        verdicts.entry(name).and_modify(|worst| *worst = verdict.max(*worst));
    }
    verdicts
}

fn systemd_verdict(name: &str, text: &str) -> Verdict {
    systemd_verdicts(&[(name.to_owned(), text.to_owned())].into())[name]
}

#[track_caller]
fn assert_none(disagreements: &[String]) {
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
#[ignore = "needs the lab's systemd: run scripts/test"]
fn lint_and_systemd_judge_the_samples_alike() {
    let samples = include_str!("../samples/lint.txt").lines();
    let mut disagreements = Vec::new();
    for sample in samples.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [expected, name, text] = sample.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{sample}")
        };
        let text = text.replace(" | ", "\n");
        let verdicts = [lint_verdict(&name.parse().unwrap(), &text), systemd_verdict(name, &text)];
        if verdicts.iter().any(|verdict| !format!("{verdict:?}").eq_ignore_ascii_case(expected)) {
            disagreements.push(format!("lint and systemd: {verdicts:?}: {sample}"));
        }
    }
    assert_none(&disagreements);
}

/// A unit that systemd accepts, with the section last.
fn smallest_unit(section: &str) -> Option<(&'static str, &'static str)> {
    Some(match section {
        "Unit" => ("target", "[Unit]\n"),
        "Service" => ("service", "[Service]\nExecStart=/bin/true\n"),
        "Socket" => ("socket", "[Socket]\nListenStream=/run/a\n"),
        "Timer" => ("timer", "[Timer]\nOnBootSec=1\n"),
        "Path" => ("path", "[Path]\nPathExists=/a\n"),
        "Mount" => ("mount", "[Mount]\nWhat=tmpfs\n"),
        "Automount" => ("automount", "[Automount]\n"),
        "Slice" => ("slice", "[Slice]\n"),
        _ => return None,
    })
}

#[test]
#[ignore = "needs the lab's systemd: run scripts/test"]
fn lint_and_systemd_judge_every_option_alike() {
    const VALUES: [&str; 18] = [
        "",
        "?!",
        "yes",
        "0",
        "7",
        "-3",
        "70000",
        "1.5G",
        "2GB",
        "5min",
        "50%",
        "infinity",
        "/a",
        "a/b",
        "/a%z",
        "\"a",
        "b.service",
        "SIGHUP",
    ];
    let dump = finish(Command::new("/lib/systemd/systemd").arg("--dump-configuration-items"));
    let dump = dump.unwrap().ok().unwrap();
    let mut units = BTreeMap::new();
    let mut tried = BTreeSet::new();
    for block in dump.split("\n\n") {
        let mut lines = block.lines();
        let section = lines.next().unwrap().trim_matches(['[', ']']);
        let Some((suffix, start)) = smallest_unit(section) else { continue };
        for line in lines {
            let (option, _) = line.split_once('=').unwrap();
            // An option that several sections share is tried in full in the first.
            let values = if tried.insert(line) { &VALUES[..] } else { &VALUES[1..2] };
            for value in values {
                let name = format!("unit{}.{suffix}", units.len());
                units.insert(name, format!("{start}{option}={value}\n"));
            }
        }
    }
    let mut disagreements = Vec::new();
    for (name, theirs) in systemd_verdicts(&units) {
        let ours = lint_verdict(&name.parse().unwrap(), &units[&name]);
        let assignment = units[&name].lines().last().unwrap();
        let (option, _) = assignment.split_once('=').unwrap();
        if ours != theirs && !may_differ(option, ours, theirs) {
            disagreements.push(format!("lint {ours:?}, systemd {theirs:?}: {assignment}"));
        }
    }
    assert!(tried.len() > 300);
    assert_none(&disagreements);
}

fn may_differ(option: &str, ours: Verdict, theirs: Verdict) -> bool {
    // systemd drops a bad value of these without a word, or only a later version drops the option.
    const SILENT: &str =
        "CapabilityBoundingSet AmbientCapabilities SecureBits MessageQueueMessageSize";
    // lint knows the syntax of these only roughly.
    const ROUGH: &str = "MountImages RootHash";
    let is_among = |options: &str| options.split_whitespace().any(|known| known == option);
    match (ours, theirs) {
        (Verdict::Ignores, Verdict::Accepts) => is_among(SILENT) || option.contains("BlockIO"),
        (Verdict::Accepts, Verdict::Ignores) => is_among(ROUGH),
        _ => false,
    }
}

/// The files under a folder on which lint and systemd disagree.
fn disagreements_in(folder: &Path, count: &mut usize) -> Vec<String> {
    let mut disagreements = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let path = entry.path();
        let kind = entry.file_type().unwrap();
        if kind.is_dir() {
            disagreements.extend(disagreements_in(&path, count));
        }
        let name = entry.file_name().to_string_lossy().parse::<UnitName>();
        let Some(name) = name.ok().filter(|_| kind.is_file()) else { continue };
        let text = fs::read_to_string(&path).unwrap();
        let ours = lint_verdict(&name, &text);
        let theirs = systemd_verdict(name.as_str(), &text);
        if ours != theirs {
            disagreements.push(format!("lint {ours:?}, systemd {theirs:?}: {}", path.display()));
        }
        *count += 1;
    }
    disagreements
}

#[test]
#[ignore = "needs the lab's systemd: run scripts/test"]
fn lint_and_systemd_judge_real_units_alike() {
    let mut count = 0;
    let mut disagreements = disagreements_in(Path::new("/lib/systemd/system"), &mut count);
    if let Some(folder) = optional_folder("FLEET_UNITS", "unit files and their EXPECTED.tsv") {
        disagreements.extend(disagreements_in(&folder, &mut count));
    }
    assert!(count > 100);
    assert_none(&disagreements);
}
