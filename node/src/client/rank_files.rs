//! Files that take the ranks' output in place of this process's own streams.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use fairing_actors::exec::step::Merger;
use fairing_messages::step::Stream;

/// A step may have more ranks than this process may have open files.
const MOST_OPEN: usize = 256;

#[derive(Default)]
pub struct RankFiles {
    /// For standard output and for standard error: the path of each rank that has one.
    pub paths: [Vec<Option<PathBuf>>; 2],
    /// What the files held before is kept.
    pub append: bool,
}

pub(super) struct OpenFiles {
    paths: [Vec<Option<PathBuf>>; 2],
    mergers: HashMap<PathBuf, Merger>,
    open: HashMap<PathBuf, File>,
}

/// Always for appending, since the job's own output may go there too.
fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl RankFiles {
    /// Before any rank starts, so that no work is done whose output would be lost.
    pub(super) fn create(self) -> io::Result<OpenFiles> {
        let create = |path: &PathBuf| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = open(path)?;
            if !self.append && file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) }
        };
        let distinct: std::collections::BTreeSet<&PathBuf> = self.paths.iter().flatten().flatten().collect();
        distinct.into_iter().try_for_each(|path| create(path).map_err(at(path)))?;
        Ok(OpenFiles { paths: self.paths, mergers: HashMap::new(), open: HashMap::new() })
    }
}

impl OpenFiles {
    /// Nothing, if this stream goes to no file.
    pub fn write(&mut self, rank: u32, stream: Stream, data: &[u8], label: bool) -> Option<io::Result<()>> {
        let path = self.paths[stream as usize].get(rank as usize)?.as_ref()?;
        let merger = self.mergers.entry(path.clone()).or_insert_with(|| Merger::new(label, false));
        let mut write = || {
            if !self.open.contains_key(path) {
                if self.open.len() >= MOST_OPEN {
                    self.open.clear();
                }
                self.open.insert(path.clone(), open(path)?);
            }
            let mut file = BufWriter::new(&self.open[path]);
            merger.write(rank, data, &mut file).and_then(|()| file.flush())
        };
        Some(write().map_err(at(path)))
    }
}
