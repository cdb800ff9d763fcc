//! `shares`, with `set` and `import`.

mod manager;
pub mod source;
mod tree_file;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use fairing_messages::share::{Edit, Report, Row};

pub use self::manager::Manager;
use crate::cli::Format;
use crate::dialect::gridengine::spool;
use crate::{table, wording};

const BAR_CELLS: usize = 20;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Change {
    /// Replace the share tree
    #[command(
        after_help = "Example: printf 'alice = 3\\ndefault = 1\\n' > tree.toml; fairing shares set tree.toml"
    )]
    Set {
        /// TOML, in which `name = 3` is a leaf, and a table with `shares = 3` is a group
        file: PathBuf,
    },
    /// Take over Grid Engine's users and projects, with their usage
    #[command(after_help = "Example: fairing shares import $SGE_ROOT/default/spool/qmaster")]
    Import {
        /// A flat-file spool, with users/, projects/ and usersets/ in it
        dir: PathBuf,
    },
}

pub fn run(Options { change, format }: Options) -> Result<u8> {
    match change {
        None if format.json => table::print_json(&Manager::connect()?.report()?.rows)?,
        None => show(&Manager::connect()?.report()?)?,
        Some(Change::Set { file }) => {
            let tree = source::read(&file, tree_file::parse)?;
            Manager::connect()?.set_tree(&file, tree, true)?;
        }
        Some(Change::Import { dir }) => {
            let import = spool::read(&dir, fairing_actors::store::timestamp())?;
            Manager::connect()?.edit(Edit::Import(import.clone()))?;
            wording::shares::imported(&import);
        }
    }
    Ok(0)
}

fn show(report: &Report) -> Result<()> {
    let percent = |fraction: f64| format!("{:5.1}%", 100.0 * fraction);
    let cells = |(row, label): (&Row, String)| {
        let is_active = row.running + row.pending > 0;
        [
            label,
            row.shares.to_string(),
            row.running.to_string(),
            row.pending.to_string(),
            if is_active { percent(row.short_target) } else { String::new() },
            percent(row.total),
            percent(row.actual_share),
            bar(row.actual_share, row.total),
        ]
    };
    table::print(
        ["NODE", "SHARES", "RUNNING", "PENDING", "TARGET", "SHARE", "USED", "USED (█) OF SHARE (░)"],
        report.rows.iter().zip(labels(&report.rows)).map(cells),
    )?;
    wording::shares::footnotes(report);
    Ok(())
}

/// Each row's name, as a branch of the tree.
pub fn labels(rows: &[Row]) -> impl Iterator<Item = String> {
    rows.iter().zip(branches(rows)).map(|(row, branches)| {
        branches + row.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("/")
    })
}

/// The lines that lead to each row. From the last row up, it is known which of them go on below.
fn branches(rows: &[Row]) -> Vec<String> {
    let mut goes_on: Vec<bool> = Vec::new();
    let lead = |row: &Row| {
        goes_on.resize(row.depth as usize, false);
        let Some((own, above)) = goes_on.split_last_mut() else { return String::new() };
        let above = above.iter().map(|&goes_on| if goes_on { "│  " } else { "   " });
        above.chain([if std::mem::replace(own, true) { "├─ " } else { "└─ " }]).collect()
    };
    let mut leads: Vec<String> = rows.iter().rev().map(lead).collect();
    leads.reverse();
    leads
}

/// Use beyond the share is drawn as `+`.
fn bar(used: f64, share: f64) -> String {
    let [used, share] =
        [used, share].map(|fraction| ((fraction * BAR_CELLS as f64).round() as usize).min(BAR_CELLS));
    "█".repeat(used.min(share))
        + &"░".repeat(share.saturating_sub(used))
        + &"+".repeat(used.saturating_sub(share))
}
