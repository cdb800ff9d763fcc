//! `sge_share_mon`.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgAction, Parser};

use super::remark;
use super::share_rows::{FIELDS, Field, RowFormat, StringFormat};
use crate::commands::shares::Manager;
use crate::wording::say;

const NO_TREE: u8 = 2;

/// Print the share tree's rows at intervals
#[derive(Parser)]
#[command(name = "sge_share_mon", no_binary_name = true, disable_help_flag = true, args_override_self = true)]
#[command(after_help = "Example: sge_share_mon -c 1 -h -x -f node_name,shares,usage")]
struct Options {
    /// How many times to print them; -1 is for ever
    #[arg(short, default_value_t = -1, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    count: i64,
    /// Seconds between two times
    #[arg(short, default_value_t = 15)]
    interval: u32,
    /// Only these fields, in this order
    #[arg(short, value_name = "FIELD,...")]
    fields: Option<String>,
    /// Begin with the names of the fields
    #[arg(short)]
    header: bool,
    /// Print each field as name=value
    #[arg(short)]
    names: bool,
    /// What follows each field [default: a tab]
    #[arg(
        short,
        value_name = "TEXT",
        default_value = "\t",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    delimiter: OsString,
    /// What follows each row [default: a newline]
    #[arg(
        short,
        value_name = "TEXT",
        default_value = "\n",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    line_delimiter: OsString,
    /// What follows the header, and comes between two times [default: a newline]
    #[arg(
        short,
        value_name = "TEXT",
        default_value = "\n",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    record_delimiter: OsString,
    /// How strings are printed, such as '"%s"' or %-12s
    #[arg(short, value_name = "FORMAT", default_value = "%s", allow_hyphen_values = true)]
    strings: StringFormat,
    /// Print times as dates
    #[arg(short)]
    times: bool,
    /// Decay usage up to the present, which is always done
    #[arg(short = 'u')]
    _decay: bool,
    /// Leaves only
    #[arg(short = 'x')]
    leaves: bool,
    /// Write to this file
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Append to the file, or write it anew each time
    #[arg(short, default_value = "a", value_parser = ["a", "a+", "ab", "w", "w+", "wb"])]
    mode: String,
    /// Only these nodes, such as /physics/alice
    #[arg(value_name = "PATH")]
    nodes: Vec<String>,
    /// Print help
    #[arg(long = "help", action = ArgAction::Help)]
    _help: (),
}

pub fn main(arguments: Vec<OsString>) -> Result<u8> {
    let options = match Options::try_parse_from(arguments) {
        Ok(options) => options,
        Err(error) => return Ok(error.print().map(|()| error.use_stderr().into())?),
    };
    let format = RowFormat {
        fields: options.fields.as_deref().map_or_else(|| FIELDS.into(), choose_fields),
        after_field: options.delimiter.as_bytes(),
        after_line: options.line_delimiter.as_bytes(),
        strings: options.strings.clone(),
        with_names: options.names,
        readable_times: options.times,
        ..RowFormat::default()
    };
    let (mut manager, mut text) = (Manager::connect()?, Vec::new());
    if options.header {
        format.header(&mut text);
        text.extend(options.record_delimiter.as_bytes());
    }
    for round in (1..).take_while(|&round| options.count < 0 || round <= options.count) {
        let report = manager.report()?;
        if !report.has_tree {
            remark("No share tree");
            return Ok(NO_TREE);
        }
        for node in options
            .nodes
            .iter()
            .filter(|&node| round == 1 && !report.rows.iter().any(|row| row.path == *node))
        {
            say(format!("the share tree has no node {node}; give a full path, such as /physics/alice"));
        }
        let rows = report.rows.iter().filter(|row| row.leaf || !options.leaves);
        let rows = rows.filter(|row| options.nodes.is_empty() || options.nodes.contains(&row.path));
        rows.for_each(|row| format.row(&mut text, row, report.at));
        let is_last = round == options.count;
        text.extend(if is_last { b"" } else { options.record_delimiter.as_bytes() });
        emit(&options, &std::mem::take(&mut text))?;
        if !is_last {
            std::thread::sleep(Duration::from_secs(options.interval.into()));
        }
    }
    Ok(0)
}

fn choose_fields(list: &str) -> Vec<Field> {
    let choose = |name: &str| {
        let field = FIELDS.into_iter().find(|field| field.0 == name);
        if field.is_none() {
            say(format!("there is no field {name}; `sge_share_mon -c 1 -h` shows them all"));
        }
        field
    };
    list.split(',').filter(|name| !name.is_empty()).filter_map(choose).collect()
}

/// The file is opened each time, so that it can be rotated.
fn emit(Options { output, mode, .. }: &Options, text: &[u8]) -> Result<()> {
    let Some(path) = output else {
        return Ok(io::stdout().write_all(text).and_then(|()| io::stdout().flush())?);
    };
    let appends = mode.starts_with('a');
    let file = OpenOptions::new().create(true).write(true).append(appends).truncate(!appends).open(path);
    file.and_then(|mut file| file.write_all(text))
        .with_context(|| format!("cannot write to {}", path.display()))
}
