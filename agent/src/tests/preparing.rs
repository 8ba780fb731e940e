//! Which steps wait for a preparation, and which never do.

use std::sync::Arc;

use fleet_model::{DesiredState, Input, InputKind, Manifest, Nonce, Phase};

use super::host::{Host, V1, V2, name};
use crate::diff::Action::{Take, WaitForPreparation, WaitForPreparationOf};
use crate::diff::Step;

/// A host that runs version 1 of `a`, and is to run version 2.
fn host_with_a_change() -> Host {
    let mut host = Host::new();
    host.has("a", V1, "active");
    host.want("a", V2);
    host
}

fn give_a_file(host: &mut Host, short: &str) {
    let file = Input { kind: InputKind::File, name: "a.conf".into(), identity: "1f".into() };
    let wanted = host.desired.wanted.get_mut(&name(short)).unwrap();
    Arc::make_mut(&mut wanted.spec).manifest = Manifest::from_iter([file]);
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
