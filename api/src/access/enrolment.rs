//! Lets machines join, renews their certificates, and hears where control hosts have moved to.

use fleet_model::{Credential, Enrolment, Event, FeatureLevel, MachineId, Metadata, Role};
use fleet_pki::{Applicant, Authority, CertifiedHost, Identity, Keyring, Mark, etcd_url};
use fleet_proto::v1 as pb;
use fleet_registry::{Audit, Scope, now};

use super::credentials::name_in_token;
use crate::directory::all_hosts_serve_workers;
use crate::error::{ApiError, ErrorKind};
use crate::service::Service;

/// The limit on a hostname in DNS.
const MAX_HOSTNAME_BYTES: usize = 253;

/// What a valid join token is good for.
struct Grant {
    enrolment: Enrolment,
    metadata: Metadata,
}

impl Service {
    /// Gives a machine a certificate: the first for a join token, and later ones for the same key.
    pub(crate) async fn enrol(
        &self,
        request: pb::EnrolRequest,
    ) -> Result<pb::EnrolResponse, ApiError> {
        let no_control_host = || ApiError::FailedPrecondition("this is no control host".into());
        let daemon = self.daemon.as_ref().ok_or_else(no_control_host)?;
        let identity = daemon.identity.as_ref().ok_or_else(no_control_host)?;
        let read_authority = || identity.authority()?.ok_or_else(no_control_host);
        read_authority()?;
        let machine: MachineId = request.machine.parse()?;
        let applicant = Applicant::of(&request.signing_request)?;
        let public_key = &applicant.public_key;

        // A renewal has no token, so a failure here matters only for a machine that is not known.
        let granted = match self.grant_by_token(&request, public_key).await {
            // The token may be good, so the machine must try again and not get a mere renewal.
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            granted => granted,
        };
        let metadata = granted.as_ref().map(|grant| grant.metadata.clone()).unwrap_or_default();
        let granted = granted.map(|grant| grant.enrolment);
        let has_token = granted.is_ok();
        // A signing request can be sent again by anyone, so it does not earn the authority's key.
        let has_control_token = granted.as_ref().is_ok_and(|granted| granted.is_control);

        let records = self.registry.read(&Scope::Enrolment(machine.clone())).await?;
        let stored = match records.enrolment(&machine)? {
            Some(stored) => {
                Some(with_latest_key(stored, &machine, &request.certificate, identity)?)
            }
            None => None,
        };
        let stored = stored.as_ref();
        let enrolment = Enrolment {
            expires: now() + daemon.certificate_lifetime.as_secs(),
            ..decide_enrolment(&machine, public_key, stored, granted)?
        };
        let is_etcd_closed = identity.has_mark(Mark::EtcdClosed);
        if is_etcd_closed && has_token && request.feature_level <= FeatureLevel::FIRST.number() {
            return Err(ApiError::FailedPrecondition(
                "fleetd 2.0 would need workers to reach etcd, which this cluster does not allow; upgrade fleetd on this host".into(),
            ));
        }
        let certified = match &request.replacement {
            Some(replacement) => with_replaced_key(
                &machine,
                &enrolment,
                &applicant,
                replacement,
                &read_authority()?,
            )?,
            None => enrolment.clone(),
        };
        let actor = name_in_token(&request.token).unwrap_or_default();
        // This comes first, so that the machine is never registered under its own word alone.
        if !metadata.is_empty() {
            self.add_missing_metadata(&machine, &metadata, actor).await?;
        }
        let has_new_role = stored.is_none_or(|stored| stored.is_control != enrolment.is_control);
        let audit = has_new_role.then(|| Audit::new(actor, joining_event(&machine, &enrolment)));
        self.registry.enrol(&records, &machine, &enrolment, audit.as_ref()).await?;
        let off_etcd = !enrolment.needs_etcd_account()
            && all_hosts_serve_workers(&self.cache.view(&Scope::Access).await?);
        // A renewal must not undo a removal that is under way.
        if has_token && !off_etcd {
            self.registry.open_account(&machine, enrolment.is_control).await?;
        }
        // A rotation waits for the host from now on, so the files are at most one step behind it.
        let authority = read_authority()?;
        let secret_keys =
            if has_control_token { daemon.secret_keys.load()? } else { Keyring::default() };
        Ok(pb::EnrolResponse {
            secret_keys: secret_keys.expose(),
            certificate: authority.certify(&machine, &certified)?,
            authorities: identity.trusted()?.concat(),
            links: identity.links()?,
            etcd_closed: is_etcd_closed,
            control: enrolment.is_control,
            authority_key: if has_control_token { authority.key } else { String::new() },
            controls: records.controls().map(|(_, address)| address.to_string()).collect(),
            off_etcd,
            key_prefix: self.registry.key_prefix().into(),
        })
    }

    /// Returns what the request's join token is good for.
    async fn grant_by_token(
        &self,
        request: &pb::EnrolRequest,
        public_key: &[u8],
    ) -> Result<Grant, ApiError> {
        if request.token.is_empty() {
            return Err(ApiError::Unauthenticated(
                "the cluster does not know this machine and its key; run `fleetd join` with a new token".into(),
            ));
        }
        let (name, Credential { role, metadata, .. }) = self.authenticate(&request.token).await?;
        if !role.is_for_joining() {
            return Err(ApiError::PermissionDenied(format!(
                "{name} is not a join token; make one with `fleetctl join-token`"
            )));
        }
        let address = match request.address.parse() {
            Ok(address) if request.hostname.len() <= MAX_HOSTNAME_BYTES => address,
            _ => {
                let message = "the address or the hostname cannot be used";
                return Err(ApiError::InvalidArgument(message.into()));
            }
        };
        let enrolment = Enrolment {
            is_control: role == Role::JoinControl,
            public_key: public_key.to_vec(),
            lineage: None,
            address,
            hostname: request.hostname.clone(),
            // These two times are set when the enrolment is signed and stored.
            expires: 0,
            joined: 0,
            feature_level: FeatureLevel::from_stored(request.feature_level),
        };
        Ok(Grant { enrolment, metadata })
    }

    /// Has this daemon look for etcd at that address too. It cannot learn of a move from etcd
    /// itself, once none of the addresses that it knows answers.
    pub(crate) fn add_control_address(&self, address: &str) -> Result<(), ApiError> {
        let Ok(address) = address.parse() else {
            return Err(ApiError::InvalidArgument(format!("{address:?} is not an IP address")));
        };
        let Some(identity) = self.identity() else {
            let message = "this host has not joined with a token";
            return Err(ApiError::FailedPrecondition(message.into()));
        };
        let mut controls = identity.controls()?;
        controls.retain(|known| *known != address);
        controls.insert(0, address);
        identity.store_controls(&controls)?;
        self.registry.set_endpoints(controls.into_iter().map(etcd_url).collect());
        tracing::info!("a control host has moved to {address}");
        Ok(())
    }
}

/// The enrolment with the key of the machine's certificate, if that has replaced the enrolled one.
fn with_latest_key(
    stored: &Enrolment,
    machine: &MachineId,
    certificate: &str,
    identity: &Identity,
) -> Result<Enrolment, ApiError> {
    let host = CertifiedHost::verified(certificate, &identity.trusted()?.concat());
    let claimed = host.filter(|host| host.machine == *machine).and_then(|host| host.claim(stored));
    Ok(claimed.unwrap_or_else(|| stored.clone()))
}

/// What the certificate of a worker's next key says. The stored enrolment changes only once the
/// worker uses that key, so that the present one works until then.
fn with_replaced_key(
    machine: &MachineId,
    enrolment: &Enrolment,
    present: &Applicant,
    replacement: &pb::enrol_request::Replacement,
    authority: &Authority,
) -> Result<Enrolment, ApiError> {
    let next = Applicant::of(&replacement.signing_request)?;
    if enrolment.is_control || !present.endorses(&next) {
        return Err(ApiError::PermissionDenied(
            "only a worker's own key can name the one to replace it".into(),
        ));
    }
    if authority.certificate != replacement.authority {
        return Err(ApiError::OtherAuthority);
    }
    Ok(Enrolment {
        public_key: next.public_key,
        lineage: Some(enrolment.next_lineage(machine)),
        ..enrolment.clone()
    })
}

/// Decides what a machine is enrolled as. `granted` is what its join token is good for, or why it has
/// no valid one.
fn decide_enrolment(
    machine: &MachineId,
    public_key: &[u8],
    stored: Option<&Enrolment>,
    granted: Result<Enrolment, ApiError>,
) -> Result<Enrolment, ApiError> {
    let Some(stored) = stored else { return granted };
    if stored.public_key != public_key {
        // Only the holder of a valid token is told who has the ID.
        granted?;
        return Err(ApiError::FailedPrecondition(format!(
            "{} at {} has joined with the machine ID {machine}, and another key. If that was this host, run `fleetctl remove-machine {}` first. Otherwise empty /etc/machine-id here, run systemd-machine-id-setup and reboot",
            stored.hostname,
            stored.address,
            machine.short()
        )));
    }
    match granted {
        // Only a control token may change a control host, whose etcd member is known by its address.
        Ok(granted) if granted.is_control || !stored.is_control => {
            Ok(Enrolment { lineage: stored.lineage, ..granted })
        }
        // The key alone is enough for a renewal, which changes nothing.
        Ok(_) | Err(_) => Ok(stored.clone()),
    }
}

fn joining_event(machine: &MachineId, enrolment: &Enrolment) -> Event {
    let Enrolment { hostname, address, is_control, .. } = enrolment;
    let role = if *is_control { "control host" } else { "worker" };
    Event::new(format!("joined as a {role}: {hostname} at {address}")).on(machine)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_KEY: u8 = 0;
    const OTHER_KEY: u8 = 1;

    /// Reads "control" or "worker", which may be followed by "other" for another key.
    fn enrolment(description: &str) -> Enrolment {
        Enrolment {
            lineage: None,
            is_control: description.starts_with("control"),
            public_key: vec![if description.ends_with("other") { OTHER_KEY } else { OWN_KEY }],
            address: [10, 0, 0, 1].into(),
            hostname: String::new(),
            expires: 0,
            joined: 0,
            feature_level: FeatureLevel::FIRST,
        }
    }

    #[test]
    fn a_key_keeps_its_role_and_only_a_token_gives_more() {
        let machine = "m1".parse().unwrap();
        for (stored, token, expected) in [
            (None, None, None),
            (None, Some("worker"), Some("worker")),
            (None, Some("control"), Some("control")),
            (Some("worker"), None, Some("worker")),
            (Some("worker"), Some("control"), Some("control")),
            (Some("control"), Some("worker"), Some("control")),
            (Some("worker other"), None, None),
            (Some("control other"), Some("control"), None),
        ] {
            let granted = token.map(enrolment).ok_or(ApiError::Unauthenticated(String::new()));
            let outcome =
                decide_enrolment(&machine, &[OWN_KEY], stored.map(enrolment).as_ref(), granted);
            assert_eq!(outcome.ok(), expected.map(enrolment), "{stored:?} with {token:?}");
        }
    }
}
