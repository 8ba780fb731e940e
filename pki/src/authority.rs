//! The cluster's certificate authority, and the certificates that it signs.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fleet_model::{Enrolment, MachineId};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
    SubjectPublicKeyInfo,
};

use crate::certificate::BACKDATED_BY;
use crate::error::Error;
use crate::names::{CONTROL_NAME, ETCD_NAME, machine_name};

const AUTHORITY_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);

/// The certificate authority, with its key.
pub struct Authority {
    /// Its certificate, in PEM.
    pub certificate: String,
    /// Its private key, in PEM.
    pub key: String,
}

/// A public key, in DER, whose owner has proved that it has the private key.
pub struct Applicant(pub Vec<u8>);

impl Applicant {
    /// Verifies a signing request in PEM, and takes its key. Whatever else it asks for is ignored.
    pub fn of(signing_request: &str) -> Result<Self, Error> {
        match CertificateSigningRequestParams::from_pem(signing_request) {
            Ok(request) => Ok(Self(request.public_key.subject_public_key_info())),
            Err(error) => {
                Err(Error::Malformed(format!("the signing request cannot be used: {error}")))
            }
        }
    }
}

impl Authority {
    /// Makes a new authority, which may sign certificates for hosts but not for other authorities.
    pub(crate) fn generate() -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        let expires = SystemTime::now() + AUTHORITY_LIFETIME;
        let mut params = certificate_params("fleet", Vec::new(), expires)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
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
        self.sign(&machine.account(), names, &key, enrolment.expires)
    }

    /// Signs the certificate of the etcd member at that address, and returns it in PEM.
    pub(crate) fn certify_etcd(
        &self,
        key: &KeyPair,
        address: IpAddr,
        expires: u64,
    ) -> Result<String, Error> {
        self.sign(ETCD_NAME, vec![address.to_string()], key, expires)
    }

    /// Every certificate serves both ends of a connection, as each host is a client and a server.
    fn sign(
        &self,
        common_name: &str,
        alternative_names: Vec<String>,
        key: &impl PublicKeyData,
        expires: u64,
    ) -> Result<String, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let expires = UNIX_EPOCH + Duration::from_secs(expires);
        let mut params = certificate_params(common_name, alternative_names, expires)?;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &issuer)?.pem())
    }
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
