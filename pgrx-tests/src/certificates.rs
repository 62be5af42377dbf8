//! A private certificate authority, made with the `openssl` program.

use std::path::PathBuf;

use crate::sandbox;

/// The paths of a certificate and its key, which the servers' user can read.
pub struct Certificate {
    pub path: String,
    pub key: String,
}

impl Certificate {
    /// Puts the key under `passphrase`.
    pub fn encrypt_key(&mut self, passphrase: &str) {
        let (encrypted, password) =
            (format!("{}.encrypted", self.key), format!("pass:{passphrase}"));
        let mut openssl = sandbox::command("openssl");
        openssl.args(["pkey", "-aes256", "-in", &self.key, "-out", &encrypted]);
        sandbox::output_of(openssl.args(["-passout", &password]));
        self.key = encrypted;
    }
}

/// One revocation list, as `sslcrl` and as `sslcrldir` take it.
pub struct Revocations {
    pub file: String,
    pub directory: String,
}

pub struct Authority {
    pub root: Certificate,
}

impl Authority {
    pub fn named(name: &str) -> Self {
        Self { root: create(name, &[]) }
    }

    /// `alternative_name` is as openssl writes it: `DNS:localhost` or `IP:127.0.0.1`.
    pub fn issue(&self, common_name: &str, alternative_name: &str) -> Certificate {
        let names = format!("subjectAltName={alternative_name}");
        let signer = ["-CA", &self.root.path, "-CAkey", &self.root.key];
        let extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", &names];
        create(common_name, &[signer, extensions].concat())
    }

    pub fn revoke(&self, certificate: &Certificate) -> Revocations {
        let (office, lists) = (sandbox::new_directory("office"), sandbox::new_directory("lists"));
        let configuration =
            "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\n";
        sandbox::write_file(&office.join("configuration"), configuration);
        sandbox::write_file(&office.join("index"), "");
        let openssl = |arguments: &[&str]| {
            sandbox::output_of(sandbox::command("openssl").current_dir(&office).args(arguments))
        };
        let Certificate { path, key } = &self.root;
        let ca = ["ca", "-config", "configuration", "-cert", path, "-keyfile", key];
        let directory = lists.display().to_string();
        let file = format!("{directory}/list.crl");

        openssl(&[&ca[..], &["-revoke", &certificate.path]].concat());
        openssl(&[&ca[..], &["-gencrl", "-crldays", "2", "-out", &file]].concat());
        openssl(&["rehash", &directory]);
        Revocations { file, directory }
    }
}

fn create(common_name: &str, options: &[&str]) -> Certificate {
    let directory = sandbox::new_directory("certificate");
    let text = |path: PathBuf| path.display().to_string();
    let (path, key) = (text(directory.join("certificate")), text(directory.join("key")));
    let mut openssl = sandbox::command("openssl");
    openssl.args(["req", "-x509", "-nodes", "-days", "2", "-subj", &format!("/CN={common_name}")]);
    openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]);
    sandbox::output_of(openssl.args(["-out", &path, "-keyout", &key]).args(options));
    Certificate { path, key }
}
