//! A join token: where the cluster is, how to know it, and a secret. It needs no quoting in a shell.

use std::net::IpAddr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::Error;

const WORKER: &str = "fleet1-worker";
const CONTROL: &str = "fleet1-control";

pub struct JoinToken {
    /// Only so that a host can check itself first. The cluster goes by the secret.
    pub is_for_control: bool,
    pub controls: Vec<IpAddr>,
    pub secret: String,
    /// The whole certificate, in PEM, so that the very first connection is verified.
    pub authority: String,
}

impl JoinToken {
    pub fn encode(&self) -> Result<String, Error> {
        let authority =
            pem::parse(&self.authority).map_err(|error| Error::Malformed(error.to_string()))?;
        let controls: Vec<_> = self.controls.iter().map(IpAddr::to_string).collect();
        Ok([
            if self.is_for_control { CONTROL } else { WORKER },
            &controls.join(","),
            &self.secret,
            &BASE64_URL_SAFE_NO_PAD.encode(authority.contents()),
        ]
        .join("/"))
    }

    /// Its error does not quote the token.
    pub fn decode(text: &str) -> Result<Self, Error> {
        let decode = || {
            let [mark @ (WORKER | CONTROL), controls, secret, authority] =
                text.trim().split('/').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let authority = BASE64_URL_SAFE_NO_PAD.decode(authority).ok()?;
            // Its own signature shows a slip of one character.
            x509_parser::parse_x509_certificate(&authority).ok()?.1.verify_signature(None).ok()?;
            Some(Self {
                is_for_control: mark == CONTROL,
                controls: controls
                    .split(',')
                    .map(|address| address.parse().ok())
                    .collect::<Option<_>>()?,
                secret: secret.into(),
                authority: pem::encode_config(
                    &Pem::new("CERTIFICATE", authority),
                    EncodeConfig::new().set_line_ending(LineEnding::LF),
                ),
            })
        };
        decode().ok_or_else(|| {
            Error::Malformed(
                "that is not a whole join token; copy all of what `fleetctl join-token` prints"
                    .into(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_token_is_read_back_whole_or_not_at_all() {
        let controls = vec!["10.0.0.1".parse().unwrap(), "fd00::2".parse().unwrap()];
        let token = JoinToken {
            is_for_control: true,
            controls,
            secret: "join-1.abc".into(),
            authority: Authority::generate().unwrap().certificate,
        };
        let text = token.encode().unwrap();
        let read = JoinToken::decode(&format!(" {text}\r\n")).unwrap();
        assert_eq!(
            (read.controls, read.secret, read.authority),
            (token.controls, token.secret, token.authority)
        );
        let at = text.len() - 250;
        let slip = if text[at..].starts_with('A') { "B" } else { "A" };
        let mistyped = [&text[..at], slip, &text[at + 1..]].concat();
        assert!(JoinToken::decode(&mistyped).is_err());
        for cut in 0..text.len() {
            assert!(
                JoinToken::decode(&text[..cut])
                    .is_err_and(|error| !error.to_string().contains("abc"))
            );
        }
    }
}
