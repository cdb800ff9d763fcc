use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tracing::warn;

/// The listener does not block, and queues as many callers as the kernel allows.
pub fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    socket2::SockRef::from(&listener).listen(libc::SOMAXCONN)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// How many connections one kind of caller may have, so that descriptors are left for the others.
pub fn descriptor_share(most: usize) -> usize {
    crate::sys::open_files::soft_limit().map_or(most, |limit| most.min(limit as usize / 4))
}

/// The next connection. Running out of descriptors pauses a listener, and does not end it.
pub async fn accepted<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
