//! Replacing the cluster's certificate authority, and with it every key.
//!
//! Every control host and every live worker takes each step before any takes the next. So none of
//! them ever shows a certificate that another does not trust. A worker that is away catches up later.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::feature_level::{Feature, FeatureLevel};
use crate::machine::id::MachineId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RotationStep {
    /// Hosts trust the new authority beside the old, and control hosts fetch its key.
    Trust,
    /// Hosts make new keys, and the new authority certifies them.
    Reissue,
    /// Hosts trust the new authority alone.
    Retire,
}

impl fmt::Display for RotationStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Trust => "step 1 of 3, trusting the new authority",
            Self::Reissue => "step 2 of 3, replacing the hosts' keys",
            Self::Retire => "step 3 of 3, dropping the old authority",
        })
    }
}

/// A step of one rotation. A host never goes back to an earlier one, even if etcd does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RotationPosition {
    /// When the rotation began, in seconds since 1970. It is later than any earlier rotation's.
    pub began: u64,
    pub step: RotationStep,
}

/// What hosts are to do. It holds certificates in PEM, and no key. Hosts keep a copy, which is a
/// stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rotation {
    pub position: RotationPosition,
    /// Every control host and every live worker has taken the last step.
    pub is_finished: bool,
    /// The new authority.
    pub authority: String,
    /// The authority that it replaces.
    pub previous: String,
    /// The latest authorities, each certified by the one before it. With these, whoever trusts only
    /// an earlier authority can still recognise a control host.
    pub links: String,
}

impl Rotation {
    /// The authority that hosts' certificates are to come from.
    pub fn signer(&self) -> &str {
        if self.position.step == RotationStep::Trust { &self.previous } else { &self.authority }
    }

    fn after_this_step(&self) -> Self {
        let mut next = self.clone();
        match self.position.step {
            RotationStep::Trust => next.position.step = RotationStep::Reissue,
            RotationStep::Reissue => next.position.step = RotationStep::Retire,
            RotationStep::Retire => next.is_finished = true,
        }
        next
    }
}

/// What a host says of its own part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RotationProgress {
    /// The last step that it has taken.
    pub reached: Option<RotationPosition>,
    /// What keeps it from the next, if anything does.
    pub obstacle: Option<String>,
}

/// A host that has joined the cluster.
#[derive(Clone, Debug)]
pub struct RotationHost {
    pub id: MachineId,
    pub hostname: String,
    pub is_control: bool,
    pub is_alive: bool,
    pub feature_level: FeatureLevel,
    pub progress: RotationProgress,
}

impl RotationHost {
    /// A rotation would lock out a host that cannot follow it.
    pub fn is_outdated(&self) -> bool {
        !self.feature_level.allows(Feature::Rotation)
    }

    /// A worker that is away catches up when it returns. A control host could not, because its etcd
    /// member would be shut out.
    pub fn is_awaited(&self) -> bool {
        self.is_control || self.is_alive
    }
}

/// All that decides how a rotation goes on.
pub struct RotationState {
    /// The latest rotation, if there has been one.
    pub rotation: Option<Rotation>,
    /// An operator, or the removal of a control host, has asked for a new one.
    pub is_requested: bool,
    pub hosts: Vec<RotationHost>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum RotationMove {
    /// Make a new authority.
    Begin,
    Advance(Rotation),
}

impl RotationState {
    /// The hosts that have yet to take the present step.
    pub fn hosts_behind(&self) -> impl Iterator<Item = &RotationHost> {
        let position = self.rotation.as_ref().map(|rotation| rotation.position);
        self.hosts.iter().filter(move |host| host.progress.reached < position)
    }

    /// What is due now, if anything is.
    pub fn next_move(&self) -> Option<RotationMove> {
        let under_way = self.rotation.as_ref().filter(|rotation| !rotation.is_finished);
        // An authority that has signed nothing can be given up. That is needed if the only host
        // with its key has been removed.
        let may_begin = under_way.is_none_or(|it| it.position.step == RotationStep::Trust);
        if self.is_requested && may_begin && !self.hosts.iter().any(RotationHost::is_outdated) {
            return Some(RotationMove::Begin);
        }
        let is_step_done = !self.hosts_behind().any(RotationHost::is_awaited);
        under_way.filter(|_| is_step_done).map(|it| RotationMove::Advance(it.after_this_step()))
    }
}

#[cfg(test)]
mod tests {
    use super::RotationStep::{Reissue, Retire, Trust};
    use super::*;

    fn at(step: RotationStep) -> Rotation {
        Rotation {
            position: RotationPosition { began: 7, step },
            is_finished: false,
            authority: "new".into(),
            previous: "old".into(),
            links: String::new(),
        }
    }

    /// A control host and a worker, which have both taken the step.
    fn after(step: RotationStep) -> RotationState {
        let host = |id: &str, is_control| RotationHost {
            id: id.parse().unwrap(),
            hostname: id.into(),
            is_control,
            is_alive: true,
            feature_level: FeatureLevel::CURRENT,
            progress: RotationProgress { reached: Some(at(step).position), obstacle: None },
        };
        let hosts = vec![host("control", true), host("worker", false)];
        RotationState { rotation: Some(at(step)), is_requested: false, hosts }
    }

    #[test]
    fn each_step_follows_when_all_hosts_have_taken_the_last() {
        assert_eq!(after(Trust).next_move(), Some(RotationMove::Advance(at(Reissue))));
        assert_eq!(after(Reissue).next_move(), Some(RotationMove::Advance(at(Retire))));
        let finished = Rotation { is_finished: true, ..at(Retire) };
        assert_eq!(after(Retire).next_move(), Some(RotationMove::Advance(finished.clone())));
        assert_eq!(RotationState { rotation: Some(finished), ..after(Retire) }.next_move(), None);
    }

    #[test]
    fn only_a_worker_that_is_away_is_not_waited_for() {
        for (index, is_alive, goes_on) in
            [(0, true, false), (0, false, false), (1, true, false), (1, false, true)]
        {
            let mut state = after(Reissue);
            state.hosts[index].is_alive = is_alive;
            state.hosts[index].progress.reached = Some(at(Trust).position);
            assert_eq!(state.next_move().is_some(), goes_on, "{:?}", state.hosts[index]);
        }
    }

    #[test]
    fn a_request_replaces_only_an_authority_that_has_signed_nothing() {
        let requested = |step| RotationState { is_requested: true, ..after(step) };
        assert_eq!(requested(Trust).next_move(), Some(RotationMove::Begin));
        assert_eq!(requested(Reissue).next_move(), Some(RotationMove::Advance(at(Retire))));
    }

    #[test]
    fn nothing_begins_while_any_host_is_too_old() {
        let mut state = RotationState { rotation: None, is_requested: true, ..after(Trust) };
        assert_eq!(state.next_move(), Some(RotationMove::Begin));
        state.hosts[1].is_alive = false;
        state.hosts[1].feature_level = FeatureLevel::FIRST;
        assert_eq!(state.next_move(), None);
    }
}
