//! The programs that tests run: `fairing`, and those in `tests/programs`, compiled on first use.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Command;

/// What a program is compiled against.
#[derive(Clone, Copy, Debug)]
pub enum Toolchain {
    /// The system's libpmix, with no MPI.
    Pmix,
    /// Nothing, and it is a shared library.
    Library,
    OpenMpi,
    Mpich,
    /// Installed by `tests/run --conda`.
    CondaOpenMpi,
    CondaMpich,
}

impl Toolchain {
    /// Returns the path of `tests/programs/NAME.c`, compiled.
    #[track_caller]
    pub fn build(self, name: &str) -> PathBuf {
        let source = source_path(format!("programs/{name}.c"));
        let folder = build_folder().join(format!("programs/{self:?}"));
        let (program, unfinished) = (folder.join(name), folder.join(format!("{name}.new")));
        fs::create_dir_all(&folder).unwrap();
        let _alone = lock(&folder);
        if modified(&program) <= modified(&source) {
            let (compiler, libraries) = self.compiler();
            compiler.words("-O2 -Wall -o").arg(&unfinished).arg(source).words(libraries).ok();
            fs::rename(unfinished, &program).unwrap();
        }
        program
    }

    fn compiler(self) -> (Command, String) {
        // conda-forge's wrappers would call conda-forge's compiler, and the system's does as well.
        let conda = |name| {
            let prefix = conda_prefix(name);
            let wrapper = Command::new(prefix.join("bin/mpicc")).env("OMPI_CC", "cc").env("MPICH_CC", "cc");
            (wrapper.arg(format!("-Wl,-rpath,{}/lib", prefix.display())), String::new())
        };
        match self {
            Self::Pmix => (Command::new("cc"), Command::new("pkg-config").words("--cflags --libs pmix").ok()),
            Self::Library => (Command::new("cc").words("-shared -fPIC"), String::new()),
            Self::OpenMpi => (Command::new("mpicc.openmpi"), String::new()),
            Self::Mpich => (Command::new("mpicc.mpich"), String::new()),
            Self::CondaOpenMpi => conda("openmpi"),
            Self::CondaMpich => conda("mpich"),
        }
    }
}

/// Where `tests/run --conda` has installed the package.
#[track_caller]
pub fn conda_prefix(package: &str) -> PathBuf {
    let prefix = build_folder().with_file_name("conda").join(package);
    assert!(prefix.exists(), "{} is missing; `tests/run --conda` installs it", prefix.display());
    prefix
}

/// One that `tests/run --clients` has installed from PyPI.
#[track_caller]
pub fn client_program(name: &str) -> PathBuf {
    let path = build_folder().with_file_name("clients").join("bin").join(name);
    assert!(path.exists(), "{} is missing; `tests/run --clients` installs it", path.display());
    path
}

/// A file in the `tests` folder.
pub fn source_path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// One of the workspace's examples, which `cargo test` builds.
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    let path = build_folder().join("examples").join(name);
    assert!(path.exists(), "{} is missing; run `cargo build --examples`", path.display());
    path
}

/// Hold this while MPI ranks run. They spin, so two such tests at once would starve each other.
pub fn mpi_turn() -> File {
    lock(&source_path("programs"))
}

/// `cargo test --test GROUP` does not build it, and a test of an old one would mislead.
pub(super) fn fairing_binary() -> PathBuf {
    let binary = build_folder().join("fairing");
    let rule = fs::read_to_string(binary.with_extension("d")).unwrap_or_default();
    let mut sources = rule.split_whitespace().skip(1).map(Path::new);
    let is_current = binary.exists() && sources.all(|source| modified(source) <= modified(&binary));
    assert!(is_current, "{} is missing or out of date; run `cargo build` first", binary.display());
    binary
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

/// `target/PROFILE`, which holds the binary, and holds the tests one folder further down.
fn build_folder() -> PathBuf {
    let mut folder = std::env::current_exe().unwrap();
    folder.pop();
    if folder.ends_with("deps") || folder.ends_with("examples") {
        folder.pop();
    }
    folder
}

/// Some runners give each test a process of its own, and some groups run as another user.
fn lock(folder: &Path) -> File {
    let file = File::open(folder).unwrap();
    file.lock().unwrap();
    file
}
