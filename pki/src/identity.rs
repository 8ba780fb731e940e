//! The folder in which a host keeps its keys, its certificates and the control hosts' addresses.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use fleet_model::{Enrolment, FeatureLevel, MachineId};
use rcgen::{KeyPair, PublicKeyData};

use crate::authority::{Authority, generate_key, signing_request};
use crate::certificate::{certified_address, certifies_key, own_certificate, split_certificates};
use crate::error::{Error, FileError};
use crate::files::{PRIVATE, PUBLIC, read, read_if_present, remove_if_present, write_atomically};
use crate::server::ServerFiles;

/// A fact about the host that an empty file stands for.
#[derive(Clone, Copy)]
pub enum Mark {
    /// See [`Identity::is_off_etcd`].
    OffEtcd,
    /// This host's etcd member lets only control hosts connect.
    EtcdClosed,
    /// etcd reads its settings and the authorities only when it starts, and they have changed since.
    EtcdRestartDue,
}

/// A host's `identity_directory`. Nothing is cached, so every method sees the latest files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(pub PathBuf);

impl Identity {
    /// The certificates of the authorities that this host trusts. There is one, except in a rotation.
    pub fn authority_file(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    pub(crate) fn authority_key_file(&self) -> PathBuf {
        self.0.join("ca.key")
    }

    /// The certificate that fleetd presents, both as a server and as a client.
    pub fn certificate_file(&self) -> PathBuf {
        self.0.join("host.pem")
    }

    /// The private key of [`Self::certificate_file`].
    pub fn key_file(&self) -> PathBuf {
        self.0.join("host.key")
    }

    /// The keys that encrypt the cluster's secrets. Only a control host has them.
    pub fn secret_key_file(&self) -> PathBuf {
        self.0.join("secret.key")
    }

    /// The certificate of a control host's etcd member.
    pub fn etcd_certificate_file(&self) -> PathBuf {
        self.0.join("etcd.pem")
    }

    /// The private key of [`Self::etcd_certificate_file`].
    pub fn etcd_key_file(&self) -> PathBuf {
        self.0.join("etcd.key")
    }

    pub(crate) fn links_file(&self) -> PathBuf {
        self.0.join("links.pem")
    }

    fn mark_file(&self, mark: Mark) -> PathBuf {
        self.0.join(match mark {
            Mark::OffEtcd => "off-etcd",
            Mark::EtcdClosed => "etcd-closed",
            Mark::EtcdRestartDue => "etcd-restart-due",
        })
    }

    pub fn has_mark(&self, mark: Mark) -> bool {
        self.mark_file(mark).exists()
    }

    pub fn set_mark(&self, mark: Mark) -> Result<(), Error> {
        write_atomically(&self.mark_file(mark), "", PUBLIC)
    }

    pub fn clear_mark(&self, mark: Mark) -> Result<(), Error> {
        remove_if_present(&self.mark_file(mark))
    }

    fn controls_file(&self) -> PathBuf {
        self.0.join("controls")
    }

    /// The files with which this host serves the API.
    pub fn server_files(&self) -> ServerFiles {
        ServerFiles {
            certificate: self.certificate_file(),
            key: self.key_file(),
            authority: Some(self.authority_file()),
            links: Some(self.links_file()),
        }
    }

    /// Whether this is a control host, which is one that has the authority's key.
    pub fn is_control(&self) -> bool {
        self.authority_key_file().exists()
    }

    /// The certificates in PEM of the authorities that this host trusts. There are none unless it
    /// belongs to a cluster.
    pub fn trusted(&self) -> Result<Vec<String>, Error> {
        Ok(split_certificates(&read_if_present(&self.authority_file())?.unwrap_or_default()))
    }

    /// Replaces the list that [`Self::trusted`] returns.
    pub fn store_trusted(&self, authorities: &[String]) -> Result<(), Error> {
        if self.trusted()? == authorities {
            return Ok(());
        }
        if self.etcd_certificate_file().exists() {
            self.set_mark(Mark::EtcdRestartDue)?;
        }
        write_atomically(&self.authority_file(), &authorities.concat(), PUBLIC)
    }

    /// The authority that this host signs with, if it is a control host.
    pub fn authority(&self) -> Result<Option<Authority>, Error> {
        let file = self.authority_key_file();
        let Some(key) = read_if_present(&file)? else { return Ok(None) };
        let pair = KeyPair::from_pem(&key).map_err(Error::in_file(file))?;
        let certificate = self.trusted()?.into_iter().find(|it| certifies_key(it, &pair));
        Ok(certificate.map(|certificate| Authority { certificate, key }))
    }

    pub(crate) fn require_authority(&self) -> Result<Authority, Error> {
        self.authority()?
            .ok_or_else(|| Error::in_file(self.authority_key_file())(FileError::Missing))
    }

    /// Makes and stores the authority of a new cluster.
    pub fn create_authority(&self) -> Result<(), Error> {
        let Authority { certificate, key } = Authority::generate()?;
        self.store_authority_key(&key)?;
        self.store_trusted(&[certificate])
    }

    /// Makes this a control host, which signs with that key.
    pub fn store_authority_key(&self, key: &str) -> Result<(), Error> {
        write_atomically(&self.authority_key_file(), key, PRIVATE)
    }

    /// Returns a request, in PEM, to sign this host's key.
    pub fn signing_request(&self) -> Result<String, Error> {
        signing_request(&load_or_create_key(&self.key_file())?, None)
    }

    /// This host's certificate in PEM, if it has one.
    pub fn certificate(&self) -> Result<Option<String>, Error> {
        read_if_present(&self.certificate_file())
    }

    /// Replaces this host's certificate. It fails if the key has been replaced meanwhile.
    pub fn store_certificate(&self, certificate: &str) -> Result<(), Error> {
        if !certifies_key(certificate, &load_key(&self.key_file())?) {
            return Err(Error::in_file(self.key_file())(FileError::OtherKey));
        }
        write_atomically(&self.certificate_file(), certificate, PUBLIC)
    }

    /// The record that the registry should have of this control host, with its present key.
    pub fn control_enrolment(
        &self,
        hostname: &str,
        address: IpAddr,
        expires: u64,
    ) -> Result<Enrolment, Error> {
        let public_key = load_or_create_key(&self.key_file())?.subject_public_key_info();
        let certified = self.certificate()?.as_deref().and_then(own_certificate);
        Ok(Enrolment {
            is_control: true,
            lineage: certified.filter(|it| it.public_key == public_key).and_then(|it| it.lineage),
            public_key,
            address,
            hostname: hostname.into(),
            expires,
            joined: 0,
            feature_level: FeatureLevel::CURRENT,
        })
    }

    /// Signs and stores a control host's own certificate, and its etcd member's. Returns the record
    /// that the registry should have of the host. `expires` is in seconds since 1970.
    pub fn certify_control(
        &self,
        machine: &MachineId,
        hostname: &str,
        address: IpAddr,
        expires: u64,
    ) -> Result<Enrolment, Error> {
        let authority = self.require_authority()?;
        let enrolment = self.control_enrolment(hostname, address, expires)?;
        let etcd_key = load_or_create_key(&self.etcd_key_file())?;
        let etcd_certificate = authority.certify_etcd(&etcd_key, address, expires)?;
        write_atomically(&self.etcd_certificate_file(), &etcd_certificate, PUBLIC)?;
        self.store_certificate(&authority.certify(machine, &enrolment)?)?;
        Ok(enrolment)
    }

    /// The address that a control host's etcd member is known by. It fails on a worker.
    pub fn address(&self) -> Result<IpAddr, Error> {
        certified_address(&self.etcd_certificate_file())
    }

    /// The control hosts' addresses as they were last known, in the order to try them.
    pub fn controls(&self) -> Result<Vec<IpAddr>, Error> {
        let file = self.controls_file();
        let text = read_if_present(&file)?.unwrap_or_default();
        let addresses: Result<_, _> = text.split_whitespace().map(str::parse::<IpAddr>).collect();
        addresses.map_err(Error::in_file(file))
    }

    /// Whether this is a worker that reaches the cluster through the control hosts' daemons. One that
    /// has joined with fleetd 2.0 talks to etcd until all of those can serve it.
    pub fn is_off_etcd(&self) -> bool {
        !self.is_control() && self.has_mark(Mark::OffEtcd)
    }

    /// Replaces the list that [`Self::controls`] returns.
    pub fn store_controls(&self, addresses: &[IpAddr]) -> Result<(), Error> {
        let lines: String = addresses.iter().map(|address| format!("{address}\n")).collect();
        write_atomically(&self.controls_file(), &lines, PUBLIC)
    }
}

pub(crate) fn load_key(path: &Path) -> Result<KeyPair, Error> {
    KeyPair::from_pem(&read(path)?).map_err(Error::in_file(path))
}

/// A key is made on first use. A renewal changes only its certificate.
pub(crate) fn load_or_create_key(path: &Path) -> Result<KeyPair, Error> {
    if path.exists() {
        return load_key(path);
    }
    let key = generate_key()?;
    write_atomically(path, &key.serialize_pem(), PRIVATE)?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{Applicant, CertifiedHost, Validity};

    fn public_key(host: &Identity) -> Vec<u8> {
        Applicant::of(&host.signing_request().unwrap()).unwrap().public_key
    }

    fn has_control_certificate(host: &Identity) -> bool {
        let certificate = pem::parse(std::fs::read(host.certificate_file()).unwrap()).unwrap();
        let certified = CertifiedHost::of(certificate.contents()).unwrap();
        assert_eq!(certified.machine.as_str(), "m1");
        assert_eq!(certified.public_key, public_key(host));
        certified.is_control
    }

    #[test]
    fn only_a_control_hosts_certificate_says_so_and_keys_are_private() {
        let folder = tempfile::tempdir().unwrap();
        let machine = "m1".parse().unwrap();
        let address = "fd00::1".parse().unwrap();
        let expires = 4_000_000_000;

        let control = Identity(folder.path().join("control"));
        control.create_authority().unwrap();
        let enrolment = control.certify_control(&machine, "one", address, expires).unwrap();
        assert_eq!(enrolment.public_key, public_key(&control));
        assert_eq!(control.address().unwrap(), address);
        assert_eq!(Validity::of(&control.certificate_file()).unwrap().until, expires);
        assert!(has_control_certificate(&control));

        let worker = Identity(folder.path().join("worker"));
        let enrolment =
            Enrolment { is_control: false, public_key: public_key(&worker), ..enrolment };
        let authority = control.authority().unwrap().unwrap();
        worker.store_certificate(&authority.certify(&machine, &enrolment).unwrap()).unwrap();
        assert!(!has_control_certificate(&worker));

        for key in [control.authority_key_file(), control.etcd_key_file(), worker.key_file()] {
            assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, PRIVATE);
        }
    }
}
