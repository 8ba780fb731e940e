//! The token with which a host joins a cluster.
//!
//! Its text is `KIND/ADDRESS,ADDRESS/SECRET/AUTHORITY`, which needs no quoting in a shell.

use std::net::IpAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::certificate::certificate_as_pem;
use crate::error::Error;

const WORKER: &str = "fleet1-worker";
const CONTROL: &str = "fleet1-control";

/// Tells a host where the cluster is and how to recognise it, and gives it the right to join.
pub struct JoinToken {
    /// This only lets a host check itself before it asks. The cluster goes by the secret.
    pub is_for_control: bool,
    /// The control hosts' addresses when the token was made.
    pub controls: Vec<IpAddr>,
    /// The credential that the host shows.
    pub secret: String,
    /// The authority's whole certificate, in PEM, so that the very first connection is verified.
    pub authority: String,
}

impl JoinToken {
    /// Returns the token's text. It fails if the authority's certificate is not PEM.
    pub fn encode(&self) -> Result<String, Error> {
        let kind = if self.is_for_control { CONTROL } else { WORKER };
        let controls: Vec<_> = self.controls.iter().map(IpAddr::to_string).collect();
        let certificate =
            pem::parse(&self.authority).map_err(|error| Error::Malformed(error.to_string()))?;
        let authority = BASE64_URL_SAFE_NO_PAD.encode(certificate.contents());
        Ok(format!("{kind}/{}/{}/{authority}", controls.join(","), self.secret))
    }

    /// Reads a token's text. The error does not quote the token, which is secret.
    pub fn decode(text: &str) -> Result<Self, Error> {
        Self::parse(text.trim()).ok_or_else(|| {
            Error::Malformed(
                "that is not a whole join token; copy all of what `fleetctl join-token` prints"
                    .into(),
            )
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.split('/').collect();
        let [kind @ (WORKER | CONTROL), controls, secret, authority] = parts[..] else {
            return None;
        };
        let controls = controls.split(',').map(|address| address.parse().ok());
        Some(Self {
            is_for_control: kind == CONTROL,
            controls: controls.collect::<Option<_>>()?,
            secret: secret.into(),
            authority: decode_authority(authority)?,
        })
    }
}

/// Returns the certificate in PEM, if it is intact.
fn decode_authority(base64: &str) -> Option<String> {
    let der = BASE64_URL_SAFE_NO_PAD.decode(base64).ok()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
    // The certificate's own signature shows a slip of one character.
    certificate.verify_signature(None).ok()?;
    Some(certificate_as_pem(der))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    fn token() -> JoinToken {
        JoinToken {
            is_for_control: true,
            controls: vec!["10.0.0.1".parse().unwrap(), "fd00::2".parse().unwrap()],
            secret: "join-1.abc".into(),
            authority: Authority::generate().unwrap().certificate,
        }
    }

    #[test]
    fn a_token_is_read_back_with_white_space_around_it() {
        let token = token();
        let read = JoinToken::decode(&format!(" {}\r\n", token.encode().unwrap())).unwrap();
        assert!(read.is_for_control);
        assert_eq!(read.controls, token.controls);
        assert_eq!(read.secret, token.secret);
        assert_eq!(read.authority, token.authority);
    }

    #[test]
    fn a_token_with_a_wrong_character_in_its_certificate_is_refused() {
        let mut text = token().encode().unwrap();
        let at = text.len() - 250;
        let wrong = if text[at..].starts_with('A') { "B" } else { "A" };
        text.replace_range(at..=at, wrong);
        assert!(JoinToken::decode(&text).is_err());
    }

    #[test]
    fn a_token_that_is_cut_short_is_refused_and_not_quoted() {
        let text = token().encode().unwrap();
        for length in 0..text.len() {
            let error = JoinToken::decode(&text[..length]).err().unwrap();
            assert!(!error.to_string().contains("abc"));
        }
    }
}
