//! Signing certificates, and reading them.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fleet_model::{Enrolment, MachineId};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
    SubjectPublicKeyInfo,
};
use x509_parser::certificate::X509Certificate;
use x509_parser::pem::Pem;

use crate::{CONTROL_NAME, ETCD_NAME, Error, machine_name};

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);
/// For hosts whose clocks are behind.
const BACKDATED_BY: u64 = 60 * 60;

/// Both are in PEM.
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

/// A public key whose owner has signed a request.
pub struct Applicant(pub Vec<u8>);

impl Applicant {
    pub fn of(signing_request: &str) -> Result<Self, Error> {
        let request = CertificateSigningRequestParams::from_pem(signing_request);
        let request = request.map_err(|error| {
            Error::Malformed(format!("the signing request cannot be used: {error}"))
        })?;
        Ok(Self(request.public_key.subject_public_key_info()))
    }
}

fn terms(
    common_name: &str,
    other_names: Vec<String>,
    until: SystemTime,
) -> Result<CertificateParams, Error> {
    let mut terms = CertificateParams::new(other_names)?;
    terms.distinguished_name = DistinguishedName::new();
    terms.distinguished_name.push(DnType::CommonName, common_name);
    terms.not_before = (SystemTime::now() - Duration::from_secs(BACKDATED_BY)).into();
    terms.not_after = until.into();
    Ok(terms)
}

impl Authority {
    pub(crate) fn generate() -> Result<Self, Error> {
        let (key, mut terms) = (
            KeyPair::generate()?,
            terms("fleet", Vec::new(), SystemTime::now() + AUTHORITY_LIFETIME)?,
        );
        terms.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        terms.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: terms.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// A worker's has no address in it, as it could have claimed that of an etcd member.
    pub fn certify(&self, machine: &MachineId, enrolment: &Enrolment) -> Result<String, Error> {
        let mut names = vec![machine_name(machine)];
        if enrolment.is_control {
            names.extend([CONTROL_NAME.into(), enrolment.address.to_string()]);
        }
        self.sign(
            &machine.account(),
            names,
            &SubjectPublicKeyInfo::from_der(&enrolment.public_key)?,
            enrolment.expires,
        )
    }

    pub(crate) fn certify_etcd(
        &self,
        key: &KeyPair,
        address: IpAddr,
        expires: u64,
    ) -> Result<String, Error> {
        self.sign(ETCD_NAME, vec![address.to_string()], key, expires)
    }

    fn sign(
        &self,
        common_name: &str,
        other_names: Vec<String>,
        key: &impl PublicKeyData,
        expires: u64,
    ) -> Result<String, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let mut terms = terms(common_name, other_names, UNIX_EPOCH + Duration::from_secs(expires))?;
        terms.use_authority_key_identifier_extension = true;
        terms.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        terms.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(terms.signed_by(key, &issuer)?.pem())
    }
}

/// Looks at the first certificate in the file.
pub(crate) fn examine<T>(
    file: &Path,
    look: impl FnOnce(&X509Certificate) -> Option<T>,
) -> Result<T, Error> {
    let bytes = std::fs::read(file).map_err(Error::at(file))?;
    let first = Pem::iter_from_buffer(&bytes)
        .map_while(Result::ok)
        .find(|block| block.label == "CERTIFICATE");
    first
        .and_then(|block| look(&block.parse_x509().ok()?))
        .ok_or("it holds no such certificate as is needed")
        .map_err(Error::at(file))
}

/// In seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub from: u64,
    pub until: u64,
}

impl Validity {
    pub fn of(file: &Path) -> Result<Self, Error> {
        examine(file, |certificate| {
            let [from, until] =
                [certificate.validity().not_before, certificate.validity().not_after]
                    .map(|time| time.timestamp().try_into().unwrap_or(0));
            Some(Self { from, until })
        })
    }

    /// Halfway through the life of one that we have signed.
    pub fn renewal(self) -> u64 {
        (self.from + BACKDATED_BY).midpoint(self.until)
    }
}
