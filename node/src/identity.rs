//! A host's keys and certificates, and what it must remember to find its cluster again.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fairing_messages::HostName;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::home::{self, Home};

static ALGORITHM: &SignatureAlgorithm = &PKCS_ECDSA_P256_SHA256;

/// Keys are PKCS #8 and certificates X.509, both in DER.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub name: HostName,
    pub key: Vec<u8>,
    pub certificate: Vec<u8>,
    pub authority: Vec<u8>,
    /// Only the manager has it.
    pub authority_key: Option<Vec<u8>>,
    pub manager: HostName,
    pub manager_addresses: Vec<SocketAddr>,
    /// Where the manager listened last, since that is where its hosts will look for it.
    pub listen: Option<SocketAddr>,
    /// As last given, so that a login host stays one.
    pub slots: Option<u32>,
}

impl Identity {
    /// Makes a new cluster's CA, and its manager.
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
            name,
        };
        identity.certificate = identity.certify(&identity.name, key.der_bytes())?;
        Ok(identity)
    }

    pub fn is_manager(&self) -> bool {
        self.authority_key.is_some()
    }

    pub fn public_key(&self) -> Result<Vec<u8>> {
        Ok(KeyPair::try_from(self.key.as_slice())?.der_bytes().to_vec())
    }

    /// Signs a certificate for a host. Nothing in it but the key comes from the applicant.
    pub fn certify(&self, name: &HostName, public_key: &[u8]) -> Result<Vec<u8>> {
        let signing_key =
            KeyPair::try_from(self.authority_key.as_deref().context("only the manager admits hosts")?)?;
        let mut params = CertificateParams::new([server_name(name)?.to_str().into_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name.as_str());
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params
            .signed_by(&HostKey(public_key), &Issuer::new(authority_params(), signing_key))?
            .der()
            .to_vec())
    }

    fn path(home: &Home) -> PathBuf {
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
