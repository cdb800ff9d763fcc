//! A join token as text.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fairing_messages::request::Token;

const PREFIX: &str = "fairing-token";

/// `fairing-token/MANAGER/ADDRESS,.../FINGERPRINT/SECRET`
pub fn to_text(token: &Token) -> String {
    let addresses: Vec<String> = token.addresses.iter().map(ToString::to_string).collect();
    let (authority, secret) = (URL_SAFE_NO_PAD.encode(token.authority), URL_SAFE_NO_PAD.encode(token.secret));
    format!("{PREFIX}/{}/{}/{authority}/{secret}", token.manager, addresses.join(","))
}

/// White space does not count, so a token that a mail program has wrapped still works.
pub(crate) fn read(path: &Path) -> Result<Token> {
    let text: String = crate::config::read_text(path)?.split_whitespace().collect();
    parse(&text).with_context(|| {
        format!("{} does not hold a join token; make one with `fairing token`", path.display())
    })
}

pub(crate) fn parse(text: &str) -> Option<Token> {
    let [PREFIX, manager, addresses, authority, secret] = text.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Token {
        manager: manager.parse().ok()?,
        addresses: addresses.split(',').map(str::parse).collect::<Result<_, _>>().ok()?,
        authority: URL_SAFE_NO_PAD.decode(authority).ok()?.try_into().ok()?,
        secret: URL_SAFE_NO_PAD.decode(secret).ok()?.try_into().ok()?,
    })
}
