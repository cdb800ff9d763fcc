//! A backup is a copy of the store, with one more table for the manager's identity.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fairing_actors::job::rewind;
use fairing_actors::store::{Change, timestamp};
use fairing_messages::{JobId, Timestamp};
use rusqlite::{Connection, OpenFlags};
use tempfile::TempPath;

use super::{connect, files, health, open_existing, read, write};
use crate::home::{self, Home};
use crate::identity::Identity;

/// What a restore has done.
pub struct Restored {
    pub made: Timestamp,
    /// The jobs that had tasks waiting.
    pub held: usize,
    pub next_id: JobId,
    /// Where the store that was there has gone.
    pub replaced: Option<PathBuf>,
}

/// Reads beside the manager, if it is running. An earlier backup is replaced, and no other file.
pub fn save(home: &Home, file: &Path) -> Result<()> {
    let (store, folder) = (super::path(home), home.path().display());
    // SQLite may make files beside the store, which must be the manager's.
    ensure!(
        home.private().metadata().is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw()),
        "{folder} is not the folder of an agent of this user; run this on the manager's host, as its user"
    );
    let identity = Identity::load(home)?.with_context(|| format!("{folder} holds no cluster"))?;
    ensure!(identity.is_manager(), "this host is not the manager; run this on {}", identity.manager);
    let file = std::path::absolute(file)?;
    ensure!(
        !file.exists() || label(&file).is_ok(),
        "{} exists, and is not a backup; choose another name",
        file.display()
    );

    let source = open_existing(&store, OpenFlags::SQLITE_OPEN_READ_ONLY).and_then(|source| {
        health::check(&source)?;
        Ok(source)
    });
    let (source, made) = (source.map_err(|error| health::explain(&store, &error))?, timestamp());
    let write = || {
        let copy = temporary_beside(&file)?;
        source.execute("VACUUM INTO CAST(? AS TEXT)", [copy.as_os_str().as_encoded_bytes()])?;
        let connection = connect(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection
            .execute_batch("CREATE TABLE backup (made INTEGER NOT NULL, identity TEXT NOT NULL) STRICT")?;
        connection.execute(
            "INSERT INTO backup VALUES (?, ?)",
            (made.0 as i64, serde_json::to_string(&identity)?),
        )?;
        drop(connection);
        put_in_place(copy, &file)
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}

/// Nothing in `home` changes until the new store is ready, and what it replaces is kept.
pub fn restore(home: &Home, file: &Path, next_id: Option<JobId>) -> Result<Restored> {
    let (folder, file) = (home.path().display(), std::path::absolute(file)?);
    let unusable = || format!("{} is not a backup that can be restored", file.display());
    let (made, mut identity) = label(&file).with_context(unusable)?;
    let _lock = home.claim_or("stop it first")?;
    // An identity that cannot be read is part of what needs restoring.
    if let Ok(Some(present)) = Identity::load(home) {
        ensure!(
            present.is_manager() && present.authority == identity.authority,
            "{folder} belongs to {}, which is not the manager that this backup is of; choose another folder with --dir",
            present.name
        );
        identity = present;
    }

    let store = super::path(home);
    let copy = temporary_beside(&store)?;
    std::io::copy(&mut File::open(&file)?, &mut File::create(&copy)?)
        .with_context(|| format!("cannot write in {folder}"))?;
    let mut connection = connect(&copy, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let transaction = connection.transaction()?;
    let backup =
        health::check(&transaction).and_then(|()| read::recover(&transaction)).with_context(unusable)?;
    let next_id = pass_over_ids(&transaction, backup.last_id, made, next_id)?;
    let is_waiting = |standing: &fairing_messages::job::Standing| {
        !standing.pending.is_empty() || !standing.requeued.is_empty()
    };
    let held = backup.live.iter().filter(|(_, standing, _)| is_waiting(standing)).count();
    let revoked = identity.revoked.iter().cloned().map(Change::Revoked);
    rewind::precautions(backup)
        .chain(revoked)
        .try_for_each(|change| write::apply_all(&transaction, [&change]))?;
    // Nobody knows how often the tokens have been used since.
    transaction.execute_batch("DELETE FROM tokens; DROP TABLE backup;")?;
    transaction.commit()?;
    drop(connection);

    let replaced = set_aside(home)?;
    identity.save(home)?;
    put_in_place(copy, &store)?;
    Ok(Restored { made, held, next_id, replaced })
}

/// When the backup was made, and of whom.
fn label(file: &Path) -> Result<(Timestamp, Identity)> {
    let connection = open_existing(file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let (made, identity): (i64, String) =
        connection
            .query_one("SELECT made, identity FROM backup", (), |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok((Timestamp(made as u64), serde_json::from_str(&identity)?))
}

fn pass_over_ids(
    connection: &Connection,
    last: u64,
    made: Timestamp,
    chosen: Option<JobId>,
) -> Result<JobId> {
    let founded: i64 = connection.query_one("SELECT founded FROM progress", (), |row| row.get(0))?;
    let now = timestamp();
    ensure!(
        chosen.is_some() || made <= now,
        "this host's clock is behind the time of the backup; set it, or give --next-id"
    );
    let next =
        chosen.map_or_else(|| rewind::first_safe_id(Timestamp(founded as u64), now).max(last + 1), |id| id.0);
    ensure!(
        (last + 1..1 << 53).contains(&next),
        "--next-id must be above {last}, the backup's last id, and below 2^53"
    );
    connection.execute("INSERT OR REPLACE INTO gaps VALUES (?, ?)", (last as i64 + 1, next as i64))?;
    connection.execute("UPDATE progress SET last_id = ?", [next as i64 - 1])?;
    Ok(JobId(next))
}

/// The database goes first, so a restore that is cut short leaves a store that is missing, and not a wrong one.
fn set_aside(home: &Home) -> Result<Option<PathBuf>> {
    let present: Vec<PathBuf> =
        files::all(&super::path(home)).into_iter().filter(|path| path.exists()).collect();
    let identity = fs::read(Identity::path(home)).ok();
    if present.is_empty() && identity.is_none() {
        return Ok(None);
    }
    let folder = tempfile::Builder::new().prefix("replaced-").tempdir_in(home.private())?.keep();
    let aside = |path: &Path| folder.join(path.file_name().unwrap_or_default());
    present.iter().try_for_each(|path| fs::rename(path, aside(path)))?;
    identity.iter().try_for_each(|bytes| home::write_file(&aside(&Identity::path(home)), bytes, 0o600))?;
    Ok(Some(folder))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// With mode 0600.
fn temporary_beside(file: &Path) -> Result<TempPath> {
    Ok(tempfile::Builder::new().prefix(".fairing-unfinished-").tempfile_in(folder_of(file))?.into_temp_path())
}

fn put_in_place(finished: TempPath, file: &Path) -> Result<()> {
    File::open(&finished)?.sync_all()?;
    finished.persist(file)?;
    Ok(File::open(folder_of(file))?.sync_all()?)
}
