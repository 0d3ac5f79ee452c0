//! A PostgreSQL URL, read as libpq reads it.
//!
//! sqlx ignores a parameter that it does not know and logs its value, so it is given only those that it does.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::policy::text::is_among;

const PASSED_ON: &str = "host hostaddr port dbname user password application_name options sslcert ssl-cert sslkey \
                         ssl-key statement-cache-capacity";

/// Without these a connection is no less safe. An encrypted client key fails by itself.
const IGNORED: &str = "connect_timeout client_encoding fallback_application_name keepalives keepalives_idle \
                       keepalives_interval keepalives_count tcp_user_timeout load_balance_hosts krbsrvname gsslib \
                       gssdelegation sslcompression sslnegotiation sslsni sslpassword";

/// Each with its variable, and the values that ask for no more than valetkey does anyway.
const SAFEGUARDS: [(&str, &str, &[&str]); 11] = [
    ("channel_binding", "PGCHANNELBINDING", &["disable", "prefer"]),
    ("gssencmode", "PGGSSENCMODE", &["disable", "prefer"]),
    ("require_auth", "PGREQUIREAUTH", &[]),
    ("requirepeer", "PGREQUIREPEER", &[]),
    ("service", "PGSERVICE", &[]),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", &["TLSv1.3"]),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", "PGSSLCERTMODE", &["allow"]),
    ("sslcrl", "PGSSLCRL", &[]),
    ("sslcrldir", "PGSSLCRLDIR", &[]),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", &["any", "primary", "read-write"]),
];

pub struct Address {
    pub(super) options: PgConnectOptions,
    names_authority: bool,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let hosts = text.split(['/', '?']).nth(2).and_then(|authority| authority.rsplit('@').next());
        ensure!(!hosts.unwrap_or_default().contains(','), "name one host, which leads to the primary, not a list");
        let mut url = Url::parse(text)?;
        // What follows an unescaped `/` or `#` in a password would be taken for something else.
        let stray_at = url.username().is_empty() && url.port().is_some() && url.path().contains('@');
        ensure!(!stray_at && url.fragment().is_none(), "write / # in a password as %2F %23");
        let own = take_own_parameters(&mut url)?;
        let given = |name: &str, variable: &str| {
            own.get(name).cloned().or_else(|| std::env::var(variable).ok()).filter(|value| !value.is_empty())
        };
        for (name, variable, honoured) in SAFEGUARDS {
            if given(name, variable).is_some_and(|value| !honoured.contains(&value.as_str())) {
                bail!(
                    "valetkey cannot honour this {name} (or {variable}), and does not connect with less protection \
                     than was asked for. Remove it; sslmode=verify-full makes sure of the server"
                );
            }
        }
        let required = || std::env::var("PGREQUIRESSL").is_ok_and(|it| it.starts_with('1')).then(|| "require".into());
        let mode = given("sslmode", "PGSSLMODE").or_else(required).map(|mode| mode.parse::<PgSslMode>()).transpose()?;
        Self::with_tls(PgConnectOptions::from_url(&url)?, mode, given("sslrootcert", "PGSSLROOTCERT"))
    }

    fn with_tls(options: PgConnectOptions, mode: Option<PgSslMode>, authority: Option<String>) -> Result<Self> {
        // No number here is a float, and PgBouncer refuses a client that names this setting.
        let options = options.disable_statement_logging().extra_float_digits(None);
        if authority.as_deref() == Some("system") {
            // Anybody can get a certificate from one of those, so the name in it has to count.
            ensure!(matches!(mode, None | Some(PgSslMode::VerifyFull)), "sslrootcert=system needs sslmode=verify-full");
            return Ok(Self { options: options.ssl_mode(PgSslMode::VerifyFull), names_authority: false });
        }
        let usual = || in_home_folder("root.crt");
        let (mode, file) = match (mode.unwrap_or_default(), authority.map(PathBuf::from).or_else(usual)) {
            (PgSslMode::Require, Some(file)) => (PgSslMode::VerifyCa, file),
            (mode @ (PgSslMode::VerifyCa | PgSslMode::VerifyFull), Some(file)) => (mode, file),
            (PgSslMode::VerifyCa, None) => bail!("sslmode=verify-ca needs sslrootcert=FILE; or use verify-full"),
            (mode, _) => return Ok(Self { options: options.ssl_mode(mode), names_authority: false }),
        };
        if let Some(list) = in_home_folder("root.crl") {
            bail!("valetkey cannot honour the list of revoked certificates in {}", list.display());
        }
        let pem = std::fs::read(&file).with_context(|| format!("cannot read sslrootcert {}", file.display()))?;
        Ok(Self { options: options.ssl_mode(mode).ssl_root_cert_from_pem(pem), names_authority: true })
    }

    /// Adds the system's authorities and the operator's, unless the URL names its own.
    pub fn trusting(self, extra_roots_pem: Option<&[u8]>) -> Self {
        if self.names_authority || !matches!(self.options.get_ssl_mode(), PgSslMode::VerifyFull) {
            return self;
        }
        let mut system = rustls_native_certs::load_native_certs().certs;
        // sqlx gives up at a certificate that it cannot use, and a system's store may hold one.
        system.retain(|certificate| rustls::RootCertStore::empty().add(certificate.clone()).is_ok());
        let pem = system
            .iter()
            .map(|der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der)));
        let pem = [pem.collect::<String>().as_bytes(), extra_roots_pem.unwrap_or_default()].concat();
        Self { options: self.options.ssl_root_cert_from_pem(pem), ..self }
    }
}

/// A file that libpq reads without being told to.
fn in_home_folder(name: &str) -> Option<PathBuf> {
    Some(dirs::home_dir()?.join(".postgresql").join(name)).filter(|file| file.exists())
}

/// Leaves in `url` what sqlx reads rightly, and returns the rest under libpq's names.
fn take_own_parameters(url: &mut Url) -> Result<BTreeMap<String, String>> {
    // To libpq a plus is no space.
    let query = url.query().unwrap_or_default().replace('+', "%2B");
    let parameters: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    url.set_query(None);
    // Errors quote these.
    let values = parameters.iter().filter(|(name, _)| !name.ends_with("password")).map(|(_, value)| value.as_str());
    let has_swallowed_password = values.chain([url.path()]).any(|it| it.to_ascii_lowercase().contains("password="));
    ensure!(!has_swallowed_password, "write ? before the first parameter, and & before each further one");
    let may_split_password =
        parameters.iter().any(|(name, value)| name.ends_with("password") || name.contains('@') || value.contains('@'));
    let mut own = BTreeMap::new();
    for (name, value) in parameters {
        match (name.as_str(), value.as_str()) {
            ("sslmode" | "ssl-mode", _) => drop(own.insert("sslmode".into(), value)),
            ("ssl", "true") | ("requiressl", "1") => drop(own.entry("sslmode".into()).or_insert("require".into())),
            ("sslrootcert" | "ssl-root-cert" | "ssl-ca", _) => drop(own.insert("sslrootcert".into(), value)),
            _ if SAFEGUARDS.iter().any(|(safeguard, ..)| *safeguard == name) => drop(own.insert(name, value)),
            _ if is_among(IGNORED, &name) => tracing::warn!("the database URL's {name} has no effect"),
            _ if is_among(PASSED_ON, &name) || name.starts_with("options[") => {
                url.query_pairs_mut().append_pair(&name, &value);
            }
            // After an unescaped `?` or `&` in a password, the name is the rest of it.
            _ if may_split_password => bail!("one of its parameters is unknown; write ? & in a password as %3F %26"),
            _ => bail!("valetkey knows no parameter {name:?}; correct it or remove it"),
        }
    }
    Ok(own)
}
