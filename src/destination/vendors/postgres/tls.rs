//! `sslmode` and `sslrootcert`, with libpq's meanings.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::base::error::{Error, Result};
use crate::destination::vendors::Address;

pub struct Tls {
    /// The mode to connect with, and the mode to fall back to if the server refuses the first.
    pub attempts: (SslMode, Option<SslMode>),
    trust: Trust,
    checks_name: bool,
    /// Made on first use, since loading the system's certificates would slow start-up.
    connector: OnceLock<Result<MakeRustlsConnect>>,
}

enum Trust {
    Anyone,
    System,
    File(Vec<CertificateDer<'static>>),
}

impl Tls {
    pub fn new(address: &Address, host: &str) -> Result<Self> {
        let root = address.option("sslrootcert");
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let default = if is_loopback && root.is_none() { "prefer" } else { "verify-full" };
        let mode = address.option("sslmode").unwrap_or(default);
        let attempts = match mode {
            "disable" => (SslMode::Disable, None),
            "allow" => (SslMode::Disable, Some(SslMode::Require)),
            "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
            "require" | "verify-ca" | "verify-full" => (SslMode::Require, None),
            _ => {
                return Err(address.wrong(
                    "takes disable, allow, prefer, require, verify-ca or verify-full for `sslmode`",
                ));
            }
        };
        let trust = match (mode, root) {
            ("verify-full", None | Some("system")) => Trust::System,
            // Anyone can get a certificate from a public authority, for a name of their own.
            ("verify-ca", None) | (_, Some("system")) => {
                let problem = "needs sslmode=verify-full, or a file for `sslrootcert`";
                return Err(address.wrong(problem));
            }
            ("disable", Some(_)) => {
                tracing::warn!("`sslrootcert` has no effect with sslmode=disable");
                Trust::Anyone
            }
            (_, Some(path)) => Trust::File(read_certificates(path).ok_or_else(|| {
                address
                    .wrong(&format!("has the `sslrootcert` {path:?}, which is not a readable file of PEM certificates"))
            })?),
            (_, None) => Trust::Anyone,
        };
        Ok(Self { attempts, trust, checks_name: mode == "verify-full", connector: OnceLock::new() })
    }

    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        self.connector.get_or_init(|| self.build()).clone()
    }

    fn build(&self) -> Result<MakeRustlsConnect> {
        let certificates = match &self.trust {
            Trust::Anyone => None,
            Trust::System => Some(rustls_native_certs::load_native_certs().certs),
            Trust::File(certificates) => Some(certificates.clone()),
        };
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(certificates.iter().flatten().cloned());
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier =
            Verifier { certificates, authorities, checks_name: self.checks_name, algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::fatal(format!("TLS cannot be set up: {error}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
    }
}

fn read_certificates(path: &str) -> Option<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path).ok()?.collect::<Result<Vec<_>, _>>();
    certificates.ok().filter(|certificates| !certificates.is_empty())
}

/// A certificate verifier with optional checks, since rustls's own always checks both the chain and the name.
#[derive(Debug)]
struct Verifier {
    /// `None` to trust any server.
    certificates: Option<Vec<CertificateDer<'static>>>,
    authorities: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(server)?;
        // A certificate that is itself listed as trusted, such as a self-signed one, needs no chain.
        if self.certificates.as_ref().is_some_and(|trusted| !trusted.contains(server)) {
            let (roots, algorithms) = (&self.authorities, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
