//! Runs the scenario files in `tests/scenarios/`. The README there describes their language.
//!
//! A file holds both the commands and what they should print. The test runs the commands, writes the
//! file anew with what they did print, and compares the two texts.

mod facts;
mod interpreter;
mod queries;
mod script;

use std::fs;
use std::path::{Path, PathBuf};

use similar::TextDiff;

use crate::history::NoteOnPanic;
use interpreter::Interpreter;
use script::{Item, OUTPUT_PREFIX, parse};

/// With this variable set to 1, the files are rewritten instead of compared.
const UPDATE_VARIABLE: &str = "UPDATE_SCENARIOS";

#[test]
fn every_scenario_prints_what_its_file_says() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios");
    let is_updating = std::env::var(UPDATE_VARIABLE).is_ok_and(|value| value == "1");
    let mut differences = String::new();
    for path in scenario_files(&folder) {
        let file_name = path.display().to_string();
        let expected = fs::read_to_string(&path).unwrap();
        let actual = run_file(&file_name, &expected);
        if actual == expected {
            continue;
        }
        if is_updating {
            fs::write(&path, actual).unwrap();
        } else {
            let diff = TextDiff::from_lines(&expected, &actual);
            differences += &diff.unified_diff().header(&file_name, "actual").to_string();
        }
    }
    assert!(
        differences.is_empty(),
        "\n{differences}\nIf the new output is right, run the test again with {UPDATE_VARIABLE}=1."
    );
}

/// The folder's scenario files. It panics if there are none, as the test would then prove nothing.
fn scenario_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    paths.sort();
    assert!(!paths.is_empty(), "there is no scenario file in {}", folder.display());
    paths
}

/// Runs a file's scenarios, and returns its text with the actual output below each command.
fn run_file(file_name: &str, text: &str) -> String {
    let mut lines = Vec::new();
    let mut interpreter = None;
    let mut has_output = false;
    for item in parse(text) {
        match item {
            Item::Comment(line) => lines.push(line.to_owned()),
            Item::Title(line) => {
                lines.push(line.to_owned());
                interpreter = Some(Interpreter::default());
            }
            Item::Command(command) => {
                let _note = NoteOnPanic(format!("at {file_name}:{}", command.line_number));
                let interpreter = interpreter.as_mut().expect("a scenario must begin with a title");
                lines.extend(command.source_lines().map(str::to_owned));
                for output in interpreter.execute(&command) {
                    lines.push(format!("{OUTPUT_PREFIX} {output}").trim_end().to_owned());
                    has_output = true;
                }
            }
        }
    }
    assert!(has_output, "{file_name} prints nothing, so it checks nothing");
    lines.join("\n") + "\n"
}

#[test]
#[should_panic(expected = "cannot read")]
fn a_missing_folder_fails() {
    scenario_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/no-such-folder"));
}

#[test]
#[should_panic(expected = "there is no scenario file")]
fn a_folder_without_scenarios_fails() {
    scenario_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
}

#[test]
fn wrong_output_is_replaced_by_the_actual_output() {
    let script = "== a title\nmachine m1\nstart a\nrun\n";
    let actual = run_file("example", &format!("{script}> m1: b\n> more\n"));
    assert_eq!(actual, format!("{script}> m1: a\n"));
}
