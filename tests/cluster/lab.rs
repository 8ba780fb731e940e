//! The lab leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::{Cluster, becomes, signal};

/// Set for the copy of the test that plays the victim.
const VICTIM: &str = "LAB_VICTIM";

fn traces_of(name: &str) -> Vec<String> {
    let temp = std::env::temp_dir();
    let folders =
        ["/run/netns", "/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];
    let folders = folders.map(Path::new).into_iter().chain([temp.as_path()]);
    let entries = folders.filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    entries
        .map(|entry| entry.path().display().to_string())
        .filter(|path| path.contains(name))
        .collect()
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn nothing_is_left_after_a_panic_an_interrupt_or_a_kill() {
    if std::env::var_os(VICTIM).is_some() {
        let c = Cluster::boot(&[""]);
        let name = c.shared().parent().unwrap().file_name().unwrap().display().to_string();
        println!("\nbooted {name} {}", c.pid(1, "fleet").unwrap());
        std::io::stdin().lines().next();
        panic!("on purpose");
    }
    for ending in [None, Some("INT"), Some("KILL")] {
        let mut victim = Command::new(std::env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "nothing_is_left_after"])
            .env(VICTIM, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let booted = lines.find(|line| line.starts_with("booted ")).unwrap();
        let (name, daemon) = booted["booted ".len()..].split_once(' ').unwrap();
        assert!(traces_of(name).len() >= 5, "{:?}", traces_of(name));

        if let Some(ending) = ending {
            // To the whole process group, as a terminal sends it.
            signal(-i64::from(victim.id()), ending);
        }
        assert!(!victim.wait().unwrap().success());
        becomes([""; 0], || traces_of(name));
        becomes(false, || Path::new("/proc").join(daemon).exists());
    }
}
