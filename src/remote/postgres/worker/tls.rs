//! TLS with libpq's modes and options, on the OpenSSL that the server itself uses.

use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use openssl::pkey::PKey;
use openssl::ssl::{
    SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion,
};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::TlsConnector;

use crate::connection::Options;

pub type Failure = Box<dyn Error + Send + Sync>;

/// OpenSSL is set up only once a server offers TLS: that takes longer than a small load.
#[derive(Clone)]
pub struct Tls {
    options: Arc<Options>,
    connector: Arc<OnceLock<Result<SslConnector, String>>>,
}

impl Tls {
    pub fn new(options: &Options) -> Self {
        Self { options: Arc::new(options.clone()), connector: Arc::default() }
    }

    pub fn is_required(&self) -> bool {
        self.checks_host() || matches!(self.options.get("sslmode"), Some("require" | "verify-ca"))
    }

    fn trusts_system(&self) -> bool {
        self.options.get("sslrootcert") == Some("system")
    }

    /// Anyone can get a certificate from a public authority, so those count only with the name.
    fn checks_host(&self) -> bool {
        self.options.get("sslmode") == Some("verify-full") || self.trusts_system()
    }

    fn build(&self) -> Result<SslConnector, Failure> {
        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(
            self.version("ssl_min_protocol_version").unwrap_or(SslVersion::TLS1_2),
        ))?;
        builder.set_max_proto_version(self.version("ssl_max_protocol_version"))?;
        if !self.trusts_system() {
            self.set_roots(&mut builder)?;
        }
        if let Some(certificate) = self.options.get("sslcert") {
            builder
                .set_certificate_chain_file(certificate)
                .map_err(|error| format!("sslcert {certificate}: {error}"))?;
            let path = self.options.get("sslkey").unwrap_or(certificate);
            let pem = std::fs::read(path).map_err(|error| format!("sslkey {path}: {error}"))?;
            let passphrase = self.options.get("sslpassword").unwrap_or_default();
            let key = PKey::private_key_from_pem_passphrase(&pem, passphrase.as_bytes());
            builder.set_private_key(&*key.map_err(|error| format!("sslkey {path}: {error}"))?)?;
        }
        Ok(builder.build())
    }

    /// As in libpq, a root certificate is used in every mode, and needed in the verify modes.
    fn set_roots(&self, builder: &mut SslConnectorBuilder) -> Result<(), Failure> {
        let default = || {
            std::env::home_dir()
                .map(|home| home.join(".postgresql/root.crt"))
                .filter(|path| path.exists())
        };
        let Some(roots) = self.options.get("sslrootcert").map(PathBuf::from).or_else(default)
        else {
            if self.options.get("sslmode").is_some_and(|mode| mode.starts_with("verify")) {
                return Err("this sslmode needs the option sslrootcert: a file, or 'system'".into());
            }
            builder.set_verify(SslVerifyMode::NONE);
            return Ok(());
        };
        let mut store = X509StoreBuilder::new()?;
        let files = store.add_lookup(X509Lookup::file())?;
        files
            .load_cert_file(&roots, SslFiletype::PEM)
            .map_err(|error| format!("sslrootcert {}: {error}", roots.display()))?;
        if let Some(list) = self.options.get("sslcrl") {
            files
                .load_crl_file(list, SslFiletype::PEM)
                .map_err(|error| format!("sslcrl {list}: {error}"))?;
        }
        if let Some(directory) = self.options.get("sslcrldir") {
            store.add_lookup(X509Lookup::hash_dir())?.add_dir(directory, SslFiletype::PEM)?;
        }
        if self.options.get("sslcrl").or(self.options.get("sslcrldir")).is_some() {
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        builder.set_cert_store(store.build());
        Ok(())
    }

    fn version(&self, option: &str) -> Option<SslVersion> {
        Some(match self.options.get(option)? {
            "TLSv1" => SslVersion::TLS1,
            "TLSv1.1" => SslVersion::TLS1_1,
            "TLSv1.2" => SslVersion::TLS1_2,
            _ => SslVersion::TLS1_3,
        })
    }

    /// What is wrong with the files and options here, once a server has offered TLS.
    pub fn misconfiguration(&self) -> Option<&str> {
        self.connector.get()?.as_ref().err().map(String::as_str)
    }

    pub fn connector(&self, host: &str) -> Result<TlsConnector, Failure> {
        let connector =
            self.connector.get_or_init(|| self.build().map_err(|error| error.to_string()));
        let settings = connector.as_ref().map_err(String::clone)?.configure()?;
        let settings = settings
            .verify_hostname(self.checks_host())
            .use_server_name_indication(self.options.flag("sslsni").unwrap_or(true));
        Ok(TlsConnector::new(settings, host))
    }
}
