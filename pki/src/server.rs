//! The API's side of TLS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::error::{Error, FileError};

/// The files, all in PEM, with which the API is served over TLS.
#[derive(Clone)]
pub struct ServerFiles {
    /// The server's certificate, and any that lead from it to its authority.
    pub certificate: PathBuf,
    /// The server's private key.
    pub key: PathBuf,
    /// The authority of the certificates that other daemons may show. With none, no client is asked
    /// for a certificate.
    pub authority: Option<PathBuf>,
    /// More certificates to show, if this file exists. They lead to earlier authorities.
    pub links: Option<PathBuf>,
}

impl ServerFiles {
    /// Reads the files. It is called for each connection, which so gets the latest certificate.
    pub fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = match &self.authority {
            Some(file) => client_verifier(file, provider.clone()).map_err(Error::in_file(file))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut chain = read_chain(&self.certificate).map_err(Error::in_file(&self.certificate))?;
        if let Some(file) = self.links.as_ref().filter(|file| file.exists()) {
            chain.extend(read_chain(file).map_err(Error::in_file(file))?);
        }
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(Error::in_file(&self.key))?;

        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::in_file(&self.certificate))?;
        let mut config = builder
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(Error::in_file(&self.certificate))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

/// Verifies a client's certificate if it shows one. Operators and joining hosts have tokens instead.
fn client_verifier(
    authority: &Path,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, FileError> {
    let mut roots = RootCertStore::empty();
    for certificate in read_chain(authority)? {
        roots.add(certificate)?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    Ok(builder.allow_unauthenticated().build()?)
}

fn read_chain(file: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    let chain: Result<_, _> = CertificateDer::pem_file_iter(file)?.collect();
    Ok(chain?)
}
