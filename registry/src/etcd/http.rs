//! Plain HTTP requests to etcd, for the little that its gRPC API does not offer.

use std::time::Duration;

use fleet_client::Tls;
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;

/// The configuration of a blocking client that trusts and presents what the gRPC client does.
pub(crate) fn configure(
    tls: &Tls,
    timeout: Duration,
) -> Result<ConfigBuilder<AgentScope>, ureq::Error> {
    let mut tls_config = TlsConfig::builder();
    if let Some(authority) = &tls.authority {
        let roots = certificates_in(&authority.read()?)?;
        tls_config = tls_config.root_certs(RootCerts::new_with_certs(&roots));
    }
    if let Some((chain, key)) = &tls.certificate_and_key {
        let chain = certificates_in(&chain.read()?)?;
        let key = PrivateKey::from_pem(&key.read()?)?;
        tls_config = tls_config.client_cert(Some(ClientCert::new_with_certs(&chain, key)));
    }
    let config = Agent::config_builder().timeout_global(Some(timeout)).proxy(None);
    Ok(config.tls_config(tls_config.build()))
}

fn certificates_in(pem: &[u8]) -> Result<Vec<Certificate<'static>>, ureq::Error> {
    let mut certificates = Vec::new();
    for item in parse_pem(pem) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    Ok(certificates)
}
