//! Calls from libpmix. They come on its own thread, and are queued for the step server's.

#![expect(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use fairing_messages::IndexSet;

use crate::sys::Doorbell;

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const ERROR: Self = Self(-1);
    pub const TIMEOUT: Self = Self(-24);
    pub const BAD_PARAMETER: Self = Self(-27);
    pub const NOT_FOUND: Self = Self(-46);
    pub const NOT_SUPPORTED: Self = Self(-47);
    pub const DONE_AT_ONCE: Self = Self(-157);
}

const ALL_RANKS: u32 = u32::MAX - 1;

/// `pmix_proc_t`.
#[repr(C)]
pub struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

impl Proc {
    pub fn new(namespace: &CStr, rank: u32) -> Self {
        let mut name = Self { namespace: [0; 256], rank };
        name.namespace[..namespace.count_bytes()].copy_from_slice(namespace.to_bytes());
        name
    }

    fn is_ours(&self) -> bool {
        QUEUE.get().is_some_and(|queue| CStr::from_bytes_until_nul(&self.namespace) == Ok(&queue.namespace))
    }
}

/// `pmix_info_t`, with its value's union read as an integer.
#[repr(C)]
struct Info {
    key: [u8; 512],
    directives: u64,
    kind: u64,
    integer: c_int,
    rest: [u32; 5],
}

const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Info>() == 552);

type Release = unsafe extern "C" fn(*mut c_void);
type DataReady = unsafe extern "C" fn(Status, *const u8, usize, *mut c_void, Option<Release>, *mut c_void);
pub type LookUpDone = unsafe extern "C" fn(Status, *const u8, usize, *mut c_void);
type Opaque = *mut c_void;

/// `pmix_server_module_t`. It grows with each version. libpmix answers "not supported" for every null.
#[repr(C)]
pub struct Module {
    client_connected: unsafe extern "C" fn(&Proc, Opaque, Opaque, Opaque) -> Status,
    client_finalized: unsafe extern "C" fn(&Proc, Opaque, Opaque, Opaque) -> Status,
    abort: unsafe extern "C" fn(&Proc, Opaque, c_int, Opaque, Opaque, usize, Opaque, Opaque) -> Status,
    fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        *mut u8,
        usize,
        DataReady,
        Opaque,
    ) -> Status,
    direct_modex: unsafe extern "C" fn(&Proc, *const Info, usize, DataReady, Opaque) -> Status,
    unserved: [usize; 123],
}

pub static MODULE: Module =
    Module { client_connected, client_finalized, abort, fence, direct_modex, unserved: [0; 123] };

pub enum Upcall {
    Connected(u32),
    Finalized(u32),
    Aborted {
        rank: u32,
        code: i32,
    },
    /// Without ranks, it is over all of them.
    Fence {
        ranks: Option<IndexSet>,
        data: Bytes,
        timeout: Option<Duration>,
        /// A local rank has hung up instead of arriving.
        is_partial: bool,
        reply: Reply,
    },
    Fetch {
        rank: u32,
        reply: Reply,
    },
    LookedUp {
        rank: u32,
        data: Option<Bytes>,
    },
}

/// The right to answer one upcall.
pub struct Reply(DataReady, Opaque);

// SAFETY: libpmix allows the callback on any thread, and moves the work to its own.
unsafe impl Send for Reply {}

impl Reply {
    /// The data is not copied. It is let go when libpmix has finished with it.
    pub fn send(self, result: Result<Bytes, Status>) {
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: this is the box from below, and libpmix releases it once.
            drop(unsafe { Box::from_raw(data.cast::<Bytes>()) });
        }
        let (status, data) =
            result.map_or_else(|status| (status, Bytes::new()), |data| (Status::SUCCESS, data));
        let (start, len) = (if data.is_empty() { std::ptr::null() } else { data.as_ptr() }, data.len());
        // SAFETY: a reply is used once, and the box keeps the bytes alive until `release`.
        unsafe { (self.0)(status, start, len, self.1, Some(release), Box::into_raw(Box::new(data)).cast()) }
    }
}

struct Queue {
    namespace: CString,
    upcalls: Sender<Upcall>,
    doorbell: Doorbell,
}

static QUEUE: OnceLock<Queue> = OnceLock::new();

pub fn open(namespace: &str) -> anyhow::Result<(Receiver<Upcall>, Doorbell)> {
    // Room for every rank of the largest host to connect while the others are still being started.
    let ((upcalls, receiver), doorbell, namespace) =
        (crossbeam_channel::bounded(4096), Doorbell::new()?, CString::new(namespace)?);
    QUEUE.get_or_init(|| Queue { namespace, upcalls, doorbell: doorbell.clone() });
    Ok((receiver, doorbell))
}

fn post(upcall: Upcall) {
    if let Some(queue) = QUEUE.get()
        && queue.upcalls.send(upcall).is_ok()
    {
        queue.doorbell.ring();
    }
}

/// # Safety
/// `start` is null, or points to `len` items that outlive the slice.
unsafe fn items<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

extern "C" fn client_connected(client: &Proc, _: Opaque, _: Opaque, _: Opaque) -> Status {
    post(Upcall::Connected(client.rank));
    Status::DONE_AT_ONCE
}

extern "C" fn client_finalized(client: &Proc, _: Opaque, _: Opaque, _: Opaque) -> Status {
    post(Upcall::Finalized(client.rank));
    Status::DONE_AT_ONCE
}

/// Never answered, so the rank stays until all are stopped. If it left first, the others would fail too.
extern "C" fn abort(
    client: &Proc,
    _: Opaque,
    code: c_int,
    _: Opaque,
    _: Opaque,
    _: usize,
    _: Opaque,
    _: Opaque,
) -> Status {
    post(Upcall::Aborted { rank: client.rank, code });
    Status::SUCCESS
}

unsafe extern "C" fn fence(
    procs: *const Proc,
    count: usize,
    info: *const Info,
    info_count: usize,
    data: *mut u8,
    size: usize,
    done: DataReady,
    token: Opaque,
) -> Status {
    // SAFETY: the arrays are valid during the call.
    let (procs, info) = unsafe { (items(procs, count), items(info, info_count)) };
    if !procs.iter().all(Proc::is_ours) {
        return Status::NOT_SUPPORTED;
    }
    // SAFETY: the data comes from malloc, and is the host's to free once it has accepted the fence.
    let data = unsafe {
        let copy = Bytes::copy_from_slice(items(data, size));
        libc::free(data.cast());
        copy
    };
    let ranks = procs.iter().map(|proc| (proc.rank != ALL_RANKS).then_some(proc.rank)).collect();
    let integer = |key| {
        info.iter()
            .find(|info| CStr::from_bytes_until_nul(&info.key) == Ok(key))
            .map_or(0, |info| info.integer)
    };
    let timeout = Some(integer(c"pmix.timeout")).filter(|&seconds| seconds > 0);
    post(Upcall::Fence {
        ranks,
        data,
        timeout: timeout.map(|seconds| Duration::from_secs(seconds as u64)),
        is_partial: Status(integer(c"pmix.loc.col.st")) != Status::SUCCESS,
        reply: Reply(done, token),
    });
    Status::SUCCESS
}

extern "C" fn direct_modex(owner: &Proc, _: *const Info, _: usize, done: DataReady, token: Opaque) -> Status {
    if !owner.is_ours() || owner.rank >= ALL_RANKS {
        return Status::NOT_FOUND;
    }
    post(Upcall::Fetch { rank: owner.rank, reply: Reply(done, token) });
    Status::SUCCESS
}

pub unsafe extern "C" fn looked_up(status: Status, data: *const u8, size: usize, rank: Opaque) {
    // SAFETY: the data is valid during the call, and stays libpmix's.
    let data = (status == Status::SUCCESS).then(|| Bytes::copy_from_slice(unsafe { items(data, size) }));
    post(Upcall::LookedUp { rank: rank.addr() as u32, data });
}
