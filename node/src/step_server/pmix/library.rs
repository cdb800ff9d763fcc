//! Calls into libpmix. The signatures and layouts here are the same in versions 4.2, 5 and 6.

#![expect(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::{from_ref, null_mut};

use anyhow::{Result, bail};
use libloading::os::unix::{Library as Shared, RTLD_GLOBAL, RTLD_LAZY};

use super::upcalls::{self, LookUpDone, Module, Proc, Status};
use crate::sys::spawn::c_string;

pub enum Value {
    Flag(bool),
    Text(CString),
    Number(u32),
}

impl Value {
    pub fn text(bytes: &[u8]) -> Self {
        Self::Text(c_string(bytes))
    }
}

/// `pmix_data_array_t`, here always of `pmix_info_t`.
#[repr(C)]
struct Array {
    kind: u16,
    len: usize,
    items: *mut c_void,
}

type Done = Option<unsafe extern "C" fn(Status, *mut c_void)>;

pub struct Library {
    pub path: PathBuf,
    namespace: CString,
    list_start: unsafe extern "C" fn() -> *mut c_void,
    list_add: unsafe extern "C" fn(*mut c_void, *const c_char, *const c_void, u16) -> Status,
    list_convert: unsafe extern "C" fn(*mut c_void, *mut Array) -> Status,
    list_release: unsafe extern "C" fn(*mut c_void),
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
    init: unsafe extern "C" fn(*const Module, *mut c_void, usize) -> Status,
    register_nspace:
        unsafe extern "C" fn(*const c_char, c_int, *mut c_void, usize, Done, *mut c_void) -> Status,
    register_client: unsafe extern "C" fn(*const Proc, u32, u32, *mut c_void, Done, *mut c_void) -> Status,
    setup_fork: unsafe extern "C" fn(*const Proc, *mut *mut *mut c_char) -> Status,
    dmodex_request: unsafe extern "C" fn(*const Proc, LookUpDone, *mut c_void) -> Status,
}

impl Library {
    pub fn load(path: &Path, namespace: &str) -> Result<Self> {
        // SAFETY: each symbol has the type that pmix.h and pmix_server.h give it. The library is never
        // unloaded, so the pointers stay valid. Its plugins need its symbols to be global.
        unsafe {
            let shared = Box::leak(Box::new(Shared::open(Some(path), RTLD_LAZY | RTLD_GLOBAL)?));
            Ok(Self {
                path: path.into(),
                namespace: c_string(namespace.as_bytes()),
                list_start: *shared.get("PMIx_Info_list_start")?,
                list_add: *shared.get("PMIx_Info_list_add")?,
                list_convert: *shared.get("PMIx_Info_list_convert")?,
                list_release: *shared.get("PMIx_Info_list_release")?,
                error_string: *shared.get("PMIx_Error_string")?,
                init: *shared.get("PMIx_server_init")?,
                register_nspace: *shared.get("PMIx_server_register_nspace")?,
                register_client: *shared.get("PMIx_server_register_client")?,
                setup_fork: *shared.get("PMIx_server_setup_fork")?,
                dmodex_request: *shared.get("PMIx_server_dmodex_request")?,
            })
        }
    }

    pub fn initialise(&self, settings: &[(&CStr, Value)]) -> Result<()> {
        let settings = self.array(settings)?;
        // SAFETY: the module is static, and the array is never freed.
        self.check("PMIx_server_init", unsafe { (self.init)(&upcalls::MODULE, settings.items, settings.len) })
    }

    pub fn register(&self, job: &[(&CStr, Value)], ranks: Range<u32>) -> Result<()> {
        let (job, uid, gid) =
            (self.array(job)?, nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        // SAFETY: without a callback, the call returns only when it has finished with its arguments.
        let status = unsafe {
            (self.register_nspace)(
                self.namespace.as_ptr(),
                ranks.len() as c_int,
                job.items,
                job.len,
                None,
                null_mut(),
            )
        };
        self.check("PMIx_server_register_nspace", status)?;
        ranks.into_iter().try_for_each(|rank| {
            // SAFETY: as above.
            let status = unsafe {
                (self.register_client)(
                    &Proc::new(&self.namespace, rank),
                    uid,
                    gid,
                    null_mut(),
                    None,
                    null_mut(),
                )
            };
            self.check("PMIx_server_register_client", status)
        })
    }

    /// The variables that lead a rank to this server.
    pub fn environment(&self, rank: u32) -> Vec<CString> {
        let (mut list, mut entries) = (null_mut(), Vec::new());
        // SAFETY: libpmix builds a list of C strings that ends in a null, all from malloc, and ours to free.
        unsafe {
            (self.setup_fork)(&Proc::new(&self.namespace, rank), &mut list);
            while !list.is_null()
                && let Some(entry) = std::ptr::NonNull::new(*list.add(entries.len()))
            {
                entries.push(CStr::from_ptr(entry.as_ptr()).to_owned());
                libc::free(entry.as_ptr().cast());
            }
            libc::free(list.cast());
        }
        entries
    }

    /// The answer comes as an upcall, once the rank has committed its data.
    pub fn look_up(&self, rank: u32) {
        let token = std::ptr::without_provenance_mut(rank as usize);
        // SAFETY: libpmix copies the name, and only hands the token back.
        unsafe { (self.dmodex_request)(&Proc::new(&self.namespace, rank), upcalls::looked_up, token) };
    }

    /// There are two in a step server's life, and libpmix may keep pointers into them: they are not freed.
    fn array(&self, entries: &[(&CStr, Value)]) -> Result<Array> {
        let mut array = Array { kind: 0, len: 0, items: null_mut() };
        // SAFETY: each value is passed as its type code demands, and is copied.
        let status = unsafe {
            let list = (self.list_start)();
            for (key, value) in entries {
                match value {
                    Value::Flag(flag) => (self.list_add)(list, key.as_ptr(), from_ref(flag).cast(), 1),
                    Value::Text(text) => (self.list_add)(list, key.as_ptr(), text.as_ptr().cast(), 3),
                    Value::Number(number) => (self.list_add)(list, key.as_ptr(), from_ref(number).cast(), 14),
                };
            }
            let status = (self.list_convert)(list, &mut array);
            (self.list_release)(list);
            status
        };
        self.check("PMIx_Info_list_convert", status).map(|()| array)
    }

    fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == Status::SUCCESS || status == Status::DONE_AT_ONCE {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        bail!("{call}: {}", unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy())
    }
}
