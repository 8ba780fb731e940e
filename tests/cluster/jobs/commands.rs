//! `fleetctl run`.

use std::io::{BufRead, BufReader};

use fleet_lab::finish;

use super::GATED;
use crate::harness::{Cluster, assert_has, becomes, signal};

/// A cluster whose hosts have joined, so that the API can reach each one's journal.
fn joined_cluster() -> Cluster {
    let c = Cluster::bare(&["", "metadata=role=web", "metadata=role=web"]);
    let [_, worker] = c.init();
    c.on(2, &worker);
    c.on(3, &worker);
    c
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_command_gets_its_words_and_gives_all_its_output_and_its_exit_code() {
    let c = joined_cluster();
    let words = ["a b", "$HOME ${X} $$", "%n 100%", "\"'\\", ";", "", "é\tx", "<3>-"];
    let mut command = c.host(1).fleetctl().unwrap();
    command.args(["run", "--machine", "host2", "--", "printf", "[%s]\n"]).args(words);
    let expected: String = words.iter().map(|word| format!("[{word}]\n")).collect();
    assert_eq!(finish(&mut command).unwrap().ok().unwrap(), expected);

    // The record has only the end of this, and the rest comes while it runs and after it has ended.
    let long = c.run_script("--machine host3", "seq 20000; sleep 1; seq 20001 30000; exit 7");
    assert_eq!(long.code, Some(7), "{}", long.stderr);
    assert!(long.stdout.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=30_000));
    assert_has(&long.stderr, "failed: its process exited with status 7");
    let record = c.runs_json("sh").pop().unwrap();
    assert_eq!(
        (&record["exit"], record["output"].as_str().unwrap().lines().count()),
        (&7.into(), 20)
    );

    assert_eq!(c.run_script("", "kill -KILL $$").code, Some(137));
    let missing = c.try_ctl("run -- no-such-program");
    assert_eq!(missing.code, Some(127));
    assert_has(&missing.stdout, "No such file");

    let retried =
        c.run_script("--option Retries=3", "echo try; mkdir /shared/tried && exit 1; true");
    assert_eq!(
        (retried.code, retried.stdout.matches("try\n").count()),
        (Some(0), 2),
        "{retried:?}"
    );
    becomes([""; 0], || c.rows("list-unit-files"));
    assert_eq!(c.problems(), "");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn output_comes_while_a_run_lasts_and_an_interrupt_or_a_timeout_stops_it() {
    let c = joined_cluster();
    c.job_file("gated", GATED, "Retries=2");
    let mut run = c.spawn_ctl("run ./gated.service");
    let mut first_line = String::new();
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut first_line).unwrap();
    assert_eq!(first_line, "working\n");
    signal(run.id(), "INT");
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(c.workloads(), []);

    assert_has(&c.ctl_fails("run ./gated.service --timeout 2"), "was cancelled");
    assert_has(&c.ctl_fails("run --metadata role=none --timeout 1 -- true"), "needs role=none");

    c.ctl("submit gated");
    c.ctl("run gated --no-block");
    c.await_running("gated");
    assert_has(&c.ctl_fails("run gated"), "cannot run twice at once");
    assert_has(&c.ctl("run --cancel gated"), "was cancelled");
    assert_eq!(c.workloads(), []);
    assert_eq!(c.run_states("gated"), ["cancelled"; 3]);
    assert_eq!(c.count_starts(), 3);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_job_has_files_names_and_secrets_and_its_record_has_no_secret() {
    let c = joined_cluster();
    c.set_secret("token", "hunter2-hunter2");
    c.unit("db", "Port=sql");
    c.ctl("start db");
    c.share("note.txt", "a note\n").unwrap();
    let script = "echo %i; cat /run/fleet/files/%n/note.txt; getent hosts db.fleet.internal | wc -l; echo $TOKEN";
    c.job_file("report@", script, "File=note.txt\nUses=db\nSecret=token env=TOKEN");

    assert_eq!(c.ctl("run report@eu"), "eu\na note\n1\nhunter2-hunter2\n");
    assert_eq!(c.runs_json("report@")[0]["output"], "eu\na note\n1\n[secret]\n");
    assert_has(&c.ctl_fails("run db"), "a second copy could harm it");

    c.ctl("credential issue viewer viewer.json --role read-only");
    let listed = c.try_on(2, "fleetctl --credential /shared/viewer.json runs --json").ok().unwrap();
    assert_has(&listed, "\"output\": null");
    let refused = c.try_on(2, "fleetctl --credential /shared/viewer.json run -- true");
    assert_has(&refused.stderr, "this needs the role admin");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn all_runs_on_each_chosen_machine_a_few_at_a_time_and_names_those_that_it_has_not_reached() {
    let c = joined_cluster();
    let alone = "flock --nonblock /shared/lock sh -c 'hostname; sleep 0.3'";
    let each = c.run_script("--all --max-in-flight 1", alone).ok().unwrap();
    assert_has(&each, "host1: host1\nhost2: host2\nhost3: host3\n");
    assert_eq!(each.matches("succeeded").count(), 3);

    let states = |finished: fleet_lab::Finished| {
        assert_eq!(finished.code, Some(1), "{finished:?}");
        let rows: Vec<serde_json::Value> = serde_json::from_str(&finished.stdout).unwrap();
        let row = |row: &serde_json::Value| {
            format!("{} {} {}", row["hostname"], row["state"], row["run"]["exit"])
        };
        Vec::from_iter(rows.iter().map(row)).join(", ").replace('"', "")
    };
    let on_web = |script| states(c.run_script("--all --metadata role=web --json", script));
    assert_eq!(on_web("[ $(hostname) = host2 ] || exit 3"), "host2 succeeded 0, host3 failed 3");
    c.ctl("cordon host3");
    assert_eq!(on_web("true"), "host2 succeeded 0, host3 not-run null");
}
