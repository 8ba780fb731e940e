//! Reads facts from certificates.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use fleet_model::{Enrolment, KeyLineage, MachineId};
use rcgen::{KeyPair, PublicKeyData};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;
use x509_parser::time::ASN1Time;

use crate::error::{Error, FileError};
use crate::names::{CONTROL_NAME, LINEAGE_SCHEME, machine_in};

/// A certificate is valid from this long before it was signed, for hosts whose clocks are behind.
pub(crate) const BACKDATED_BY: Duration = Duration::from_secs(60 * 60);

/// When a certificate is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    /// The start, in seconds since 1970.
    pub from: u64,
    /// The end, in seconds since 1970.
    pub until: u64,
}

impl Validity {
    /// Reads the validity of the first certificate in the file.
    pub fn of(file: &Path) -> Result<Self, Error> {
        let seconds = |time: ASN1Time| time.timestamp().try_into().unwrap_or(0);
        inspect(file, |certificate| {
            let validity = certificate.validity();
            Some(Self { from: seconds(validity.not_before), until: seconds(validity.not_after) })
        })
    }

    /// When to renew a certificate that the cluster has signed, which is halfway through its life.
    pub fn renewal(self) -> u64 {
        let signed = self.from + BACKDATED_BY.as_secs();
        signed.midpoint(self.until)
    }
}

/// What a host's certificate says of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertifiedHost {
    pub machine: MachineId,
    /// This is in the form that an enrolment has.
    pub public_key: Vec<u8>,
    pub lineage: Option<KeyLineage>,
    pub is_control: bool,
}

impl CertifiedHost {
    /// Reads a certificate in DER. It does not verify it, so TLS must have done that.
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let names = alternative_names(&certificate);
        let machine = names.iter().find_map(|name| match name {
            GeneralName::DNSName(name) => machine_in(name),
            _ => None,
        })?;
        let lineage = names.iter().find_map(|name| match name {
            GeneralName::URI(uri) => uri.strip_prefix(LINEAGE_SCHEME)?.parse().ok(),
            _ => None,
        });
        Some(Self {
            machine,
            lineage,
            public_key: certificate.public_key().raw.to_vec(),
            is_control: names.contains(&GeneralName::DNSName(CONTROL_NAME)),
        })
    }

    /// Reads a certificate in PEM, if one of these authorities has signed it. It may have expired.
    pub fn verified(certificate: &str, authorities: &str) -> Option<Self> {
        let block = certificates_in(certificate).next()?;
        let parsed = block.parse_x509().ok()?;
        let has_signed = |authority: Pem| {
            authority
                .parse_x509()
                .is_ok_and(|it| parsed.verify_signature(Some(it.public_key())).is_ok())
        };
        certificates_in(authorities).any(has_signed).then(|| Self::of(&block.contents))?
    }

    /// The machine's enrolment with this certificate's key, if that is the enrolled key or has
    /// replaced it. A key that has itself been replaced gets nothing.
    pub fn claim(&self, enrolment: &Enrolment) -> Option<Enrolment> {
        if enrolment.public_key == self.public_key {
            return Some(enrolment.clone());
        }
        let next = enrolment.next_lineage(&self.machine);
        let lineage = self
            .lineage
            .filter(|it| it.origin == next.origin && it.replacements >= next.replacements)?;
        Some(Enrolment {
            public_key: self.public_key.clone(),
            lineage: Some(lineage),
            ..enrolment.clone()
        })
    }
}

fn certificates_in(text: &str) -> impl Iterator<Item = Pem> {
    let blocks = Pem::iter_from_buffer(text.as_bytes()).map_while(Result::ok);
    blocks.filter(|block| block.label == "CERTIFICATE")
}

/// Splits a text in PEM into its certificates, each in one fixed layout, so that they can be compared.
pub fn split_certificates(text: &str) -> Vec<String> {
    certificates_in(text).map(|block| certificate_as_pem(block.contents)).collect()
}

pub(crate) fn certificate_as_pem(der: Vec<u8>) -> String {
    let layout = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", der), layout)
}

/// Whether the first certificate in a text in PEM is for this key.
pub(crate) fn certifies_key(certificate: &str, key: &KeyPair) -> bool {
    let Some(block) = certificates_in(certificate).next() else { return false };
    block.parse_x509().is_ok_and(|parsed| parsed.public_key().raw == key.subject_public_key_info())
}

/// Reads a host's own certificate, which it has no reason to verify.
pub(crate) fn own_certificate(text: &str) -> Option<CertifiedHost> {
    CertifiedHost::of(&certificates_in(text).next()?.contents)
}

/// Reads the address that an etcd member's certificate is for.
pub(crate) fn certified_address(file: &Path) -> Result<IpAddr, Error> {
    inspect(file, |certificate| {
        let GeneralName::IPAddress(bytes) = alternative_names(certificate).first()? else {
            return None;
        };
        if let Ok(ipv4) = <[u8; 4]>::try_from(*bytes) {
            return Some(ipv4.into());
        }
        let ipv6 = <[u8; 16]>::try_from(*bytes).ok()?;
        Some(ipv6.into())
    })
}

/// The subject's alternative names. There are none if that extension is missing or invalid.
fn alternative_names<'c>(certificate: &'c X509Certificate) -> &'c [GeneralName<'c>] {
    match certificate.subject_alternative_name() {
        Ok(Some(extension)) => &extension.value.general_names,
        Ok(None) | Err(_) => &[],
    }
}

/// Returns what `extract` finds in the first certificate in the file.
fn inspect<T>(
    file: &Path,
    extract: impl FnOnce(&X509Certificate) -> Option<T>,
) -> Result<T, Error> {
    let bytes = std::fs::read(file).map_err(Error::in_file(file))?;
    let mut blocks = Pem::iter_from_buffer(&bytes).map_while(Result::ok);
    if let Some(block) = blocks.find(|block| block.label == "CERTIFICATE")
        && let Ok(certificate) = block.parse_x509()
        && let Some(found) = extract(&certificate)
    {
        return Ok(found);
    }
    Err(Error::File { path: file.into(), cause: FileError::NoCertificate })
}
