use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use nix::net::if_::InterfaceFlags;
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

/// A listener on every interface is at each of their addresses, and at loopback if there is no other.
pub fn reachable_at(listener: SocketAddr) -> Vec<SocketAddr> {
    if !listener.ip().is_unspecified() {
        return vec![listener];
    }
    let interfaces = nix::ifaddrs::getifaddrs()
        .into_iter()
        .flatten()
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let ips = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v6 = address
            .as_sockaddr_in6()
            .map(|v6| v6.ip())
            .filter(|ip| listener.is_ipv6() && !ip.is_unicast_link_local());
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or(v6.map(Into::into))
    });
    let (loopback, outward): (Vec<_>, Vec<_>) =
        ips.map(|ip| SocketAddr::new(ip, listener.port())).partition(|at| at.ip().is_loopback());
    if outward.is_empty() { loopback } else { outward }
}
