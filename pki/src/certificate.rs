//! Reads facts from certificates.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use fleet_model::MachineId;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;
use x509_parser::time::ASN1Time;

use crate::error::{Error, FileError};
use crate::names::{CONTROL_NAME, machine_in};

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
        Some(Self {
            machine,
            public_key: certificate.public_key().raw.to_vec(),
            is_control: names.contains(&GeneralName::DNSName(CONTROL_NAME)),
        })
    }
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
