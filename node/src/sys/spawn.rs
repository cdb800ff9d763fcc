//! Starting a process at the cost of one `vfork`, inside its cgroup and as its user.
//!
//! The child borrows the parent's memory until it calls `execve`, and only the calling thread waits.
//! So the child may not allocate, lock or unwind: everything is prepared first, and it makes only
//! system calls. The calling process must have no signal handlers; see [`super::Signals`].

#![expect(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_long, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use fairing_messages::job::{LaunchError, LaunchStage};
use rustix::process::{Pid, Resource, Rlimit, setrlimit};
use rustix::thread::CpuSet;

const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// A file for the child to open as its user, after making the folders that lead to it if need be.
pub struct OutputFile {
    path: CString,
    folders: Vec<CString>,
    truncate: bool,
}

impl OutputFile {
    pub fn new(path: &Path, truncate: bool) -> Self {
        let folders =
            path.ancestors().skip(1).map(|folder| c_string(folder.as_os_str().as_bytes())).collect();
        Self { path: c_string(path.as_os_str().as_bytes()), folders, truncate }
    }
}

/// A program's arguments, and the files that its name could mean.
pub struct Invocation {
    arguments: Vec<CString>,
    candidates: Vec<CString>,
}

impl Invocation {
    /// Looks for the first argument as a shell with this `PATH` would.
    pub fn new<'a>(arguments: impl IntoIterator<Item = &'a [u8]>, path: Option<&[u8]>) -> Self {
        let arguments: Vec<CString> = arguments.into_iter().map(c_string).collect();
        let name = arguments.first().map_or(&[][..], |name| name.as_bytes());
        let within = |folder: &[u8]| {
            c_string(
                Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(name)).as_os_str().as_bytes(),
            )
        };
        let candidates = match name.is_empty() || name.contains(&b'/') {
            true => vec![c_string(name)],
            false => path.unwrap_or(DEFAULT_PATH).split(|&byte| byte == b':').map(within).collect(),
        };
        Self { arguments, candidates }
    }

    /// Runs this binary under another name.
    pub fn helper(name: &str) -> Self {
        Self {
            arguments: vec![c_string(name.as_bytes())],
            candidates: vec![c_string(super::OWN_BINARY.as_bytes())],
        }
    }
}

/// Submissions with a NUL are refused, so nothing is ever cut off here.
pub fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}

pub struct Spawn<'a> {
    pub invocation: &'a Invocation,
    pub environment: &'a [&'a CStr],
    /// Become descriptors 0, 1, 2 and perhaps 3. None of them is below 3 itself. All others are closed.
    pub descriptors: &'a [BorrowedFd<'a>],
    /// Replace standard output and then standard error. A single one serves as both.
    pub files: &'a [OutputFile],
    /// Replaces standard input.
    pub input: Option<&'a CStr>,
    /// A new file and its text, for the child to write as its user.
    pub note: Option<(CString, String)>,
    pub cgroup: Option<BorrowedFd<'a>>,
    /// The `tasks` files of the version 1 cgroups to join.
    pub controllers: &'a [BorrowedFd<'a>],
    pub affinity: Option<CpuSet>,
    pub credentials: Option<&'a Credentials>,
    pub directory: Option<&'a CStr>,
    pub umask: u32,
    pub open_files: Option<libc::rlimit>,
    pub limits: &'a [(Resource, Rlimit)],
    /// Standard input becomes the controlling terminal.
    pub terminal: bool,
    /// The child inherits its own orphans, so those that reach the parent are known to have outlived it.
    pub subreaper: bool,
}

/// What other threads can see of a launch, even while it is blocked.
#[derive(Default)]
pub struct Progress {
    /// The kernel writes it before the child runs.
    pid: AtomicI32,
    failed: AtomicBool,
}

impl Progress {
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.load(SeqCst))
    }

    /// Set before a child that could not start its program exits.
    pub fn has_failed(&self) -> bool {
        self.failed.load(SeqCst)
    }
}

type Failure<'a> = (LaunchStage, &'a CStr, c_int);

struct Child<'a> {
    spawn: &'a Spawn<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    is_in_cgroup: bool,
    progress: &'a Progress,
    failure: Option<Failure<'a>>,
}

impl<'a> Spawn<'a> {
    /// As this process's user, and in its cgroup and folder.
    pub fn new(
        invocation: &'a Invocation,
        environment: &'a [&'a CStr],
        descriptors: &'a [BorrowedFd<'a>],
    ) -> Self {
        Self {
            invocation,
            environment,
            descriptors,
            files: &[],
            input: None,
            note: None,
            cgroup: None,
            controllers: &[],
            affinity: None,
            credentials: None,
            directory: None,
            umask: 0o077,
            open_files: None,
            limits: &[],
            terminal: false,
            subreaper: false,
        }
    }

    /// Returns once the program runs in a session of its own, or could not. Any child must be reaped.
    pub fn start(&self, progress: &Progress) -> Result<(), LaunchError> {
        let mut child = Child {
            spawn: self,
            arguments: self
                .invocation
                .arguments
                .iter()
                .map(|word| word.as_ptr())
                .chain([ptr::null()])
                .collect(),
            environment: self.environment.iter().map(|entry| entry.as_ptr()).chain([ptr::null()]).collect(),
            is_in_cgroup: true,
            progress,
            failure: None,
        };
        // Container runtimes often forbid clone3.
        let cloned =
            self.cgroup.is_some_and(|cgroup| clone_into_cgroup(&mut child, cgroup)) || clone(&mut child);
        let failure =
            if cloned { child.failure } else { Some((LaunchStage::Prepare, c"a new process", errno())) };
        failure.map_or(Ok(()), |(stage, subject, errno)| {
            Err(LaunchError { stage, subject: subject.to_string_lossy().into(), errno })
        })
    }
}

const CLONE_FLAGS: c_int = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID;

/// Being born in a cgroup costs half as much as moving there. The C library has no wrapper for it.
#[cfg(target_arch = "x86_64")]
fn clone_into_cgroup(child: &mut Child<'_>, cgroup: BorrowedFd<'_>) -> bool {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // The kernel's `struct clone_args`. Without a stack of its own, the child goes on below ours.
    let mut arguments = [0u64; 11];
    arguments[0] = CLONE_FLAGS as u64 | CLONE_INTO_CGROUP;
    arguments[3] = child.progress.pid.as_ptr() as u64;
    arguments[4] = libc::SIGCHLD as u64;
    arguments[10] = cgroup.as_raw_fd() as u64;
    let result: c_long;
    // SAFETY: this thread is suspended until the child has called execve or died, so the child has the
    // stack and `child` to itself. It never comes back from `run_child`, so it returns through no
    // frame of ours. Without `nostack`, the stack is aligned for a call and nothing lies below it.
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call {run_child}", "ud2", "2:",
            run_child = sym run_child,
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") arguments.as_ptr(),
            in("rsi") size_of_val(&arguments),
            in("r12") ptr::from_mut(child),
            clobber_abi("C"),
        );
    }
    result > 0
}

#[cfg(not(target_arch = "x86_64"))]
fn clone_into_cgroup(_: &mut Child<'_>, _: BorrowedFd<'_>) -> bool {
    false
}

fn clone(child: &mut Child<'_>) -> bool {
    let mut stack = std::mem::MaybeUninit::<[u128; 4096]>::uninit();
    let (top, pid) = (stack.as_mut_ptr().wrapping_add(1), child.progress.pid.as_ptr());
    child.is_in_cgroup = false;
    // SAFETY: this thread is suspended until the child has called execve or died, so `stack` and
    // `child` outlive their use, and nothing else touches them meanwhile.
    unsafe {
        libc::clone(run_child, top.cast(), CLONE_FLAGS | libc::SIGCHLD, ptr::from_mut(child).cast(), pid) > 0
    }
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: both callers pass their `&mut Child`, and are suspended.
    let child = unsafe { &mut *child.cast::<Child<'_>>() };
    child.failure = Some(child.prepare().err().unwrap_or_else(|| child.execute()));
    child.progress.failed.store(true, SeqCst);
    // SAFETY: unlike exit, it runs none of the parent's clean-up.
    unsafe { libc::_exit(127) }
}

/// The child shares the suspended thread's `errno`.
fn errno() -> c_int {
    nix::errno::Errno::last_raw()
}

fn check(result: impl Into<c_long>, stage: LaunchStage, subject: &CStr) -> Result<c_int, Failure<'_>> {
    let result = result.into();
    if result < 0 { Err((stage, subject, errno())) } else { Ok(result as c_int) }
}

impl<'a> Child<'a> {
    fn prepare(&self) -> Result<(), Failure<'a>> {
        use LaunchStage::{Directory, Input, Output, Prepare, User};
        let spawn = self.spawn;
        // SAFETY: these are plain system calls on strings and arrays that the parent keeps alive. The
        // ids are set by number, since the C library's wrappers would signal the parent's threads.
        unsafe {
            if let Some(cgroup) = spawn.cgroup.filter(|_| !self.is_in_cgroup) {
                let members = check(
                    libc::openat(
                        cgroup.as_raw_fd(),
                        c"cgroup.procs".as_ptr(),
                        libc::O_WRONLY | libc::O_CLOEXEC,
                    ),
                    Prepare,
                    c"the cgroup",
                )?;
                check(libc::write(members, c"0".as_ptr().cast(), 1) as c_long, Prepare, c"the cgroup")?;
            }
            // A thread that moves only itself is spared the kernel's global lock.
            for tasks in spawn.controllers {
                check(
                    libc::write(tasks.as_raw_fd(), c"0".as_ptr().cast(), 1) as c_long,
                    Prepare,
                    c"the cgroup",
                )?;
            }
            // A processor that has gone offline since is no reason not to run.
            if let Some(mask) = &spawn.affinity {
                let _ = rustix::thread::sched_setaffinity(None, mask);
            }
            libc::setsid();
            if spawn.subreaper {
                libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
            }
            for (target, source) in (0..).zip(spawn.descriptors) {
                place(source.as_raw_fd(), target).ok_or((Prepare, c"the descriptors", errno()))?;
            }
            libc::syscall(libc::SYS_close_range, spawn.descriptors.len(), u32::MAX, 0);
            if spawn.terminal {
                check(libc::ioctl(0, libc::TIOCSCTTY, 0), Prepare, c"the terminal")?;
            }
            if let Some(Credentials { uid, gid, groups }) = spawn.credentials {
                check(libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()), User, c"setgroups")?;
                check(libc::syscall(libc::SYS_setresgid, *gid, *gid, *gid), User, c"setresgid")?;
                check(libc::syscall(libc::SYS_setresuid, *uid, *uid, *uid), User, c"setresuid")?;
            }
            // From here on a call may block for ever, so signals must be able to end it.
            libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
            libc::umask(spawn.umask);
            if let Some(directory) = spawn.directory {
                check(libc::chdir(directory.as_ptr()), Directory, directory)?;
            }
            for (first, file) in (1..).zip(spawn.files) {
                let flags =
                    libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NOCTTY | libc::O_CLOEXEC;
                let open = || {
                    libc::open(
                        file.path.as_ptr(),
                        flags | if file.truncate { libc::O_TRUNC } else { 0 },
                        0o666,
                    )
                };
                let mut opened = open();
                if opened < 0 && errno() == libc::ENOENT {
                    for folder in file.folders.iter().rev() {
                        if libc::mkdir(folder.as_ptr(), 0o777) < 0
                            && libc::access(folder.as_ptr(), libc::F_OK) < 0
                        {
                            check(libc::mkdir(folder.as_ptr(), 0o777), Output, &file.path)?;
                        }
                    }
                    opened = open();
                }
                let opened = check(opened, Output, &file.path)?;
                (first..=2).try_for_each(|target| place(opened, target)).ok_or((
                    Output,
                    &*file.path,
                    errno(),
                ))?;
            }
            if let Some(path) = spawn.input {
                let opened = check(
                    libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_NOCTTY | libc::O_CLOEXEC),
                    Input,
                    path,
                )?;
                place(opened, 0).ok_or((Input, path, errno()))?;
            }
            if let Some((path, text)) = &spawn.note {
                let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC;
                let opened = check(libc::open(path.as_ptr(), flags, 0o600), Prepare, path)?;
                let written =
                    check(libc::write(opened, text.as_ptr().cast(), text.len()) as c_long, Prepare, path)?;
                (written as usize == text.len()).then_some(()).ok_or((Prepare, &**path, libc::ENOSPC))?;
            }
            if let Some(limit) = &spawn.open_files {
                check(libc::setrlimit(libc::RLIMIT_NOFILE, limit), Prepare, c"the limit on open files")?;
            }
            for &(resource, limit) in spawn.limits {
                setrlimit(resource, limit).map_err(|error| (Prepare, c"its limits", error.raw_os_error()))?;
            }
        }
        Ok(())
    }

    /// As in a shell, a file that is there but cannot be run is better news than one that is not there.
    fn execute(&self) -> Failure<'a> {
        let invocation = self.spawn.invocation;
        let mut failure =
            (LaunchStage::Execute, invocation.arguments.first().map_or(c"", |name| name), libc::ENOENT);
        for candidate in &invocation.candidates {
            // SAFETY: both arrays end in a null, and point to strings that the parent keeps alive.
            let (errno, exists) = unsafe {
                libc::execve(candidate.as_ptr(), self.arguments.as_ptr(), self.environment.as_ptr());
                (errno(), libc::access(candidate.as_ptr(), libc::F_OK) == 0)
            };
            if exists && errno == libc::ENOENT {
                failure = (LaunchStage::Interpreter, candidate, errno);
            } else if exists || invocation.candidates.len() == 1 {
                failure = (LaunchStage::Execute, candidate, errno);
            }
        }
        failure
    }
}

/// Makes `target` a copy of `source` that survives `execve`.
fn place(source: c_int, target: c_int) -> Option<()> {
    // SAFETY: only the child calls this, and its descriptor table is its own.
    let result = unsafe {
        if source == target { libc::fcntl(source, libc::F_SETFD, 0) } else { libc::dup2(source, target) }
    };
    (result >= 0).then_some(())
}

/// For a process that has just started: descriptor 3, if its parent gave it one.
pub fn take_fourth_descriptor() -> Option<OwnedFd> {
    // SAFETY: it is open, and since the caller has opened nothing yet, it has no other owner.
    unsafe { (libc::fcntl(3, libc::F_SETFD, libc::FD_CLOEXEC) == 0).then(|| OwnedFd::from_raw_fd(3)) }
}

/// For a process that has just started: closes whatever its parent leaked to it.
pub fn close_inherited_descriptors() {
    // SAFETY: the caller has opened nothing yet, so no owner is left holding a closed descriptor.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}
