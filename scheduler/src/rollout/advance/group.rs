//! A group as this pass finds it: the state of each instance, and the limits that its policy sets.

use fleet_model::stack::{
    Group, InFlight, Instance, Policy, Purpose, Revision, UnitTarget, UpdatePhase,
};
use fleet_model::{Global, UnitSpec};

use super::action::{Action, instance_id};
use super::instances::InstanceState;
use super::pass::{Halt, RolloutPass};
use super::readiness::Readiness;
use crate::rollout::batch::IndexedGroup;

/// A group at the start of its part of a pass.
pub(super) struct GroupState<'a> {
    /// The group's place in the revision.
    pub index: u32,
    /// The group as the revision has it.
    pub declared: &'a Group,
    /// The group's policy, with this rollout's flags applied.
    pub policy: Policy,
    /// A global that machines have is here once for each machine.
    pub instances: Vec<InstanceState<'a>>,
    /// What each machine is given in its turn, if the group is a global that is rolling.
    pub versions_to_stage: Vec<Global>,
    /// The window: how many instances may be down. A percentage is of those that serve both before
    /// and after.
    pub max_unavailable: usize,
    /// How many instances may be coming or going at once. A percentage is of all of them.
    pub max_created_or_removed: usize,
    /// How many instances go first as canaries. A rollback and an undo have none.
    pub canaries: usize,
}

impl GroupState<'_> {
    /// Whether the group is a global whose machines are given their own versions.
    pub fn is_staged(&self) -> bool {
        !self.versions_to_stage.is_empty()
    }
}

impl<'a> RolloutPass<'a> {
    /// Looks at every instance of the group. Returns `None` if the group is a global whose shared
    /// records must first be prepared for staging.
    pub fn group_state(
        &mut self,
        IndexedGroup { index, group }: IndexedGroup<'a>,
        revision: &Revision,
    ) -> Result<Option<GroupState<'a>>, Halt> {
        let policy = revision.policy(group);
        let globals = &self.input.cluster.globals;
        let mut instances = Vec::new();
        let mut versions_to_stage = Vec::new();
        for units in &group.instances {
            let action = self.action_for(units)?;
            match action {
                _ if !group.global => instances.push(self.instance_state(&policy, units, action)),
                Action::Update | Action::Create => {
                    versions_to_stage = self.versions_to_stage(units)?;
                    self.check_matches_a_machine(&versions_to_stage)?;
                    self.check_can_be_tried(&versions_to_stage, revision)?;
                    if self.is_rolling() && !self.is_ready_to_stage(units) {
                        self.prepare_to_stage(units)?;
                        return Ok(None);
                    }
                    instances.extend(self.states_by_machine(&policy, units, &versions_to_stage));
                }
                Action::Nothing if globals.contains_key(&units.main.name) => {
                    instances.extend(self.states_by_machine(&policy, units, &[]));
                }
                // The global is handled as a whole, so its updates on single machines are dropped.
                _ => {
                    let whole = instance_id(units);
                    let in_flight = &mut self.stack.rollout.in_flight;
                    in_flight.retain(|id, _| id.unit != whole.unit || *id == whole);
                    instances.push(self.instance_state(&policy, units, action));
                }
            }
        }

        let size = GroupSize::of(&instances);
        let starts_together = is_new_group_of_peers(group) && !self.is_rolling_back();
        Ok(Some(GroupState {
            index,
            declared: group,
            instances,
            versions_to_stage,
            max_unavailable: policy.max_in_flight.of(size.serving),
            max_created_or_removed: if starts_together {
                size.total
            } else {
                policy.max_in_flight.of(size.total)
            },
            canaries: if starts_together || self.skips_canaries(revision) {
                0
            } else {
                policy.canaries.of(size.serving)
            },
            policy,
        }))
    }

    /// A version that has run before needs no canaries. The children of a stack that is undone go
    /// back with it. For an undo, an operator may still ask for canaries.
    fn skips_canaries(&self, revision: &Revision) -> bool {
        let is_undo = self.root_cause().is_some_and(|cause| cause.purpose == Purpose::Undo);
        self.is_rolling_back() || (is_undo && !revision.pace.contains_key("canaries"))
    }

    /// The group's updates in flight, including those that this pass has begun.
    pub fn updates_in_flight<'g>(
        &'g self,
        group: &'g GroupState,
    ) -> impl Iterator<Item = &'g InFlight> {
        group.instances.iter().filter_map(|instance| self.rollout().in_flight.get(&instance.id))
    }

    /// Counts the updates in flight, without the canaries that have passed. Those are still watched,
    /// but take up no place in the window.
    pub fn unproven_count(&self, group: &GroupState) -> usize {
        self.updates_in_flight(group).filter(|update| update.phase != UpdatePhase::Proven).count()
    }
}

/// Whether the group is new, and its instances may need each other's addresses in order to start.
/// One at a time, the first would wait for the others for ever. Nothing runs yet that could be harmed.
fn is_new_group_of_peers(group: &Group) -> bool {
    let Some(Instance { main, .. }) = group.instances.first() else { return false };
    let is_peer = |target: &UnitTarget| {
        let Ok(spec) = UnitSpec::new(main.name.clone(), target.file.clone()) else { return false };
        spec.discovery().service.is_some() && !spec.discovery().live_files.is_empty()
    };
    let is_new = group.instances.iter().all(|instance| instance.main.before.is_none());
    is_new && !group.global && main.after.as_ref().is_some_and(is_peer)
}

/// What the percentages of a policy are taken of.
struct GroupSize {
    /// The instances that exist, or that the rollout creates or removes.
    total: usize,
    /// Those that are active both before and after the rollout. If there are none, it is `total`.
    serving: usize,
}

impl GroupSize {
    fn of(instances: &[InstanceState]) -> Self {
        let is_active =
            |side: &Option<UnitTarget>| side.as_ref().is_some_and(UnitTarget::is_active);
        let mut total = 0;
        let mut staying = 0;
        for instance in instances {
            if !instance.is_affected && instance.condition.readiness == Readiness::Absent {
                continue;
            }
            total += 1;
            let main = &instance.units.main;
            if instance.action != Action::Skip && is_active(&main.before) && is_active(&main.after)
            {
                staying += 1;
            }
        }
        Self { total, serving: if staying == 0 { total } else { staying } }
    }
}
