//! Judges the certificates that this daemon relies on.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use fleet_pki::Validity;
use fleet_proto::v1::Finding;

use super::check::Check;

/// How long before its end a certificate that nothing renews gets a warning.
const NOTICE_SECONDS: u64 = 30 * 24 * 60 * 60;

/// A certificate that this daemon relies on.
pub(crate) struct CertificateFile {
    pub kind: CertificateKind,
    pub path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CertificateKind {
    /// The authority by which etcd is trusted.
    Authority,
    /// The certificate that this host shows to etcd.
    Host,
    /// The certificate of this control host's etcd member.
    Etcd,
    /// The certificate that `api_certfile` names.
    Api,
}

impl CertificateKind {
    /// The value of its label in the metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::Host => "host",
            Self::Etcd => "etcd",
            Self::Api => "api",
        }
    }
}

/// Who replaces a certificate before it expires.
#[derive(Clone, Copy)]
pub(super) enum RenewedBy {
    Daemon,
    Operator,
}

pub(super) fn check_certificate(
    path: &Path,
    validity: Result<Validity, fleet_pki::Error>,
    renewed_by: RenewedBy,
    now: u64,
) -> Finding {
    let advice = match renewed_by {
        RenewedBy::Daemon => "See `journalctl --unit fleet` for why it is not renewed",
        RenewedBy::Operator => "Replace the file; no restart is needed",
    };
    let validity = match validity {
        Ok(validity) => validity,
        Err(error) => return Check::CERTIFICATES.problem(error.to_string(), advice),
    };
    let warn_from = match renewed_by {
        // The daemon has had half of the time that it has for renewing.
        RenewedBy::Daemon => validity.renewal().midpoint(validity.until),
        RenewedBy::Operator => validity.until.saturating_sub(NOTICE_SECONDS),
    };
    let path = path.display();
    let end = format_time(validity.until);
    if now >= validity.until {
        Check::CERTIFICATES.problem(format!("{path} expired at {end}"), advice)
    } else if now >= warn_from {
        Check::CERTIFICATES.warning(format!("{path} expires at {end}"), advice)
    } else {
        Check::CERTIFICATES.ok(format!("{path} lasts until {end}"))
    }
}

/// Formats seconds since 1970 in RFC 3339, which has no year after 9999.
pub(super) fn format_time(seconds: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799;
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

#[cfg(test)]
mod tests {
    use fleet_proto::v1::finding::Level;

    use super::*;

    /// The level of the finding on that day, for a certificate that lasts 200 days.
    fn level_on(day: u64, renewed_by: RenewedBy) -> Level {
        const DAY: u64 = 24 * 60 * 60;
        let validity = Validity { from: 0, until: 200 * DAY };
        check_certificate(Path::new("a.pem"), Ok(validity), renewed_by, day * DAY).level()
    }

    #[test]
    fn a_certificate_that_the_daemon_renews_gets_a_warning_once_that_is_overdue() {
        assert_eq!(level_on(149, RenewedBy::Daemon), Level::Ok);
        assert_eq!(level_on(151, RenewedBy::Daemon), Level::Warning);
        assert_eq!(level_on(200, RenewedBy::Daemon), Level::Problem);
    }

    #[test]
    fn any_other_certificate_gets_a_warning_once_its_end_is_near() {
        assert_eq!(level_on(169, RenewedBy::Operator), Level::Ok);
        assert_eq!(level_on(171, RenewedBy::Operator), Level::Warning);
        assert_eq!(level_on(200, RenewedBy::Operator), Level::Problem);
    }
}
