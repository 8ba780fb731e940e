//! Which steps wait for a preparation, and which never do.

use std::sync::Arc;

use fleet_model::{DesiredState, Nonce, Phase};

use super::host::{Host, V1, V2, name, with_file};
use crate::diff::Action::{Take, WaitForPreparation, WaitForPreparationOf};
use crate::diff::Step;
use crate::state::ReloadState;

/// A host that runs version 1 of `a`, and is to run version 2.
fn host_with_a_change() -> Host {
    let mut host = Host::new();
    host.has("a", V1, "active");
    host.want("a", V2);
    host
}

fn give_a_file(host: &mut Host, short: &str) {
    let wanted = host.desired.wanted.get_mut(&name(short)).unwrap();
    wanted.spec = Arc::new(with_file(&wanted.spec, "1f"));
}

#[test]
fn a_running_unit_is_stopped_only_once_its_new_version_is_prepared() {
    let mut host = host_with_a_change();
    assert_eq!(host.next("a"), Some(Take(Step::Prepare)));
    host.is_being_prepared("a");
    assert_eq!(host.next("a"), Some(WaitForPreparation));
    assert_eq!(host.phase("a"), Phase::Preparing);
    host.is_prepared("a");
    assert_eq!(host.next("a"), Some(Take(Step::Stop)));
}

#[test]
fn a_change_to_the_manifest_alone_is_a_new_version() {
    let mut host = Host::new();
    host.has("a", V1, "active");
    host.want("a", V1);
    assert_eq!(host.next("a"), None);
    give_a_file(&mut host, "a");
    assert_eq!(host.next("a"), Some(Take(Step::Prepare)));
}

#[test]
fn a_new_unit_is_prepared_only_if_it_has_more_than_text() {
    let mut host = Host::new();
    host.want("a", V1);
    assert_eq!(host.next("a"), Some(Take(Step::Install)));
    give_a_file(&mut host, "a");
    assert_eq!(host.next("a"), Some(Take(Step::Prepare)));
}

#[test]
fn a_stop_that_the_operator_asks_for_waits_for_no_preparation() {
    let mut host = host_with_a_change();
    host.is_being_prepared("a");
    host.want("a", V2).state = DesiredState::Loaded;
    assert_eq!(host.next("a"), Some(Take(Step::Stop)));
    host.desired.wanted.clear();
    assert_eq!(host.next("a"), Some(Take(Step::Stop)));
}

#[test]
fn a_failed_preparation_leaves_the_old_version_running() {
    let mut host = host_with_a_change();
    host.step_has_failed("a");
    assert_eq!(host.next("a"), None);
    assert_eq!(host.phase("a"), Phase::Failed);
}

#[test]
fn a_stop_that_would_take_down_an_unprepared_unit_waits_for_it() {
    let mut host = Host::new();
    host.has("app", &format!("{V1}[Unit]\nRequires=db.service\n"), "active");
    host.want("app", &format!("{V2}[Unit]\nRequires=db.service\n"));
    host.is_being_prepared("app");
    for restarted in ["db", "other"] {
        host.has(restarted, V1, "active");
        host.want(restarted, V1).run = Nonce(2);
    }
    assert_eq!(host.next("db"), Some(WaitForPreparationOf(name("app"))));
    assert_eq!(host.next("other"), Some(Take(Step::Stop)));

    host.is_prepared("app");
    assert_eq!(host.next("db"), Some(Take(Step::Stop)));
}

const RELOADS: &str = "[Service]\nExecStart=/bin/one\nExecReload=/bin/hup\n\
                       [X-Fleet]\nOnFileChange=reload\n";

/// A host on which the unit's file has changed, and is prepared.
fn host_with_a_new_file(text: &str, active: &str) -> Host {
    let mut host = Host::new();
    host.has("a", text, active);
    host.want("a", text);
    give_a_file(&mut host, "a");
    host.is_prepared("a");
    host
}

#[test]
fn new_files_are_switched_only_under_a_running_unit_that_asks_for_that() {
    assert_eq!(host_with_a_new_file(RELOADS, "active").next("a"), Some(Take(Step::Switch)));
    assert_eq!(host_with_a_new_file(RELOADS, "failed").next("a"), Some(Take(Step::Remove)));
    assert_eq!(host_with_a_new_file(V1, "active").next("a"), Some(Take(Step::Stop)));
}

#[test]
fn a_reload_that_has_failed_is_reported_and_is_repeated_for_a_new_request() {
    let mut host = Host::new();
    host.has("a", RELOADS, "active").checkpoint.reload = ReloadState::Failed;
    host.want("a", RELOADS);
    assert_eq!(host.next("a"), None);
    assert_eq!(host.phase("a"), Phase::Failed);
    host.want("a", RELOADS).request = Nonce(2);
    assert_eq!(host.next("a"), Some(Take(Step::Reload)));
}

#[test]
fn a_unit_that_has_lost_its_files_gets_them_back_before_it_is_restarted() {
    let mut host = Host::new();
    host.has("a", V1, "active").lacks_inputs = true;
    host.want("a", V1).run = Nonce(2);
    assert_eq!(host.next("a"), Some(Take(Step::Prepare)));
    host.want("a", V1).state = DesiredState::Loaded;
    host.desired.wanted.get_mut(&name("a")).unwrap().intent.run = Nonce(2);
    assert_eq!(host.next("a"), Some(Take(Step::Stop)));
}
