//! A host's keys and certificates, and what it must remember to find its cluster again.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use fairing_actors::store::timestamp;
use fairing_messages::greeting::{Grant, Revocation};
use fairing_messages::{HostName, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;

use crate::home::{self, Home};

static ALGORITHM: &SignatureAlgorithm = &PKCS_ECDSA_P256_SHA256;
/// An uncompressed point on that curve.
pub const PUBLIC_KEY_LEN: usize = 65;
/// Renewal comes after this part of a lifetime, which leaves the rest for outages and clocks that run ahead.
const RENEWALS_PER_LIFETIME: u32 = 3;
const LONGEST_LIFETIME: Duration = Duration::from_secs(1000 * 366 * 86_400);

/// Keys are PKCS #8 and certificates X.509, both in DER.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub name: HostName,
    pub key: Vec<u8>,
    pub certificate: Vec<u8>,
    /// By this host's clock. At any other time the certificate is due for renewal.
    pub fresh: Range<Timestamp>,
    pub authority: Vec<u8>,
    /// Only the manager has it.
    pub authority_key: Option<Vec<u8>>,
    pub manager: HostName,
    pub manager_addresses: Vec<SocketAddr>,
    /// Where the manager listened last, since that is where its hosts will look for it.
    pub listen: Option<SocketAddr>,
    /// As last given, so that a login host stays one.
    pub slots: Option<u32>,
    /// Kept here so that they hold while the manager is away.
    pub revoked: Vec<Revocation>,
}

impl Identity {
    /// Makes a new cluster's CA, and its manager, whose certificate lasts until an agent first renews it.
    pub fn found(name: HostName) -> Result<Self> {
        let (authority_key, key) = (new_key()?, new_key()?);
        let mut identity = Self {
            key: key.serialize_der(),
            certificate: Vec::new(),
            authority: authority_params().self_signed(&authority_key)?.der().to_vec(),
            authority_key: Some(authority_key.serialize_der()),
            manager: name.clone(),
            manager_addresses: Vec::new(),
            listen: None,
            slots: None,
            fresh: Range::default(),
            revoked: Vec::new(),
            name,
        };
        identity.certificate =
            identity.certify(&identity.name, key.der_bytes(), LONGEST_LIFETIME)?.certificate;
        Ok(identity)
    }

    pub fn is_manager(&self) -> bool {
        self.authority_key.is_some()
    }

    pub fn public_key(&self) -> Result<Vec<u8>> {
        Ok(KeyPair::try_from(self.key.as_slice())?.der_bytes().to_vec())
    }

    /// Signs a certificate for a host. Nothing in it but the key comes from the applicant.
    pub fn certify(&self, name: &HostName, public_key: &[u8], lifetime: Duration) -> Result<Grant> {
        let signing_key =
            KeyPair::try_from(self.authority_key.as_deref().context("only the manager admits hosts")?)?;
        let mut params = CertificateParams::new([server_name(name)?.to_str().into_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name.as_str());
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        // `not_before` stays far in the past, so a clock that is behind does no harm.
        params.not_after = OffsetDateTime::now_utc() + lifetime.min(LONGEST_LIFETIME);
        let signed = params.signed_by(&HostKey(public_key), &Issuer::new(authority_params(), signing_key))?;
        Ok(Grant { certificate: signed.der().to_vec(), renew_after: lifetime / RENEWALS_PER_LIFETIME })
    }

    pub fn adopt(&mut self, Grant { certificate, renew_after }: Grant) {
        let now = timestamp();
        (self.certificate, self.fresh) = (certificate, now..now.after(renew_after));
    }

    pub fn until_renewal(&self) -> Duration {
        let now = timestamp();
        Duration::from_millis(if self.fresh.contains(&now) { self.fresh.end.0 - now.0 } else { 0 })
    }

    pub fn path(home: &Home) -> PathBuf {
        home.private().join("identity.json")
    }

    pub fn load(home: &Home) -> Result<Option<Self>> {
        let path = Self::path(home);
        let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?);
        path.exists().then(read).transpose().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save(&self, home: &Home) -> Result<()> {
        home::write_file(&Self::path(home), &serde_json::to_vec(self)?, 0o600)
    }
}

/// The name in a host's certificate. It is never looked up.
pub fn server_name(host: &HostName) -> Result<ServerName<'static>> {
    Ok(ServerName::try_from(format!("{host}.fairing.invalid"))?)
}

/// The key in a certificate's SubjectPublicKeyInfo, if it is of the kind that hosts have.
pub fn public_key_in(info: &[u8]) -> Option<&[u8]> {
    let key = info.last_chunk::<PUBLIC_KEY_LEN>()?;
    (HostKey(key).subject_public_key_info() == info).then_some(key)
}

pub fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(ALGORITHM)?)
}

pub fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "Fairing cluster CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

struct HostKey<'a>(&'a [u8]);

impl PublicKeyData for HostKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}
