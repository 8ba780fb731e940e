//! A rotation with its hosts, from the records of `Scope::RotationHosts`.

use fleet_model::{RotationHost, RotationState};

use crate::kinds::rotated::RotatedRecord;
use crate::records::Records;

impl Records {
    /// Whether a rotation has been asked for, or has begun and not finished.
    pub fn is_rotating(&self) -> bool {
        self.is_rotation_requested() || self.rotation().is_some_and(|it| !it.is_finished)
    }

    pub fn rotation_state(&self) -> RotationState {
        let hosts = self.enrolments().map(|(id, enrolment)| RotationHost {
            id: id.clone(),
            hostname: enrolment.hostname.clone(),
            is_control: enrolment.is_control,
            is_alive: self.is_alive(id),
            feature_level: self.presence(id).map_or(enrolment.feature_level, |it| it.feature_level),
            progress: self.table::<RotatedRecord>().get(id).cloned().unwrap_or_default(),
        });
        RotationState {
            rotation: self.rotation().cloned(),
            is_requested: self.is_rotation_requested(),
            hosts: hosts.collect(),
        }
    }
}
