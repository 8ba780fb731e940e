//! The options of jobs, their schedules, and what is kept of their output.

#![cfg(test)]

use fleet_model::{RunOutput, Schedule, UnitName, WallTime, check};

fn errors(name: &str, text: &str) -> String {
    check(&name.parse().unwrap(), text).accept(text).err().unwrap_or_default()
}

fn slots(schedule: &str, after: u64, count: usize) -> Vec<String> {
    let schedule: Schedule = schedule.parse().unwrap();
    let next = |after: &WallTime| schedule.next_after(*after);
    let all = std::iter::successors(next(&WallTime::from_seconds(after)), next);
    all.take(count).map(|slot| slot.to_string()).collect()
}

#[test]
fn what_a_job_cannot_honour_is_refused_with_its_cause() {
    for (service, options, cause) in [
        ("", "Schedule=0 2 * * *", "it is not a calendar event"),
        ("", "Schedule=daily Europe/Berlim", "there is no time zone Europe/Berlim"),
        ("", "Schedule=*-02-30", "no date matches it"),
        ("", "Schedule=*:*:0.5", "a fraction of a second"),
        ("", "Schedule=daily\nSchedule=weekly", "only one Schedule="),
        ("", "Retries=-1", "not a number of retries"),
        ("", "Retries=1\nGlobal=true", "cannot have Global=true"),
        ("", "Retries=1\nPort=http", "cannot have Port=http"),
        ("Type=forking", "Retries=1", "cannot have Type=forking"),
        ("Restart=on-failure", "Retries=1", "use Retries="),
        ("RemainAfterExit=yes", "Schedule=daily", "cannot have RemainAfterExit=yes"),
        ("RuntimeMaxSec=5", "Schedule=daily", "TimeoutStartSec="),
        ("", "MoveAfter=5", "not a rate of restarts"),
        ("", "MoveAfter=0/1m", "not a rate of restarts"),
        ("StateDirectory=db", "MoveAfter=5/10m", "a unit that is stateful"),
    ] {
        let found = errors(
            "a.service",
            &format!("[Service]\nExecStart=true\n{service}\n[X-Fleet]\n{options}\n"),
        );
        assert!(found.contains(cause), "{options}: {found}");
    }
    assert!(errors("a.timer", "[X-Fleet]\nSchedule=daily\n").contains("is no service"));
    assert_eq!(
        errors("a.service", "[Service]\nExecStart=true\n[X-Fleet]\nSchedule=\"Mon 2:30 utc\"\r\n"),
        ""
    );
}

#[test]
fn a_time_that_the_clocks_skip_has_no_slot_and_one_that_they_repeat_has_one() {
    let nightly = "02:30 Europe/Berlin";
    let (spring, autumn) = (1_616_893_200, 1_635_642_000);
    assert_eq!(slots(nightly, spring - 3600, 1), ["2021-03-29T00:30:00Z"]);
    assert_eq!(slots(nightly, autumn - 3600, 2), ["2021-10-31T00:30:00Z", "2021-11-01T01:30:00Z"]);
    // From inside the repeated hour, systemd would give that night's 02:30 again.
    assert_eq!(slots(nightly, autumn + 60, 1), ["2021-11-01T01:30:00Z"]);
}

#[test]
fn a_schedule_with_no_zone_is_in_utc_and_one_in_the_past_has_no_slot() {
    assert_eq!(slots("daily", 1, 1), ["1970-01-02T00:00:00Z"]);
    assert_eq!(slots("@100", 0, 2), ["1970-01-01T00:01:40Z"]);
    assert_eq!(slots("2001-01-01", 1_000_000_000, 1), [""; 0]);
}

#[test]
fn only_the_end_of_a_long_output_is_kept_and_it_stays_text() {
    assert_eq!(RunOutput::of(b"a\nb\n"), RunOutput { tail: "a\nb\n".into(), is_whole: true });
    assert_eq!(
        RunOutput::of("x\n".repeat(21).as_bytes()),
        RunOutput { tail: "x\n".repeat(20), is_whole: false }
    );
    assert_eq!(RunOutput::of("€".repeat(1000).as_bytes()).tail, "€".repeat(682));
    assert!(!RunOutput::of(b"\xff\n").is_whole);
}

#[test]
fn a_copy_keeps_its_instance_and_knows_its_original() {
    let name: UnitName = "report@eu.service".parse().unwrap();
    let copy = name.copy_named(0xbeef).unwrap();
    assert_eq!((copy.as_str(), copy.original()), ("report-run-0000beef@eu.service", Some(name)));
    assert_eq!("dry-run-notes.service".parse::<UnitName>().unwrap().original(), None);
}
