//! A sender and a receiver together.

use std::sync::Arc;

use fleet_link::{ClusterId, Delivery, MachineAssignments, Position};
use fleet_model::{Assignment, DesiredState, Global, Intent, Nonce, Rank, Unit, UnitSpec};

use super::{AssignmentReceiver, AssignmentSender};
use crate::workers::AssignmentUpdate;

fn unit(name: &str, program: &str) -> Unit {
    let text = format!("[Service]\nExecStart=/bin/{program}\n");
    let spec = Arc::new(UnitSpec::best_effort(name.parse().unwrap(), &text));
    Unit { intent: Intent::new(spec.file.id(), DesiredState::Launched, Nonce(1)), spec }
}

/// These units, beside one global and one template.
fn delivery(units: &[Unit]) -> Delivery {
    let assign =
        |unit: &Unit| Assignment { unit: unit.clone(), since: 4, history: Default::default() };
    let rank = Rank { never_started: true, turn: 2 };
    let position = Position { epoch: 1, revision: 9, latest_write: Some(("global/g".into(), 8)) };
    let assignments = MachineAssignments {
        cluster: ClusterId("c".into()),
        position,
        settings: Some(Default::default()),
        assigned: units.iter().map(assign).collect(),
        globals: vec![Global { unit: unit("g.service", "g"), rank }],
        templates: vec![unit("t@.service", "t").spec],
        known: ["k.service".parse().unwrap()].into(),
        unreadable: ["u.service".parse().unwrap()].into(),
    };
    Delivery { assignments, lost: Some(Position::default()) }
}

/// Sends the delivery as over a new connection, checks that it arrives, and returns what was sent.
fn reconnect(receiver: &mut AssignmentReceiver, delivery: &Delivery) -> AssignmentUpdate {
    let update = AssignmentSender::new(receiver.held()).update_to(delivery);
    assert_eq!(receiver.apply(update.clone()).unwrap(), *delivery);
    update
}

#[test]
fn only_differences_are_sent_and_each_text_only_once() {
    let mut receiver = AssignmentReceiver::default();
    let mut units = vec![unit("web@1.service", "one"), unit("web@2.service", "one")];
    let first = reconnect(&mut receiver, &delivery(&units));
    assert_eq!([first.changed.len(), first.texts.len()], [4, 3]);

    let same = reconnect(&mut receiver, &delivery(&units));
    assert_eq!([same.changed.len(), same.texts.len(), same.removed.len()], [0; 3]);

    units[1] = unit("web@3.service", "one");
    let moved = reconnect(&mut receiver, &delivery(&units));
    assert_eq!(Vec::from_iter(moved.changed.keys()), ["assigned/web@3.service"]);
    assert_eq!(moved.removed, ["assigned/web@2.service"]);
    assert_eq!(moved.texts.len(), 0);
}

#[test]
fn a_text_that_has_gone_out_of_use_is_sent_again() {
    let mut receiver = AssignmentReceiver::default();
    let mut sender = AssignmentSender::new(receiver.held());
    for program in ["one", "two", "one"] {
        let delivery = delivery(&[unit("a.service", program)]);
        assert_eq!(receiver.apply(sender.update_to(&delivery)).unwrap(), delivery);
    }
}

#[test]
fn an_entry_that_cannot_be_read_leaves_its_unit_alone_and_no_other() {
    let whole = delivery(&[unit("a.service", "one"), unit("b.service", "two")]);
    let mut update = AssignmentSender::new([].into()).update_to(&whole);
    update.changed.get_mut("assigned/a.service").unwrap().kind = None;
    let received = AssignmentReceiver::default().apply(update).unwrap().assignments;
    assert!(received.unreadable.contains(&"a.service".parse().unwrap()));
    assert_eq!(received.assigned, whole.assignments.assigned[1..]);
}
