//! Removes a machine: its etcd member, its etcd account and its records.

use fleet_model::{Enrolment, Event, MachineId, Revocations, UnitName, find_machine};
use fleet_pki::etcd_peer_url;
use fleet_proto::v1 as pb;
use fleet_registry::{EtcdMember, Records, Scope, now};

use super::quorum::{check_member_removal, diagnose_read_error};
use crate::error::ApiError;
use crate::events::{audit, log};
use crate::service::Service;

/// The machine that is to be removed, as the records have it.
struct Target<'a> {
    id: &'a MachineId,
    is_alive: bool,
    /// Whether it has the authority's key, and the other control hosts know how to replace that.
    calls_for_rotation: bool,
    /// Whether it has an enrolment. One that cannot be read counts.
    is_enrolled: bool,
    /// Its enrolment, if that can be read.
    enrolment: Option<&'a Enrolment>,
}

impl<'a> Target<'a> {
    fn find(records: &'a Records, wanted: &str) -> Result<Self, ApiError> {
        let id = find_machine(wanted, records.known_machines())?;
        let enrolment = records.enrolment(id);
        let others = records.enrolments().filter(|(other, _)| *other != id).map(|(_, it)| it);
        let is_control = matches!(enrolment, Ok(Some(Enrolment { is_control: true, .. })));
        Ok(Self {
            id,
            calls_for_rotation: is_control && Enrolment::all_hosts_serve_workers(others),
            is_alive: records.is_alive(id),
            is_enrolled: !matches!(enrolment, Ok(None)),
            enrolment: enrolment.ok().flatten(),
        })
    }

    fn control_enrolment(&self) -> Option<&'a Enrolment> {
        self.enrolment.filter(|enrolment| enrolment.is_control)
    }

    fn refusal(&self, reason: &str) -> ApiError {
        ApiError::FailedPrecondition(format!("machine {} {reason}", self.id.short()))
    }
}

impl Service {
    pub(crate) async fn remove_machine(
        &self,
        request: pb::RemoveMachineRequest,
    ) -> Result<pb::RemoveMachineResponse, ApiError> {
        let registry = self.joined_registry().await?;
        let records = match registry.read(&Scope::Everything).await {
            Ok(records) => records,
            Err(error) => return Err(diagnose_read_error(registry, error).await),
        };
        let target = Target::find(&records, &request.machine)?;
        if target.is_enrolled && self.runs_on(target.id) {
            return Err(target.refusal("cannot remove itself; ask another control host"));
        }
        let member = self.removable_member(&target).await?;
        // A drain would stop such a unit, and it could then start nowhere.
        if target.is_alive
            && !request.force
            && let Some(unit) = unit_with_data_on(&records, target.id)
        {
            return Err(target.refusal(&format!(
                "has the data of {unit}; move that with `fleetctl move {unit} --leave-data`, destroy it, or give --force"
            )));
        }
        // A client makes a dry run before it drains the machine, so units are no obstacle to that.
        if !request.dry_run {
            if !request.force && has_units(&records, target.id) {
                return Err(target.refusal("still has units; drain it, or give --force"));
            }
            self.remove(&target, member.as_ref()).await?;
        }
        Ok(pb::RemoveMachineResponse {
            id: target.id.to_string(),
            alive: target.is_alive,
            enrolled: target.is_enrolled,
            control: target.control_enrolment().is_some(),
            rotation_requested: target.calls_for_rotation,
        })
    }

    /// Finds the machine's etcd member, if it has one. It fails if etcd cannot spare that.
    async fn removable_member(&self, target: &Target<'_>) -> Result<Option<EtcdMember>, ApiError> {
        let Some(enrolment) = target.control_enrolment() else { return Ok(None) };
        let members = self.registry.etcd_members().await?;
        let peer_url = etcd_peer_url(enrolment.address);
        let Some(member) = members.iter().find(|member| member.belongs_to(target.id, &peer_url))
        else {
            return Ok(None);
        };
        check_member_removal(&self.registry, &members, member).await?;
        Ok(Some(member.clone()))
    }

    /// The records go after the member and the account, so that a removal which fails halfway can be
    /// run again.
    async fn remove(
        &self,
        target: &Target<'_>,
        member: Option<&EtcdMember>,
    ) -> Result<(), ApiError> {
        if let Some(member) = member {
            self.registry.remove_member(member).await?;
        }
        if target.is_enrolled {
            self.registry.close_account(target.id).await?;
        }
        // A daemon that nothing keeps out would register again, and without its cordon.
        if target.is_enrolled || !target.is_alive {
            let audit = audit([Event::new("removed").on(target.id)]);
            if target.calls_for_rotation {
                self.registry.forget_control_host(target.id, &audit).await?;
            } else {
                self.registry.forget_machine(target.id, &audit).await?;
            }
            log(audit);
        }
        if let Some(enrolment) = target.enrolment {
            self.record_revocation(Revocations::of_machine(target.id, enrolment, now())).await?;
        }
        Ok(())
    }
}

/// Finds a stateful unit that keeps its data on the machine.
fn unit_with_data_on<'a>(records: &'a Records, machine: &MachineId) -> Option<&'a UnitName> {
    records.unit_names().find(|name| {
        let tied_to = records.placement(name).and_then(|placement| placement.tied_to.as_ref());
        tied_to == Some(machine)
            && matches!(records.unit(name), Ok(Some(unit)) if unit.spec.is_stateful())
    })
}

fn has_units(records: &Records, machine: &MachineId) -> bool {
    records
        .statuses()
        .any(|(_, reporter, status)| reporter == machine && status.installed.is_some())
}
