//! Converts the roles of credentials.

use fleet_model::Role;

use crate::v1 as pb;

/// Pairs each role with its protobuf value, for [`number`](crate::number) and
/// [`meaning`](crate::meaning).
pub const ROLES: [(Role, pb::Role); 4] = [
    (Role::Admin, pb::Role::Admin),
    (Role::ReadOnly, pb::Role::ReadOnly),
    (Role::JoinWorker, pb::Role::JoinWorker),
    (Role::JoinControl, pb::Role::JoinControl),
];
