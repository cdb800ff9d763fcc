//! `backup` and `restore`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use fairing_actors::store::timestamp;
use fairing_messages::JobId;
use fairing_node::backup::{self, Restored};
use fairing_node::home::Home;

use crate::wording;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Save the manager's store and keys to a file, while it runs
    #[command(after_help = "Example: fairing backup /safe/fairing.backup")]
    Backup(Place),
    /// Bring the manager back from a backup, while its agent is stopped
    #[command(after_help = "Example: fairing restore /safe/fairing.backup")]
    Restore {
        #[command(flatten)]
        place: Place,
        /// The next job's id, if you know one above all that were ever given out [default: one that is sure to be]
        #[arg(long, value_name = "ID")]
        next_id: Option<u64>,
    },
}

#[derive(clap::Args)]
pub struct Place {
    /// The backup. It holds the cluster's CA key, and the scripts and environments of queued jobs
    file: PathBuf,
    /// The manager's folder [default: as for `fairing agent`]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Place {
    fn home(&self) -> Home {
        self.dir.as_ref().map_or_else(Home::for_agent, Home::new)
    }
}

pub fn run(command: Command) -> Result<u8> {
    match command {
        Command::Backup(place) => backup::save(&place.home(), &place.file)?,
        Command::Restore { place, next_id } => {
            report(backup::restore(&place.home(), &place.file, next_id.map(JobId))?)
        }
    }
    Ok(0)
}

fn report(Restored { made, held, next_id, replaced }: Restored) {
    let age = wording::duration(Duration::from_secs(timestamp().0.saturating_sub(made.0) / 1000));
    wording::say(format!("restored a backup from {age} ago; the next job will be {next_id}"));
    if held > 0 {
        let jobs = wording::count(held as u64, "waiting job");
        wording::say(format!("held {jobs}, which may have run since; `fairing release` runs them"));
    }
    if let Some(folder) = replaced {
        wording::say(format!("what was there is now in {}", folder.display()));
    }
}
