//! Converts a rotation of the certificate authority, and hosts' progress in it.

use fleet_model::{Rotation, RotationPosition, RotationProgress, RotationStep};

use crate::fields::{Malformed, meaning, number};
use crate::v1 as pb;
use crate::v1::rotation_position::Step;

const STEPS: [(RotationStep, Step); 3] = [
    (RotationStep::Trust, Step::Trust),
    (RotationStep::Reissue, Step::Reissue),
    (RotationStep::Retire, Step::Retire),
];

impl From<RotationPosition> for pb::RotationPosition {
    fn from(position: RotationPosition) -> Self {
        Self { began: position.began, step: number(&STEPS, position.step) }
    }
}

impl TryFrom<pb::RotationPosition> for RotationPosition {
    type Error = Malformed;

    fn try_from(position: pb::RotationPosition) -> Result<Self, Malformed> {
        Ok(Self { began: position.began, step: meaning(&STEPS, position.step)? })
    }
}

impl From<Rotation> for pb::Rotation {
    fn from(rotation: Rotation) -> Self {
        let Rotation { position, is_finished, authority, previous, links } = rotation;
        Self { position: Some(position.into()), finished: is_finished, authority, previous, links }
    }
}

impl TryFrom<pb::Rotation> for Rotation {
    type Error = Malformed;

    fn try_from(rotation: pb::Rotation) -> Result<Self, Malformed> {
        let pb::Rotation { position, finished, authority, previous, links } = rotation;
        let position = position.unwrap_or_default().try_into()?;
        Ok(Self { position, is_finished: finished, authority, previous, links })
    }
}

impl From<RotationProgress> for pb::RotationProgress {
    fn from(progress: RotationProgress) -> Self {
        Self { reached: progress.reached.map(Into::into), obstacle: progress.obstacle }
    }
}

impl TryFrom<pb::RotationProgress> for RotationProgress {
    type Error = Malformed;

    fn try_from(progress: pb::RotationProgress) -> Result<Self, Malformed> {
        let reached = progress.reached.map(TryInto::try_into).transpose()?;
        Ok(Self { reached, obstacle: progress.obstacle })
    }
}
