//! The dashboard's certificate: the operator's, or one that the node signs itself.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use ring::digest::{SHA256, digest};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::folder::host_name;
use crate::stored_file;

const CERTIFICATE_FILE: &str = "web-certificate.pem";
const KEY_FILE: &str = "web-key.pem";
const FILE_BYTES_MAX: u64 = 1 << 20;

/// The options that go with `--web`.
#[derive(clap::Args)]
pub struct WebTls {
    /// Serve the dashboard over TLS, with a self-signed certificate unless --web-cert names one
    #[arg(long, requires = "web")]
    web_tls: bool,
    /// Serve it over TLS with this certificate, in PEM and followed by its chain
    #[arg(long, value_name = "FILE", requires = "web")]
    web_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM [default: the one in the certificate's file]
    #[arg(long, value_name = "FILE", requires = "web_cert")]
    web_key: Option<PathBuf>,
}

pub enum Protection {
    Plain,
    SelfSigned,
    Given(Certificate),
}

pub struct Certificate {
    pub config: Arc<ServerConfig>,
    /// Its SHA-256, as `openssl x509 -fingerprint` writes it.
    pub fingerprint: String,
}

impl WebTls {
    pub(crate) fn read(&self) -> anyhow::Result<Protection> {
        Ok(match &self.web_cert {
            Some(file) => Protection::Given(Certificate::read(file, self.web_key.as_ref().unwrap_or(file))?),
            None if self.web_tls => Protection::SelfSigned,
            None => Protection::Plain,
        })
    }
}

impl Certificate {
    /// The one that is kept in `dir`, or a new one for this host and these addresses.
    pub fn self_signed(dir: &Path, addresses: impl Iterator<Item = IpAddr>) -> anyhow::Result<Self> {
        let (file, key_file) = (dir.join(CERTIFICATE_FILE), dir.join(KEY_FILE));
        if !file.exists() {
            let (certificate, key) = sign(addresses).context("cannot make a certificate")?;
            // The certificate comes last, so it is never there without its key.
            for (path, text) in [(&key_file, key), (&file, certificate)] {
                stored_file::replace(path, &[text.as_bytes()])
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Self::read(&file, &key_file)
            .map_err(|error| anyhow!("{error:#}; remove {} to get a new certificate", file.display()))
    }

    fn read(file: &Path, key_file: &Path) -> anyhow::Result<Self> {
        let (shown, key_shown) = (file.display(), key_file.display());
        let (text, key_text) = (read_text(file)?, read_text(key_file)?);
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let chain = chain.map_err(|_| anyhow!("{shown} is cut short, or is not valid PEM"))?;
        let own = chain.first().with_context(|| {
            format!("{shown} has no certificate in PEM, which begins with `-----BEGIN CERTIFICATE-----`")
        })?;
        let pairs = Vec::from_iter(digest(&SHA256, own).as_ref().iter().map(|byte| format!("{byte:02X}")));
        ensure!(
            !["ENCRYPTED PRIVATE KEY-", "Proc-Type: 4,ENCRYPTED"].iter().any(|mark| key_text.contains(mark)),
            "the key in {key_shown} has a passphrase; `openssl pkey -in OLD -out NEW` writes it without"
        );
        let key = PrivateKeyDer::from_pem_slice(key_text.as_bytes()).map_err(|_| {
            anyhow!("{key_shown} has no whole private key in PEM; --web-key names the key's file")
        })?;
        #[expect(deprecated, reason = "the other provider is a large C library")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let config = config.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("the key in {key_shown} is not that of the first certificate in {shown}")
            }
            error => anyhow!("cannot use the certificate in {shown} with the key in {key_shown}: {error}"),
        })?;
        Ok(Self { config: config.into(), fingerprint: pairs.join(":") })
    }
}

/// Gives a certificate and its key, in PEM.
fn sign(addresses: impl Iterator<Item = IpAddr>) -> Result<(String, String), rcgen::Error> {
    let addresses = addresses.chain([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    let names = addresses.map(|address| address.to_string()).chain(["localhost".to_owned(), host_name()]);
    let mut names = Vec::from_iter(names.filter(|name| name.is_ascii()));
    names.sort();
    names.dedup();
    let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "RiDE dashboard");
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

/// Each block is put on lines of its own. Files that were joined may have byte-order marks within, or lack a line's end.
fn read_text(file: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", file.display()))?;
    let text = String::from_utf8_lossy(&bytes).replace("-----BEGIN ", "\n-----BEGIN ");
    Ok(text.lines().flat_map(|line| [line.trim_end_matches('\u{feff}').trim(), "\n"]).collect())
}
