//! The exchange that opens a connection: the preamble, a length and one message, each way.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fairing_messages::greeting::MAX_GREETING;
use fairing_messages::{codec, frame};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// For connecting, the TLS handshake and the greeting together.
const WITHIN: Duration = Duration::from_secs(10);

pub async fn in_time<T>(opening: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(WITHIN, opening)
        .await
        .ok()
        .with_context(|| format!("no answer within {} s", WITHIN.as_secs()))?
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    let body = codec::encode(message);
    stream.write_all(&[&frame::preamble()[..], &(body.len() as u32).to_le_bytes(), &body].concat()).await?;
    Ok(stream.flush().await?)
}

pub async fn receive<M: DeserializeOwned>(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<M> {
    let mut preamble = [0; frame::PREAMBLE_LEN];
    stream.read_exact(&mut preamble).await?;
    if let Err(mismatch) = frame::check_preamble(preamble) {
        // So that the other side, too, can name both versions.
        let _ = send(stream, &()).await;
        return Err(mismatch.into());
    }
    let size = stream.read_u32_le().await? as usize;
    ensure!(size <= MAX_GREETING, "a greeting of {size} bytes");
    let mut body = vec![0; size];
    stream.read_exact(&mut body).await?;
    Ok(codec::decode(&body)?)
}
