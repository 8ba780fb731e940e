//! Timers and their jobs, when they move and when they fail.

use crate::harness::{Cluster, assert_has, becomes};

/// A job that notes its start and its end, and runs until `/shared/go` exists.
const GATED_JOB: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c \
    'echo began on %H >>/shared/log; until [ -e /shared/go ]; do sleep 0.1; done; echo ended >>/shared/log'\n";
/// It fires at once on host 1, where the test lets it, and on no other.
const WATCH: &str = "[Path]\nPathChanged=/run/fire\n[X-Fleet]\nMachineOf=job.service\n";

fn with_running_job(trigger: &str, text: &str) -> Cluster {
    let c = Cluster::boot(&["", ""]);
    c.file("job", GATED_JOB);
    c.file(trigger, text);
    c.ctl("load job");
    c.ctl(&format!("start {trigger}"));
    c.on(1, "touch /run/fire");
    becomes("began on host1\n", || c.shared_text("log"));
    c
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_stops_the_timer_and_lets_its_job_finish() {
    let timer = "[Timer]\nOnActiveSec=0\nAccuracySec=1ms\n[X-Fleet]\nMachineOf=job.service\n";
    let c = with_running_job("job.timer", timer);
    let drain = c.spawn_ctl("drain host1");
    becomes("inactive\n", || c.on(1, "systemctl is-active job.timer || true"));
    c.outlast(2);
    assert_eq!(c.layout(), "1: job | 2:");
    c.share("go", "").unwrap();
    let output = drain.wait_with_output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !printed.contains("cut short"), "{output:?}");
    assert!(c.shared_text("log").starts_with("began on host1\nended\n"));
    assert_eq!(c.on(2, "systemctl is-active job.timer"), "active\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_cancelled_move_starts_the_trigger_again_and_a_job_that_outlasts_its_time_is_named() {
    let c = with_running_job("job.path", WATCH);
    let id = c.ctl("move job --no-block");
    becomes("inactive\n", || c.on(1, "systemctl is-active job.path || true"));
    c.ctl(&format!("cancel {id}"));
    becomes("active\n", || c.on(1, "systemctl is-active job.path || true"));
    assert_eq!(c.layout(), "1: job | 2:");

    assert_has(&c.ctl("drain host1 --ready-timeout 3"), "the run of job.service was cut short");
    assert_eq!(c.layout(), "1: | 2:");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_drain_waits_for_a_global_job_too() {
    let c = Cluster::boot(&[""]);
    c.file("job", &format!("{GATED_JOB}[X-Fleet]\nGlobal=true\n"));
    c.file("job.timer", "[Timer]\nOnActiveSec=0\nAccuracySec=1ms\n[X-Fleet]\nGlobal=true\n");
    c.ctl("load job");
    c.ctl("start job.timer");
    becomes(["activating", "active"], || c.rows("list-units --fields=active"));
    assert_has(&c.ctl("drain host1 --ready-timeout 2"), "the run of job.service was cut short");

    c.ctl("uncordon host1");
    becomes(["activating", "active"], || c.rows("list-units --fields=active"));
    let id = c.ctl("drain host1 --no-block");
    becomes(true, || c.ctl(&format!("operation {id}")).contains("finishing"));
    c.share("go", "").unwrap();
    assert!(!c.ctl(&format!("operation {id} --follow")).contains("cut short"));
    assert!(c.shared_text("log").ends_with("ended\n"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn an_update_of_a_job_waits_for_its_run_and_names_one_that_it_cuts_short() {
    let c = with_running_job("job.path", WATCH);
    c.file("job", &format!("{GATED_JOB}Nice=1\n"));
    let cut = c.try_ctl("apply job --min-healthy 0s --healthy-deadline 3");
    assert_has(&cut.stderr, "WARNING: the run of job.service was cut short");
    assert_eq!(cut.code, Some(0));

    c.on(1, "touch /run/fire");
    becomes(["activating", "active"], || {
        let mut states = c.rows("list-units --fields=active");
        states.sort();
        states
    });
    c.file("job", &format!("{GATED_JOB}Nice=2\n"));
    c.ctl("apply job --min-healthy 0s --no-block");
    becomes(true, || c.ctl("rollout status job").contains("job.service is in the middle of a run"));
    c.share("go", "").unwrap();
    c.ctl("rollout status job --follow");
    assert_eq!(c.shared_text("log"), "began on host1\nbegan on host1\nended\n");
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_persistent_timer_runs_once_for_each_due_time_wherever_it_has_been() {
    let c = Cluster::boot(&["", ""]);
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let due = [10, 20, 30].map(|seconds| now() + seconds);
    let calendar = due.map(|time| format!("OnCalendar=@{time}\n")).concat();
    c.file("job", "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %H >>/shared/log'\n");
    let options = "Persistent=true\nAccuracySec=1ms\n[X-Fleet]\nMachineOf=job.service\n";
    c.file("job.timer", &format!("[Timer]\n{calendar}{options}"));
    c.ctl("load job");
    c.ctl("start job.timer");
    becomes("host1\n", || c.shared_text("log"));
    c.ctl("move job");
    becomes("host1\nhost2\n", || c.shared_text("log"));
    c.ctl("move job");
    c.sync();
    assert!(now() < due[2], "the lab is too slow for this test");
    assert_eq!(c.shared_text("log"), "host1\nhost2\n");

    // A due time that passes while the timer runs nowhere is made up for, on any machine.
    c.ctl("stop job.timer");
    becomes(true, || now() > due[2]);
    c.ctl("move job");
    c.ctl("start job.timer");
    becomes("host1\nhost2\nhost2\n", || c.shared_text("log"));
}

#[test]
#[ignore = "needs the lab, and so root: run scripts/test"]
fn a_job_that_has_failed_is_reported_until_a_run_has_ended_well() {
    let c = Cluster::boot(&[""]);
    let script = "until [ -e /shared/exit ]; do sleep 0.1; done; exit $(cat /shared/exit)";
    c.file("job", &format!("[Service]\nType=oneshot\nExecStart=/bin/sh -c '{script}'\n"));
    c.file(
        "job.timer",
        "[Timer]\nOnActiveSec=0\nAccuracySec=1ms\n[X-Fleet]\nMachineOf=job.service\n",
    );
    c.share("exit", "3").unwrap();
    c.ctl("load job");
    c.ctl("start job.timer");
    becomes(["job.service false", "job.timer true"], || c.rows("list-units --fields=unit,ready"));
    let failure =
        "job.service on 11111111 is failed: its last run failed: its process exited with status 3";
    assert_has(&c.problems(), failure);
    c.ctl("load job");

    c.on(1, "rm /shared/exit && systemctl start --no-block job");
    becomes(["activating", "active"], || c.rows("list-units --fields=active"));
    assert_has(&c.problems(), failure);
    c.on(1, "echo 0 >/shared/draft && mv /shared/draft /shared/exit");
    becomes("", || c.problems());
}
