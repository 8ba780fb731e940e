//! The folder in which a host keeps its keys and certificates.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fleet_model::{Enrolment, MachineId};
use rcgen::{CertificateParams, KeyPair, PublicKeyData};
use x509_parser::extensions::GeneralName;

use crate::authority::examine;
use crate::{Authority, Error, ServerFiles};

const PUBLIC: u32 = 0o644;
const SECRET: u32 = 0o600;

/// Readers see the old contents or the new, and after a power loss too.
pub fn write_whole(path: &Path, contents: &str, mode: u32) -> Result<(), Error> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(contents.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        fs::File::open(folder)?.sync_all()
    };
    write().map_err(Error::at(path))
}

fn read(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(Error::at(path)),
    }
}

/// It is made on first use, and kept for good.
fn key(path: &Path) -> Result<KeyPair, Error> {
    if let Some(text) = read(path)? {
        return KeyPair::from_pem(&text).map_err(Error::at(path));
    }
    let key = KeyPair::generate()?;
    write_whole(path, &key.serialize_pem(), SECRET).map(|()| key)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity(pub PathBuf);

impl Identity {
    pub fn authority_file(&self) -> PathBuf {
        self.0.join("ca.pem")
    }

    fn authority_key_file(&self) -> PathBuf {
        self.0.join("ca.key")
    }

    pub fn certificate_file(&self) -> PathBuf {
        self.0.join("host.pem")
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.join("host.key")
    }

    pub fn etcd_certificate_file(&self) -> PathBuf {
        self.0.join("etcd.pem")
    }

    pub fn etcd_key_file(&self) -> PathBuf {
        self.0.join("etcd.key")
    }

    fn controls_file(&self) -> PathBuf {
        self.0.join("controls")
    }

    pub fn server_files(&self) -> ServerFiles {
        ServerFiles {
            certificate: self.certificate_file(),
            key: self.key_file(),
            authority: Some(self.authority_file()),
        }
    }

    pub fn is_control(&self) -> bool {
        self.authority_key_file().exists()
    }

    pub fn authority_certificate(&self) -> Result<Option<String>, Error> {
        read(&self.authority_file())
    }

    /// Only a control host has it.
    pub fn authority(&self) -> Result<Option<Authority>, Error> {
        let both = self.authority_certificate()?.zip(read(&self.authority_key_file())?);
        Ok(both.map(|(certificate, key)| Authority { certificate, key }))
    }

    pub fn found(&self) -> Result<(), Error> {
        let Authority { certificate, key } = Authority::generate()?;
        self.trust(&certificate, Some(&key))
    }

    pub fn trust(&self, certificate: &str, key: Option<&str>) -> Result<(), Error> {
        key.map_or(Ok(()), |key| write_whole(&self.authority_key_file(), key, SECRET))?;
        write_whole(&self.authority_file(), certificate, PUBLIC)
    }

    pub fn signing_request(&self) -> Result<String, Error> {
        Ok(CertificateParams::default().serialize_request(&key(&self.key_file())?)?.pem()?)
    }

    pub fn store_certificate(&self, certificate: &str) -> Result<(), Error> {
        write_whole(&self.certificate_file(), certificate, PUBLIC)
    }

    /// Signs a control host's own certificate, and its etcd member's.
    pub fn certify_control(
        &self,
        machine: &MachineId,
        hostname: &str,
        address: IpAddr,
        expires: u64,
    ) -> Result<Enrolment, Error> {
        let authority = self
            .authority()?
            .ok_or("it is missing")
            .map_err(Error::at(self.authority_key_file()))?;
        let public_key = key(&self.key_file())?.subject_public_key_info();
        let enrolment = Enrolment {
            is_control: true,
            public_key,
            address,
            hostname: hostname.into(),
            expires,
            joined: 0,
            feature_level: fleet_model::FeatureLevel::CURRENT,
        };
        let for_etcd = authority.certify_etcd(&key(&self.etcd_key_file())?, address, expires)?;
        write_whole(&self.etcd_certificate_file(), &for_etcd, PUBLIC)?;
        self.store_certificate(&authority.certify(machine, &enrolment)?).map(|()| enrolment)
    }

    /// The one that a control host's etcd member is known by.
    pub fn address(&self) -> Result<IpAddr, Error> {
        examine(&self.etcd_certificate_file(), |certificate| {
            match certificate.subject_alternative_name().ok()??.value.general_names.first()? {
                GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(*bytes)
                    .map(IpAddr::from)
                    .or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from))
                    .ok(),
                _ => None,
            }
        })
    }

    /// The control hosts' addresses as they were last known, in the order to try them.
    pub fn controls(&self) -> Result<Vec<IpAddr>, Error> {
        let text = read(&self.controls_file())?.unwrap_or_default();
        text.split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map_err(Error::at(self.controls_file()))
    }

    pub fn store_controls(&self, addresses: &[IpAddr]) -> Result<(), Error> {
        let lines: String = addresses.iter().map(|address| format!("{address}\n")).collect();
        write_whole(&self.controls_file(), &lines, PUBLIC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Applicant, Validity, is_control_host};

    #[test]
    fn only_a_control_hosts_certificate_says_so_and_keys_are_private() {
        let dir = tempfile::tempdir().unwrap();
        let [control, worker] = ["control", "worker"].map(|name| Identity(dir.path().join(name)));
        let (machine, address, expires) =
            ("m1".parse().unwrap(), "fd00::1".parse().unwrap(), 4_000_000_000);
        control.found().unwrap();
        let enrolment = control.certify_control(&machine, "one", address, expires).unwrap();
        assert_eq!(
            Applicant::of(&control.signing_request().unwrap()).unwrap().0,
            enrolment.public_key
        );
        assert_eq!(
            (control.address().unwrap(), Validity::of(&control.certificate_file()).unwrap().until),
            (address, expires)
        );

        let Applicant(public_key) = Applicant::of(&worker.signing_request().unwrap()).unwrap();
        let enrolment = Enrolment { is_control: false, public_key, ..enrolment };
        worker
            .store_certificate(
                &control.authority().unwrap().unwrap().certify(&machine, &enrolment).unwrap(),
            )
            .unwrap();
        let says_control = |host: &Identity| {
            is_control_host(
                pem::parse(fs::read(host.certificate_file()).unwrap()).unwrap().contents(),
            )
        };
        assert_eq!([&control, &worker].map(says_control), [true, false]);
        for key in [control.authority_key_file(), control.etcd_key_file(), worker.key_file()] {
            assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, SECRET);
        }
    }
}
