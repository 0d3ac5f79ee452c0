//! Opens a connection to an address that an admin configured, which may be private.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;
use tower_service::Service;

use super::stream::Stream;
use crate::net;
use crate::policy::text;
use crate::upstream::Failure;

/// With the look-up and the TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A stream whose server has vanished ends after this silence and three unanswered probes.
const PROBE_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Connector(HttpsConnector<HttpConnector>);

impl Connector {
    /// It trusts the system's roots and these, or with `None` nobody. Loading the system's blocks for a while.
    pub fn new(extra_roots: Option<Vec<CertificateDer<'static>>>) -> Result<Self, rustls::Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(Arc::clone(&provider)).with_safe_default_protocol_versions()?;
        let builder = match extra_roots {
            None => builder.with_root_certificates(RootCertStore::empty()),
            Some(roots) => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(Verifier::new_with_extra_roots(roots, provider)?)),
        };
        let mut tls = builder.with_no_client_auth();
        tls.alpn_protocols = vec![b"http/1.1".into()];

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Shared among a name's addresses, so that one which is silent leaves time for the next.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(PROBE_PAUSE));
        tcp.set_keepalive_interval(Some(PROBE_PAUSE));
        tcp.set_keepalive_retries(Some(3));
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(2 * PROBE_PAUSE));
        Ok(Self((tcp, tls).into()))
    }

    pub async fn connect(&self, origin: Uri) -> Result<Stream, Failure> {
        match tokio::time::timeout(CONNECT_TIMEOUT, self.0.clone().call(origin)).await {
            Ok(Ok(socket)) => Ok(Stream::new(socket)),
            Ok(Err(error)) => {
                let kinds = net::causes(&*error).filter_map(|cause| cause.downcast_ref::<std::io::Error>());
                let timed_out = kinds.map(std::io::Error::kind).any(|kind| kind == std::io::ErrorKind::TimedOut);
                Err(Failure::Unreachable { cause: cause_of(&*error), timed_out })
            }
            Err(_) => Err(Failure::Unreachable { cause: "the connection timed out".into(), timed_out: true }),
        }
    }
}

/// The innermost, cut to length.
pub fn cause_of(error: &(dyn Error + 'static)) -> String {
    text::excerpt(&net::causes(error).last().map(ToString::to_string).unwrap_or_default(), 200)
}
