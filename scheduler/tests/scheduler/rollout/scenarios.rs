//! Runs the scenarios in `tests/rollouts/`, and compares what they print with what the files say.

use std::fs;
use std::path::{Path, PathBuf};

use super::commands::Interpreter;

/// With this variable set, the files are rewritten with what the scenarios print.
const REWRITE: &str = "UPDATE_SCENARIOS";

const TITLE: &str = "== ";
const COMMAND: &str = "> ";
const FILE_LINE: &str = "| ";
const OUTPUT: &str = "  ";

#[test]
fn every_scenario_prints_what_its_file_says() {
    let files = scenario_files();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for path in files {
        let expected = fs::read_to_string(&path).unwrap();
        let actual = transcript(&expected);
        if actual == expected {
            continue;
        }
        if std::env::var_os(REWRITE).is_some() {
            fs::write(&path, actual).unwrap();
        } else {
            failures.push(first_difference(&path, &expected, &actual));
        }
    }
    assert!(
        failures.is_empty(),
        "{}\nTo see every difference, run this with {REWRITE}=1 and read `git diff`.",
        failures.join("\n")
    );
}

fn scenario_files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rollouts");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension() == Some("txt".as_ref())).collect();
    files.sort();
    files
}

/// Returns the script with each command's real output in place of the expected one.
fn transcript(script: &str) -> String {
    let mut interpreter = Interpreter::new();
    let mut transcript = String::new();
    let mut lines = script.lines().filter(|line| !line.starts_with(OUTPUT)).peekable();
    while let Some(line) = lines.next() {
        transcript += &format!("{line}\n");
        if line.starts_with(TITLE) {
            // The harness shows this if the test panics, so the last title is the one at fault.
            println!("{line}");
            interpreter = Interpreter::new();
        } else if let Some(command) = line.strip_prefix(COMMAND) {
            let mut body = String::new();
            while let Some(line) = lines.next_if(|line| line.starts_with(FILE_LINE)) {
                transcript += &format!("{line}\n");
                body += &format!("{}\n", &line[FILE_LINE.len()..]);
            }
            for printed in interpreter.execute(command, &body) {
                transcript += &format!("{OUTPUT}{printed}\n");
            }
        } else {
            assert!(line.is_empty() || line.starts_with('#'), "cannot read the line {line:?}");
        }
    }
    transcript
}

fn first_difference(path: &Path, expected: &str, actual: &str) -> String {
    let pairs = expected.lines().zip(actual.lines());
    let index = pairs.take_while(|(expected, actual)| expected == actual).count();
    let line_of = |text: &str| text.lines().nth(index).unwrap_or("(the end)").to_owned();
    format!(
        "{}:{}\n  expected: {}\n    actual: {}",
        path.display(),
        index + 1,
        line_of(expected),
        line_of(actual)
    )
}
