//! Keeps other users away from libpmix.
//!
//! libpmix listens on loopback TCP, believes the uid that a client states, and hangs on a client that
//! says nothing or the wrong thing. It has no hook for vetting connections. So this binary defines
//! `accept`, which libpmix then calls in place of the C library's, and asks the kernel who is calling.
//! Rust's own listeners use `accept4`, and never come here.

#![expect(unsafe_code)]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use socket2::SockRef;

/// The ranks' connections. They are libpmix's, and may have been closed since.
static ADMITTED: Mutex<Vec<c_int>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
unsafe extern "C" fn accept(
    listener: c_int,
    address: *mut libc::sockaddr,
    length: *mut libc::socklen_t,
) -> c_int {
    // SAFETY: the caller's arguments are passed on unchanged, and the new descriptor has no other owner.
    let connection = unsafe {
        match libc::accept4(listener, address, length, libc::SOCK_CLOEXEC) {
            ..0 => return -1,
            connection => OwnedFd::from_raw_fd(connection),
        }
    };
    if !is_own_user(connection.as_fd()) {
        // An error could make libpmix stop listening. A connection that has ended, it merely closes.
        return UnixStream::pair().map_or(-1, |(ended, _)| ended.into_raw_fd());
    }
    let _ = SockRef::from(&connection).set_tcp_nodelay(true);
    let connection = connection.into_raw_fd();
    if let Ok(mut admitted) = ADMITTED.lock()
        && !admitted.contains(&connection)
    {
        admitted.push(connection);
    }
    connection
}

/// Whether libraries that are loaded from now on get the `accept` above.
pub fn is_in_place() -> bool {
    // SAFETY: it only looks a name up.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"accept".as_ptr()) };
    // SAFETY: as above.
    found != unsafe { libc::dlsym(libc::RTLD_NEXT, c"accept".as_ptr()) }
        && !std::hint::black_box(accept as *const ()).is_null()
}

pub fn hurry_acknowledgements() {
    let on: c_int = 1;
    for &connection in ADMITTED.lock().iter().flat_map(|admitted| admitted.iter()) {
        // SAFETY: the option is a plain integer. On a number that has been closed or reused, the call
        // fails or sends one acknowledgement early.
        unsafe {
            libc::setsockopt(
                connection,
                libc::IPPROTO_TCP,
                libc::TCP_QUICKACK,
                (&raw const on).cast(),
                size_of::<c_int>() as u32,
            )
        };
    }
}

pub fn is_own_user(connection: BorrowedFd<'_>) -> bool {
    let socket = SockRef::from(&connection);
    let ends = || socket.peer_addr().ok()?.as_socket().zip(socket.local_addr().ok()?.as_socket());
    ends().and_then(|(theirs, ours)| owner(theirs, ours)) == Some(nix::unistd::geteuid().as_raw())
}

/// The user whose socket on this machine connects `from` to `to`. See sock_diag(7).
fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const HEADER: usize = 16;
    const REQUEST: usize = HEADER + 56;
    let ip = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let request: [&[u8]; 12] = [
        // nlmsghdr: length, type, flags, sequence and port.
        &(REQUEST as u32).to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        // inet_diag_req_v2: family, protocol, no extensions, any state.
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &[0xff; 4],
        // inet_diag_sockid: ports, addresses, any interface, no cookie.
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &ip(from),
        &ip(to),
        &[0; 4],
        &[0xff; 8],
    ];
    let kernel = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )
    .ok()?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut reply = [0; 1024];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;

    // inet_diag_msg. A socket that its owner has closed has no inode, and claims to be root's. And for
    // one that is gone, the kernel answers with whichever listener has taken its port.
    let word = |at: usize| reply[HEADER + at..].first_chunk().copied().map(u32::from_ne_bytes);
    let (state, uid, inode) = (reply[HEADER + 1], word(64)?, word(68)?);
    const ESTABLISHED: u8 = 1;
    (reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && state == ESTABLISHED && inode != 0).then_some(uid)
}
