//! The workspace's packages and their dependencies, as Cargo sees them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub targets: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Target {
    pub kind: Vec<String>,
    pub src_path: PathBuf,
}

fn cargo(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO")).args(arguments).arg("--offline").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn packages() -> Vec<Package> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    let json = cargo(&["metadata", "--no-deps", "--format-version=1"]);
    serde_json::from_str::<Metadata>(&json).unwrap().packages
}

/// Everything that is built into a package, directly or not.
pub fn dependencies_of(package: &str) -> BTreeSet<String> {
    let tree = cargo(&["tree", "--edges=normal", "--prefix=none", "--package", package]);
    let names = tree.lines().skip(1).filter_map(|line| line.split_whitespace().next());
    names.map(String::from).collect()
}
