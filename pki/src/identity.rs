//! The folder in which a host keeps its keys, its certificates and the control hosts' addresses.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use fleet_model::{Enrolment, FeatureLevel, MachineId};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};

use crate::authority::Authority;
use crate::certificate::certified_address;
use crate::error::{Error, FileError};
use crate::files::{PRIVATE, PUBLIC, read_if_present, write_atomically};
use crate::server::ServerFiles;

/// The name of an empty file. See [`Identity::is_off_etcd`].
const OFF_ETCD: &str = "off-etcd";

/// A host's `identity_directory`. Nothing is cached, so every method sees the latest files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(pub PathBuf);

impl Identity {
    /// The certificate of the cluster's authority.
    pub fn authority_file(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    fn authority_key_file(&self) -> PathBuf {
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

    /// The certificate of a control host's etcd member.
    pub fn etcd_certificate_file(&self) -> PathBuf {
        self.0.join("etcd.pem")
    }

    /// The private key of [`Self::etcd_certificate_file`].
    pub fn etcd_key_file(&self) -> PathBuf {
        self.0.join("etcd.key")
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
        }
    }

    /// Whether this is a control host, which is one that has the authority's key.
    pub fn is_control(&self) -> bool {
        self.authority_key_file().exists()
    }

    /// The authority's certificate in PEM, if this host belongs to a cluster.
    pub fn authority_certificate(&self) -> Result<Option<String>, Error> {
        read_if_present(&self.authority_file())
    }

    /// The authority with its key, if this is a control host.
    pub fn authority(&self) -> Result<Option<Authority>, Error> {
        let certificate = self.authority_certificate()?;
        let key = read_if_present(&self.authority_key_file())?;
        Ok(certificate.zip(key).map(|(certificate, key)| Authority { certificate, key }))
    }

    /// Makes and stores the authority of a new cluster.
    pub fn create_authority(&self) -> Result<(), Error> {
        let Authority { certificate, key } = Authority::generate()?;
        self.store_authority(&certificate, Some(&key))
    }

    /// Stores the authority's certificate, and for a new control host its key too.
    pub fn store_authority(&self, certificate: &str, key: Option<&str>) -> Result<(), Error> {
        if let Some(key) = key {
            write_atomically(&self.authority_key_file(), key, PRIVATE)?;
        }
        write_atomically(&self.authority_file(), certificate, PUBLIC)
    }

    /// Returns a request, in PEM, to sign this host's key.
    pub fn signing_request(&self) -> Result<String, Error> {
        let key = load_or_create_key(&self.key_file())?;
        let request = CertificateParams::default().serialize_request(&key)?;
        Ok(request.pem()?)
    }

    /// Replaces this host's certificate.
    pub fn store_certificate(&self, certificate: &str) -> Result<(), Error> {
        write_atomically(&self.certificate_file(), certificate, PUBLIC)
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
        let Some(authority) = self.authority()? else {
            return Err(Error::File { path: self.authority_key_file(), cause: FileError::Missing });
        };
        let enrolment = Enrolment {
            is_control: true,
            public_key: load_or_create_key(&self.key_file())?.subject_public_key_info(),
            address,
            hostname: hostname.into(),
            expires,
            joined: 0,
            feature_level: FeatureLevel::CURRENT,
        };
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
        !self.is_control() && self.0.join(OFF_ETCD).exists()
    }

    /// Makes [`Self::is_off_etcd`] hold of a worker from now on.
    pub fn take_off_etcd(&self) -> Result<(), Error> {
        write_atomically(&self.0.join(OFF_ETCD), "", PUBLIC)
    }

    /// Undoes [`Self::take_off_etcd`], for a host that has been given an account.
    pub fn put_on_etcd(&self) -> Result<(), Error> {
        let marker = self.0.join(OFF_ETCD);
        if !marker.exists() {
            return Ok(());
        }
        std::fs::remove_file(&marker).map_err(Error::in_file(marker))
    }

    /// Replaces the list that [`Self::controls`] returns.
    pub fn store_controls(&self, addresses: &[IpAddr]) -> Result<(), Error> {
        let lines: String = addresses.iter().map(|address| format!("{address}\n")).collect();
        write_atomically(&self.controls_file(), &lines, PUBLIC)
    }
}

/// A key is made on first use, and kept for good. A renewal changes only its certificate.
fn load_or_create_key(path: &Path) -> Result<KeyPair, Error> {
    if let Some(text) = read_if_present(path)? {
        return KeyPair::from_pem(&text).map_err(Error::in_file(path));
    }
    let key = KeyPair::generate()?;
    write_atomically(path, &key.serialize_pem(), PRIVATE)?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{Applicant, CertifiedHost, Validity};

    fn public_key(host: &Identity) -> Vec<u8> {
        Applicant::of(&host.signing_request().unwrap()).unwrap().0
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
