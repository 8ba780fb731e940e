//! Letting machines in, renewing their certificates, and removing them.

use fleet_model::{Enrolment, Event, MachineId, Revocations, Role, UnitName, find_machine};
use fleet_pki::{Applicant, etcd_peer_url, etcd_url};
use fleet_proto::v1 as pb;
use fleet_registry::{Records, Scope, now};

use crate::error::ApiError;
use crate::{Service, quorum};

/// A hostname's limit in DNS.
const MAX_HOSTNAME_BYTES: usize = 253;

/// What the machine is to be enrolled as. `offer` is what a valid join token would make of it.
fn judge(
    machine: &MachineId,
    key: &[u8],
    known: Option<&Enrolment>,
    offer: Result<Enrolment, ApiError>,
) -> Result<Enrolment, ApiError> {
    match (known, offer) {
        (Some(known), offer) if known.public_key != key => {
            offer?;
            Err(ApiError::Conflict(format!(
                "{} at {} has joined with the machine ID {machine}, and another key. If that was this host, run `fleetctl remove-machine {}` first. Otherwise empty /etc/machine-id here, run systemd-machine-id-setup and reboot",
                known.hostname,
                known.address,
                machine.short()
            )))
        }
        (Some(_), Ok(offer)) if offer.is_control => Ok(offer),
        // Only a control token may change a control host, whose etcd member is known by its address.
        (Some(known), _) if known.is_control => Ok(known.clone()),
        (Some(known), Err(_)) => Ok(known.clone()),
        (_, offer) => offer,
    }
}

fn units_with_data_on<'a>(
    records: &'a Records,
    machine: &'a MachineId,
) -> impl Iterator<Item = &'a UnitName> {
    records.unit_names().filter(move |name| {
        let tie = records.placement(name).and_then(|placement| placement.tied_to.as_ref());
        tie == Some(machine)
            && matches!(records.unit(name), Ok(Some(unit)) if unit.spec.is_stateful())
    })
}

impl Service {
    async fn offer(
        &self,
        request: &pb::EnrolRequest,
        public_key: Vec<u8>,
    ) -> Result<Enrolment, ApiError> {
        if request.token.is_empty() {
            return Err(ApiError::Unknown(
                "the cluster does not know this machine and its key; run `fleetd join` with a new token".into(),
            ));
        }
        let (name, role) = self.authenticate(&request.token).await?;
        if !role.is_for_joining() {
            return Err(ApiError::Denied(format!(
                "{name} is not a join token; make one with `fleetctl join-token`"
            )));
        }
        let address =
            request.address.parse().ok().filter(|_| request.hostname.len() <= MAX_HOSTNAME_BYTES);
        let address = address.ok_or_else(|| {
            ApiError::Invalid("the address or the hostname cannot be used".into())
        })?;
        Ok(Enrolment {
            is_control: role == Role::JoinControl,
            public_key,
            address,
            hostname: request.hostname.clone(),
            expires: 0,
            joined: 0,
            feature_level: fleet_model::FeatureLevel::FIRST,
        })
    }

    pub(crate) async fn enrol(
        &self,
        request: pb::EnrolRequest,
    ) -> Result<pb::EnrolResponse, ApiError> {
        let authority = self.identity().map(|host| host.authority()).transpose()?.flatten();
        let (authority, daemon) = authority
            .zip(self.daemon.as_ref())
            .ok_or_else(|| ApiError::Conflict("this is no control host".into()))?;
        let (machine, Applicant(key)): (MachineId, _) =
            (request.machine.parse()?, Applicant::of(&request.signing_request)?);
        let offer = match self.offer(&request, key.clone()).await {
            Err(passing @ ApiError::Unavailable(_)) => return Err(passing),
            offer => offer,
        };
        // A signing request can be sent again by anyone, so it does not earn the authority's key.
        let (has_token, gets_authority) =
            (offer.is_ok(), offer.as_ref().is_ok_and(|offer| offer.is_control));

        let records = self.registry.read(&Scope::Enrolment(machine.clone())).await?;
        let known = records.enrolment(&machine)?;
        let enrolment = Enrolment {
            expires: now() + daemon.certificate_lifetime.as_secs(),
            ..judge(&machine, &key, known, offer)?
        };
        let certificate = authority.certify(&machine, &enrolment)?;
        self.registry.enrol(&records, &machine, &enrolment).await?;
        // A renewal must not undo a removal that is under way.
        if has_token {
            self.registry.open_account(&machine, enrolment.is_control).await?;
        }
        if known.is_none_or(|known| known.is_control != enrolment.is_control) {
            let (Enrolment { hostname, address, .. }, role) =
                (&enrolment, if enrolment.is_control { "control host" } else { "worker" });
            let token = request.token.rsplit_once('.').map_or("", |(name, _)| name);
            self.registry
                .record(
                    token,
                    [Event::new(format!("joined as a {role}: {hostname} at {address}"))
                        .on(&machine)],
                )
                .await;
        }
        Ok(pb::EnrolResponse {
            certificate,
            control: enrolment.is_control,
            authority_key: if gets_authority { authority.key } else { String::new() },
            controls: records.controls().map(|(_, address)| address.to_string()).collect(),
            key_prefix: self.registry.key_prefix().into(),
        })
    }

    /// Has this daemon look for etcd at that address too. It cannot learn of a move from etcd
    /// itself, once none of the addresses that it knows answers.
    pub(crate) fn learn_of_control(&self, address: &str) -> Result<(), ApiError> {
        let address = address
            .parse()
            .map_err(|_| ApiError::Invalid(format!("{address:?} is not an IP address")))?;
        let identity = self
            .identity()
            .ok_or_else(|| ApiError::Conflict("this host has not joined with a token".into()))?;
        let mut controls = identity.controls()?;
        controls.retain(|known| *known != address);
        controls.insert(0, address);
        identity.store_controls(&controls)?;
        self.registry.set_endpoints(controls.into_iter().map(etcd_url).collect());
        tracing::info!("a control host has moved to {address}");
        Ok(())
    }

    /// Its records go last, so one that fails halfway can be run again.
    pub(crate) async fn remove_machine(
        &self,
        request: pb::RemoveMachineRequest,
    ) -> Result<pb::RemoveMachineResponse, ApiError> {
        let registry = self.registry().await?;
        let records = match registry.read(&Scope::Everything).await {
            Ok(records) => records,
            Err(error) => return Err(quorum::explain(registry, error).await),
        };
        let machine = find_machine(&request.machine, records.known_machines())
            .map_err(|error| ApiError::NotFound(error.to_string()))?;
        let (enrolment, alive) = (records.enrolment(machine), records.is_alive(machine));
        let enrolled = !matches!(enrolment, Ok(None));
        let response = pb::RemoveMachineResponse {
            id: machine.to_string(),
            alive,
            enrolled,
            control: matches!(enrolment, Ok(Some(known)) if known.is_control),
        };
        let refuse =
            |cause: &str| Err(ApiError::Conflict(format!("machine {} {cause}", machine.short())));
        if enrolled && self.daemon.as_ref().is_some_and(|daemon| daemon.machine == *machine) {
            return refuse("cannot remove itself; ask another control host");
        }
        let mut member = None;
        if let Ok(Some(Enrolment { is_control: true, address, .. })) = enrolment {
            let members = registry.etcd_members().await?;
            let peer_url = etcd_peer_url(*address);
            member = members.iter().find(|member| member.belongs_to(machine, &peer_url)).cloned();
            if let Some(member) = &member {
                quorum::check_removal(registry, &members, member).await?;
            }
        }
        // A drain would stop such a unit, and it could then start nowhere.
        if let Some(unit) = units_with_data_on(&records, machine).next()
            && alive
            && !request.force
        {
            return refuse(&format!(
                "has the data of {unit}; move that with `fleetctl move {unit} --leave-data`, destroy it, or give --force"
            ));
        }
        if request.dry_run {
            return Ok(response);
        }
        if !request.force
            && records.statuses().any(|(_, on, status)| on == machine && status.installed.is_some())
        {
            return refuse("still has units; drain it, or give --force");
        }

        if let Some(member) = &member {
            registry.remove_member(member).await?;
        }
        if enrolled {
            registry.close_account(machine).await?;
        }
        // A daemon that nothing keeps out would register again, and without its cordon.
        if enrolled || !alive {
            registry.forget_machine(machine).await?;
            self.note([Event::new("removed").on(machine)]).await;
        }
        if let Ok(Some(enrolment)) = enrolment {
            self.note_revocation(Revocations::of_machine(machine, enrolment, now())).await?;
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_keeps_its_place_and_only_a_token_gives_more() {
        let enrolment = |word: &str| Enrolment {
            is_control: word.starts_with("control"),
            public_key: vec![u8::from(word.ends_with("other"))],
            address: [10, 0, 0, 1].into(),
            hostname: String::new(),
            expires: 0,
            joined: 0,
            feature_level: fleet_model::FeatureLevel::FIRST,
        };
        for (known, token, expected) in [
            (None, None, None),
            (None, Some("worker"), Some("worker")),
            (None, Some("control"), Some("control")),
            (Some("worker"), None, Some("worker")),
            (Some("worker"), Some("control"), Some("control")),
            (Some("control"), Some("worker"), Some("control")),
            (Some("worker other"), None, None),
            (Some("control other"), Some("control"), None),
        ] {
            let offer = token.map(enrolment).ok_or(ApiError::Unknown(String::new()));
            let outcome = judge(&"m1".parse().unwrap(), &[0], known.map(enrolment).as_ref(), offer);
            assert_eq!(outcome.ok(), expected.map(enrolment), "{known:?} with {token:?}");
        }
    }
}
