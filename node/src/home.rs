//! An agent's folder.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

pub const VARIABLE: &str = "FAIRING_DIR";
pub(crate) const SYSTEM_WIDE: &str = "/var/lib/fairing";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into()))
    }

    fn named() -> Option<Self> {
        std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(Self::new)
    }

    fn personal() -> Option<Self> {
        let state = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        state.filter(|_| !geteuid().is_root()).map(|state| Self::new(state.join("fairing")))
    }

    pub fn for_agent() -> Self {
        Self::named().or_else(Self::personal).unwrap_or_else(|| Self::new(SYSTEM_WIDE))
    }

    /// Nothing, if no cluster was ever named or set up. A folder that cannot be read may hold one.
    pub fn for_client() -> Option<Self> {
        let mut usual = Self::personal().into_iter().chain([Self::new(SYSTEM_WIDE)]);
        let unreadable = |home: &Self| home.0.exists() && fs::read_dir(&home.0).is_err();
        Self::named().or_else(|| usual.find(|home| home.is_set_up() || unreadable(home)))
    }

    /// A first start that failed leaves a folder too, but neither of these.
    fn is_set_up(&self) -> bool {
        self.nameplate().exists() || self.socket().exists()
    }

    /// The host's name. It shows users who cannot look into `private` that the agent has an identity.
    pub(crate) fn nameplate(&self) -> PathBuf {
        self.0.join("name")
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.0.join("agent.sock")
    }

    /// Keys, the store and the keeper's socket.
    pub(crate) fn private(&self) -> PathBuf {
        self.0.join("private")
    }

    /// The scripts of running jobs, each readable by its owner alone.
    pub(crate) fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    /// Holds the agent's binary under each of its names, and leads to itself as `lx`.
    pub fn commands(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// Launchers that call back into their scheduler look for it by name, or under `$SGE_ROOT/bin/$ARC`.
    pub(crate) fn link_commands(&self, aliases: &[&str]) -> io::Result<()> {
        let (folder, binary) = (self.commands(), std::env::current_exe()?);
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let links = ["fairing"].iter().chain(aliases).map(|&name| (name, &*binary));
        for (name, target) in links.chain([("lx", Path::new("."))]) {
            // Running jobs may be using it, so it is never missing.
            if !folder.join(name).read_link().is_ok_and(|old| old == target) {
                let _ = fs::remove_file(folder.join(".new"));
                std::os::unix::fs::symlink(target, folder.join(".new"))?;
                fs::rename(folder.join(".new"), folder.join(name))?;
            }
        }
        Ok(())
    }

    pub(crate) fn topology(&self) -> PathBuf {
        self.0.join("topology.xml")
    }

    /// Makes the folder, and locks it against a second agent for as long as the file is open.
    pub(crate) fn claim(&self) -> Result<File> {
        self.claim_or("give this one its own --dir")
    }

    pub(crate) fn claim_or(&self, advice: &str) -> Result<File> {
        let folder = self.0.display();
        let make = |path: &Path, mode| -> io::Result<()> {
            if !path.exists() {
                fs::create_dir_all(path)?;
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
            Ok(())
        };
        for (path, mode) in [(self.0.clone(), 0o755), (self.private(), 0o700), (self.spool(), 0o711)] {
            make(&path, mode).with_context(|| format!("cannot make the agent's folder {folder}"))?;
            let found = path.metadata()?;
            let forbidden = if mode == 0o700 { 0o077 } else { 0o002 };
            ensure!(
                found.uid() == geteuid().as_raw() && found.mode() & forbidden == 0,
                "{} must be this user's own folder, with mode {mode:o}: others could take over the agent",
                path.display()
            );
        }
        let lock = open_private(&self.private().join("agent.lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => {
                bail!("another agent is already running in {folder}; {advice}")
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {folder}")),
        }
    }
}

pub(crate) fn open_private(path: &Path) -> Result<File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Replaces the file whole and durably.
pub(crate) fn write_file(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// A socket's address holds only 107 bytes, so it names the folder by a descriptor.
fn with_address<T>(
    path: &Path,
    action: impl FnOnce(&Socket, &SockAddr) -> io::Result<T>,
) -> io::Result<Socket> {
    let folder =
        OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path.parent().unwrap_or(path))?;
    let short = Path::new("/proc/self/fd")
        .join(folder.as_raw_fd().to_string())
        .join(path.file_name().unwrap_or_default());
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    action(&socket, &SockAddr::unix(short)?)?;
    Ok(socket)
}

/// The stream does not block.
pub(crate) fn connect(path: &Path) -> io::Result<UnixStream> {
    with_address(path, Socket::connect).map(Into::into)
}

/// The listener does not block.
pub(crate) fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let socket = with_address(path, Socket::bind)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(libc::SOMAXCONN)?;
    Ok(socket.into())
}
