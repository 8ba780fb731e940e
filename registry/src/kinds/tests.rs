//! What must hold of every kind, and that stored values come back as they were.

use std::collections::BTreeSet;
use std::fmt::Debug;

use fleet_model::stack::Ownership;
use fleet_model::{
    FeatureLevel, FinishedRun, History, Intent, Location, MachineId, Nonce, Phase, Placement, Rank,
    Refusal, RefusalKind, TextId, UnitFile, UnitStatus, Version,
};
use fleet_proto::codec::{DESIRED_STATES, PHASES};
use fleet_proto::records as pb;
use prost::Message;
use prost_reflect::DescriptorPool;

use super::assignment::{AssignmentRecord, StoredAssignment};
use super::cluster::ClusterRecord;
use super::events::EventsRecord;
use super::global::{GlobalRecord, StoredGlobal};
use super::operation::OperationRecord;
use super::placement::{PlacementRecord, WAIT_REASONS};
use super::presence::PresenceRecord;
use super::revision::RevisionRecord;
use super::status::StatusRecord;
use super::step::StepRecord;
use super::text::TextRecord;
use super::unit::{StoredUnit, UnitRecord};
use crate::schema::catalog::{kind_of, kinds};
use crate::schema::kind::Kind;

fn id<K: Kind>(path: &str) -> K::Id {
    K::id_in(path).unwrap_or_else(|| panic!("{path} is not in {}", K::FOLDER))
}

fn assert_survives<K: Kind<Value: PartialEq + Debug>>(path: &str, value: K::Value) {
    assert_eq!(K::decode(&id::<K>(path), &K::encode(&value)).unwrap(), value);
}

fn history() -> History {
    let finished = Some(FinishedRun { hash: Version::default(), run: Nonce(8) });
    History { last_trigger: Some(4), finished, has_never_run: true, failed_machines: 2 }
}

#[test]
fn every_file_registers_a_kind() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/kinds");
    let others = ["mod.rs", "tests.rs"];
    let files = std::fs::read_dir(folder).unwrap().count() - others.len();
    assert_eq!(kinds().len(), files);
}

#[test]
fn every_key_that_a_release_has_stored_is_of_a_kind_of_its_own() {
    let digest = "ab".repeat(32);
    let paths = [
        "cluster",
        "leader",
        "unit-writes",
        &format!("text/{digest}"),
        "unit/web@1.service",
        "global/log.service",
        "placement/web@1.service",
        "assignment/m1/web@1.service",
        "status/m1/web@1.service",
        "alive/m1",
        "machine/m1",
        "roster/m1",
        "lost/m1",
        "fence/db.service",
        "imported/web@1.service",
        "policy",
        "vacant/m1",
        "operation/7/head",
        "operation/7/0",
        "stack-writes",
        "stack/web@.service",
        "revision/db/3",
        "staged/m1/log.service",
        "trouble/m1",
        "credential/ann@example.org",
        "enrolled/m1",
        &format!("revoked/{digest}"),
        "control/m1",
        "endpoint/web/m1/web@1.service",
        "job/backup.service",
        "run/backup.service/7",
        "~event/0005",
    ];
    let found = paths.map(|path| (kind_of(path).expect(path).type_id)());
    assert_eq!(BTreeSet::from(found).len(), paths.len());
    for unknown in ["rollout/db", "policy2", "policy/a", "operation/7/tail", "status/m1"] {
        assert!(kind_of(unknown).is_none(), "{unknown}");
    }
}

#[test]
fn ids_of_several_parts_keep_their_spelling() {
    fn assert_spelling<K: Kind>(path: &str) {
        assert_eq!(K::key(&id::<K>(path)).path(), path);
    }
    assert_spelling::<ClusterRecord>("cluster");
    assert_spelling::<AssignmentRecord>("assignment/m1/web@1.service");
    assert_spelling::<OperationRecord>("operation/7/head");
    assert_spelling::<StepRecord>("operation/7/0");
    assert_spelling::<RevisionRecord>("revision/db/3");
}

#[test]
fn only_what_is_not_watched_sorts_from_the_events_on_and_every_backed_up_message_exists() {
    let folders = kinds().iter().map(|kind| kind.folder);
    let unwatched: Vec<_> = folders.filter(|folder| *folder >= EventsRecord::FOLDER).collect();
    assert_eq!(unwatched, ["~event/", "~file/", "~secret/"]);
    let messages = DescriptorPool::decode(fleet_proto::DESCRIPTORS).unwrap();
    for kind in kinds() {
        if let Some(message) = kind.backup.message() {
            assert!(messages.get_message_by_name(message).is_some(), "{message}");
        }
    }
}

#[test]
fn every_desired_state_survives_storage() {
    let text = TextId::try_from(&[7; 32][..]).unwrap();
    for (state, _) in DESIRED_STATES {
        let intent =
            Intent { text, state, run: Nonce(1), request: Nonce(u64::MAX), is_put_back: true };
        let ownership = Ownership {
            owner: "db".parse().ok(),
            ignored: true,
            rolling: "a@.service".parse().ok(),
        };
        let rank = Rank { never_started: true, turn: 3 };
        let assignment = StoredAssignment { intent, history: history() };
        assert_survives::<UnitRecord>("unit/a.service", StoredUnit { intent, ownership });
        assert_survives::<GlobalRecord>("global/a.service", StoredGlobal { intent, rank });
        assert_survives::<AssignmentRecord>("assignment/m1/a.service", assignment);
    }
}

#[test]
fn every_phase_survives_storage() {
    let version = Version::try_from(&[9; 20][..]).unwrap();
    for phase in PHASES.map(|(phase, _)| phase).into_iter().chain([Phase::Preparing]) {
        let status = UnitStatus {
            installed: Some((version, Default::default())),
            started: Some(5),
            last_trigger: Some(6),
            finished: history().finished,
            is_running_job: true,
            is_failed_run: true,
            discovery: None,
            ..UnitStatus::new(Nonce(2), phase, "why")
        };
        assert_survives::<StatusRecord>("status/m1/a.service", status);
    }
}

#[test]
fn a_unit_that_is_being_prepared_is_loading_to_an_older_release() {
    let status = UnitStatus::new(Nonce(2), Phase::Preparing, "");
    assert_eq!(StatusRecord::to_message(&status).phase(), pb::Phase::Loading);
}

#[test]
fn a_daemon_that_declares_no_feature_level_has_the_first() {
    let stored = pb::Presence::default().encode_to_vec();
    let presence = PresenceRecord::decode(&id::<PresenceRecord>("alive/m1"), &stored).unwrap();
    assert_eq!(presence.feature_level, FeatureLevel::FIRST);
}

#[test]
fn every_location_survives_storage() {
    let machine: MachineId = "m1".parse().unwrap();
    let waiting = WAIT_REASONS.map(|(reason, _)| Location::Nowhere(reason));
    for location in waiting.into_iter().chain([Location::On(machine.clone())]) {
        let refusal = Refusal { kind: RefusalKind::NameTaken, detail: "taken".into() };
        let placement = Placement {
            request: Nonce(2),
            location,
            reason: "why".into(),
            tied_to: Some(machine.clone()),
            refused_by: [(machine.clone(), refusal)].into(),
            history: history(),
        };
        assert_survives::<PlacementRecord>("placement/a.service", placement);
    }
}

#[test]
fn an_empty_or_altered_record_is_damage_and_not_a_default() {
    fn is_damage<K: Kind>(path: &str, bytes: &[u8]) -> bool {
        K::decode(&id::<K>(path), bytes).is_err()
    }
    assert!(is_damage::<UnitRecord>("unit/a.service", b""));
    assert!(is_damage::<AssignmentRecord>("assignment/m1/a.service", b"garbage"));
    assert!(is_damage::<ClusterRecord>("cluster", b""));
    assert!(is_damage::<StatusRecord>("status/m1/a.service", b""));

    let file = UnitFile::parse("[A]\nb=1").unwrap();
    let other = UnitFile::parse("[A]\nb=2").unwrap();
    let key = TextRecord::key(&file.id());
    assert!(!is_damage::<TextRecord>(key.path(), &TextRecord::encode(&file.into())));
    assert!(is_damage::<TextRecord>(key.path(), &TextRecord::encode(&other.into())));
}
