//! `Schedule=`.

use super::GATED;
use crate::harness::{Cluster, PREFIX, assert_has, becomes, signal};

const EVERY_SECOND: &str = "Schedule=*:*:*";

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn no_slot_runs_twice_as_leaders_die_and_history_is_bounded() {
    let c = Cluster::boot(&["", "", "disable_engine=true"]);
    c.job_file("tick", "echo >>/shared/starts", &format!("{EVERY_SECOND}\nMachineID=33333333"));
    c.ctl("start tick");

    let mut seen = std::collections::BTreeMap::new();
    let mut note_runs = || {
        let listing = c.try_via(3, "runs tick --json").stdout;
        for run in serde_json::from_str::<Vec<serde_json::Value>>(&listing).unwrap_or_default() {
            seen.insert(run["run"].as_u64().unwrap(), run);
        }
        seen.len()
    };
    for round in 1..=4 {
        becomes(true, || note_runs() >= round * 6);
        c.on(c.leader(), "systemctl kill --signal KILL fleet; systemctl restart fleet");
    }
    c.ctl("stop tick");
    becomes(["suspended -"], || c.rows("jobs --fields=state,next"));
    let count = note_runs();

    assert_eq!(seen.last_key_value().unwrap().0, &(count as u64), "a run was not seen");
    let slots: Vec<_> = seen.values().map(|run| run["slot"].as_str().unwrap()).collect();
    assert!(slots.is_sorted_by(|one, next| one < next), "{slots:?}");
    let succeeded = seen.values().filter(|run| run["state"] == "succeeded").count();
    c.outlast(2);
    assert_eq!(c.count_starts(), succeeded);
    assert_eq!(c.keys("run/").len(), 20);
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_long_run_is_not_overlapped_stopped_or_updated_and_the_slots_that_it_covers_are_recorded() {
    let c = Cluster::boot(&[""]);
    c.job_file("slow", GATED, EVERY_SECOND);
    c.ctl("start slow");
    c.await_running("slow");
    let pid = c.pid(1, "slow");
    c.outlast(3);

    assert_has(&c.try_ctl("stop slow").stderr, "is running, and goes on");
    c.job_file("slow", "echo new", EVERY_SECOND);
    c.ctl("start --replace --no-block slow");
    c.outlast(3);
    assert_eq!((c.pid(1, "slow"), c.count_starts()), (pid, 1));

    c.share("gate", "").unwrap();
    // The slots that pass while the run's end is being reported get a record of their own.
    let after_skips = || c.run_states("slow").into_iter().skip(1).find(|state| state != "skipped");
    becomes(Some("succeeded".to_owned()), after_skips);
    let runs = c.runs_json("slow");
    let next = runs.iter().skip(1).find(|run| run["state"] != "skipped").unwrap();
    assert_eq!([&runs[0]["output"], &next["output"]], ["working\n", "new\n"]);
    assert_eq!([&runs[0]["state"], &runs[1]["state"]], ["succeeded", "skipped"]);
    assert_has(runs[1]["detail"].as_str().unwrap(), "as run 1 had not ended");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_outage_is_made_up_for_once_and_a_backup_has_the_history() {
    let c = Cluster::boot(&["agent_ttl=60"]);
    c.job_file("tick", "echo >>/shared/starts", "Schedule=*:*:0/3");
    c.ctl("start tick");
    becomes(["succeeded"], || c.run_states("tick"));
    let daemon = c.pid(1, "fleet").unwrap();
    signal(daemon, "STOP");
    c.outlast(13);
    signal(daemon, "CONT");

    let after_skip =
        || c.run_states("tick").into_iter().skip_while(|state| state != "skipped").nth(1);
    becomes(Some("succeeded".to_owned()), after_skip);
    c.ctl("unload tick");
    let runs = c.runs_json("tick");
    let skips: Vec<_> = runs.iter().filter(|run| run["state"] == "skipped").collect();
    assert_eq!(skips.len(), 1, "{runs:#?}");
    assert_has(skips[0]["detail"].as_str().unwrap(), " slots up to ");

    c.ctl("backup saved.jsonl");
    c.ctl("destroy tick");
    becomes(0, || c.keys("job/").len());
    c.etcd(&format!("del --prefix {PREFIX}run/"));
    c.ctl("restore --force saved.jsonl");
    assert_eq!(c.runs_json("tick"), runs);
}
