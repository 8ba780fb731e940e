//! The cluster's certificate authority, and the certificates that it signs.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fleet_model::{Enrolment, MachineId};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SanType, SubjectPublicKeyInfo,
};
use sha2::{Digest, Sha256};

use crate::certificate::BACKDATED_BY;
use crate::error::Error;
use crate::names::{CONTROL_NAME, ETCD_NAME, LINEAGE_SCHEME, machine_name};

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);

/// The certificate authority, with its key.
pub struct Authority {
    /// Its certificate, in PEM.
    pub certificate: String,
    /// Its private key, in PEM.
    pub key: String,
}

/// A public key, in DER, whose owner has proved that it has the private key.
pub struct Applicant {
    pub public_key: Vec<u8>,
    /// The subject that it asks for.
    name: Option<String>,
}

impl Applicant {
    /// Verifies a signing request in PEM, and takes its key. No certificate gets the names that it
    /// asks for.
    pub fn of(signing_request: &str) -> Result<Self, Error> {
        let request =
            CertificateSigningRequestParams::from_pem(signing_request).map_err(|error| {
                Error::Malformed(format!("the signing request cannot be used: {error}"))
            })?;
        let name = match request.params.distinguished_name.get(&DnType::CommonName) {
            Some(DnValue::Utf8String(name)) => Some(name.clone()),
            _ => None,
        };
        Ok(Self { public_key: request.public_key.subject_public_key_info(), name })
    }

    /// Whether this key has named that one to replace it. Anyone who has seen a signing request can
    /// send it again, so without this they could have a key of their own put in its place.
    pub fn endorses(&self, successor: &Self) -> bool {
        self.name == Some(key_digest(&successor.public_key))
    }
}

/// Makes a signing request in PEM, which may name the key that is to replace its own.
pub(crate) fn signing_request(key: &KeyPair, successor: Option<&KeyPair>) -> Result<String, Error> {
    let mut params = CertificateParams::default();
    if let Some(successor) = successor {
        params
            .distinguished_name
            .push(DnType::CommonName, key_digest(&successor.subject_public_key_info()));
    }
    Ok(params.serialize_request(key)?.pem()?)
}

/// A name for a public key in DER.
pub(crate) fn key_digest(public_key: &[u8]) -> String {
    hex::encode(Sha256::digest(public_key))
}

impl Authority {
    /// Makes a new authority, which may sign certificates for hosts but not for other authorities.
    pub(crate) fn generate() -> Result<Self, Error> {
        let key = generate_key()?;
        let certificate = authority_params(BasicConstraints::Constrained(0))?.self_signed(&key)?;
        Ok(Self { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// Certifies the authority that replaces this one, and returns that link in PEM. Both have the
    /// same name, so by RFC 5280 this is a change of key, which the limit above does not forbid.
    pub(crate) fn link_to(&self, successor: &Self) -> Result<String, Error> {
        let mut params = authority_params(BasicConstraints::Unconstrained)?;
        params.use_authority_key_identifier_extension = true;
        // The default is made from the key, so it would be that of the successor's own certificate.
        params.serial_number = Some(fastrand::u64(1..).into());
        Ok(params.signed_by(&KeyPair::from_pem(&successor.key)?, &self.issuer()?)?.pem())
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, Error> {
        Ok(Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?)
    }

    /// Signs a host's certificate, and returns it in PEM. A worker's has no address in it, because
    /// the worker could have claimed that of an etcd member.
    pub fn certify(&self, machine: &MachineId, enrolment: &Enrolment) -> Result<String, Error> {
        let mut names = vec![machine_name(machine)];
        if enrolment.is_control {
            names.push(CONTROL_NAME.into());
            names.push(enrolment.address.to_string());
        }
        let key = SubjectPublicKeyInfo::from_der(&enrolment.public_key)?;
        let mut params = host_params(&machine.account(), names, enrolment.expires)?;
        if let Some(lineage) = enrolment.lineage {
            params
                .subject_alt_names
                .push(SanType::URI(format!("{LINEAGE_SCHEME}{lineage}").try_into()?));
        }
        Ok(params.signed_by(&key, &self.issuer()?)?.pem())
    }

    /// Signs the certificate of the etcd member at that address, and returns it in PEM.
    pub(crate) fn certify_etcd(
        &self,
        key: &KeyPair,
        address: IpAddr,
        expires: u64,
    ) -> Result<String, Error> {
        let params = host_params(ETCD_NAME, vec![address.to_string()], expires)?;
        Ok(params.signed_by(key, &self.issuer()?)?.pem())
    }
}

fn authority_params(constraints: BasicConstraints) -> Result<CertificateParams, Error> {
    let mut params =
        certificate_params("fleet", Vec::new(), SystemTime::now() + AUTHORITY_LIFETIME)?;
    params.is_ca = IsCa::Ca(constraints);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

/// Every certificate serves both ends of a connection, as each host is a client and a server.
fn host_params(
    common_name: &str,
    alternative_names: Vec<String>,
    expires: u64,
) -> Result<CertificateParams, Error> {
    let expires = UNIX_EPOCH + Duration::from_secs(expires);
    let mut params = certificate_params(common_name, alternative_names, expires)?;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}

fn certificate_params(
    common_name: &str,
    alternative_names: Vec<String>,
    expires: SystemTime,
) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(alternative_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - BACKDATED_BY).into();
    params.not_after = expires.into();
    Ok(params)
}

/// rcgen's default curve is P-384, whose handshakes take several times as long. Thousands of workers
/// must be able to connect at once.
pub(crate) fn generate_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
