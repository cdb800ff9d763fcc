//! `sbatch`

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fairing_messages::OsText;
use fairing_messages::job::{Array, OutputFiles};
use fairing_node::current_program;

use super::arguments::{Given, Table};
use super::file_names::Batch;
use super::{Complaint, directives, ids, remark, request};
use crate::commands::{connect, wait};
use crate::{options, script};

pub const TABLE: Table = Table {
    command: "sbatch",
    synopsis: "[OPTION...] [SCRIPT [ARGUMENT...]]",
    launches: true,
    honoured: &[
        request::HONOURED,
        "-a,--array= -e,--error= --export= --get-user-env[=] -H,--hold -i,--input= --no-requeue --open-mode= \
         -o,--output= --parsable --requeue -W,--wait --wrap=",
    ],
    no_effect: &[request::NO_EFFECT, "--ignore-pbs --kill-on-invalid-dep= --wait-all-nodes="],
    refused: &[request::REFUSED, "--batch --export-file --propagate"],
    variables: &[
        ("SBATCH_ACCOUNT", "account"),
        ("SBATCH_ARRAY_INX", "array"),
        ("SBATCH_CONSTRAINT", "constraint"),
        ("SBATCH_ERROR", "error"),
        ("SBATCH_EXCLUSIVE", "exclusive"),
        ("SBATCH_EXPORT", "export"),
        ("SBATCH_GPUS", "gpus"),
        ("SBATCH_GPUS_PER_NODE", "gpus-per-node"),
        ("SBATCH_GRES", "gres"),
        ("SBATCH_JOB_NAME", "job-name"),
        ("SBATCH_MEM_PER_CPU", "mem-per-cpu"),
        ("SBATCH_MEM_PER_NODE", "mem"),
        ("SBATCH_NO_REQUEUE", "no-requeue"),
        ("SBATCH_OPEN_MODE", "open-mode"),
        ("SBATCH_OUTPUT", "output"),
        ("SBATCH_PARTITION", "partition"),
        ("SBATCH_QOS", "qos"),
        ("SBATCH_REQUEUE", "requeue"),
        ("SBATCH_SIGNAL", "signal"),
        ("SBATCH_TIMELIMIT", "time"),
    ],
};

const LOGIN_SHELL: [&str; 3] = ["/bin/bash", "-lc", r#"exec "$0" "$@""#];

pub fn main(given: Given) -> Result<u8> {
    let (script, command) = read_script(&given)?;
    let given = add_directives(given, &script)?;
    let mut spec = request::spec(&given, &command)?;
    spec.array = given.read("array", array)?;
    spec.rerun = given.latest(&["requeue", "no-requeue"]) == Some("requeue");
    if let Some(path) = given.operands.first() {
        request::add_note(&mut spec, request::COMMAND, std::path::absolute(path)?.display().to_string());
    }

    let mut program = request::adjust(
        &given,
        current_program(command.into_iter().map(OsText::from).collect(), Some(script))?,
    );
    if given.has("get-user-env") {
        program.interpreter = LOGIN_SHELL.map(OsText::from).into();
    }
    let is_array = spec.array.is_some();
    let batch = Batch { directory: &program.directory, name: &spec.name, is_array };
    let path = |text: &OsStr| {
        batch.pattern(if text.eq_ignore_ascii_case("none") { "/dev/null".as_ref() } else { text })
    };
    let usual = if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let stdout = path(given.bytes("output").unwrap_or(usual.as_ref()));
    spec.files = Some(OutputFiles {
        stderr: given.bytes("error").map(path).filter(|stderr| *stderr != stdout),
        stdout,
        stdin: given.bytes("input").map(path),
        append: request::appends(&given)?,
    });

    let mut client = connect()?;
    let id = request::send(&mut client, &given, spec, "Batch job submission failed", |client, spec| {
        client.submit(spec, Some(program.clone()), given.has("hold"))
    })?;
    match given.has("parsable") {
        true => writeln!(io::stdout(), "{id}")?,
        false if given.has("quiet") => {}
        false => writeln!(io::stdout(), "Submitted batch job {id}")?,
    }
    if given.has("wait") { wait::wait(&mut client, &[id.into()]) } else { Ok(0) }
}

/// Also gives the script's name and arguments.
fn read_script(given: &Given) -> Result<(OsText, Vec<OsString>)> {
    if let Some(line) = given.bytes("wrap") {
        ensure!(given.operands.is_empty(), "Script arguments not permitted with --wrap option");
        return Ok((OsText([b"#!/bin/sh\n", line.as_bytes(), b"\n"].concat()), vec!["wrap".into()]));
    }
    let (script, command) = match given.operands.first().map(Path::new) {
        Some(path) => {
            let file = std::fs::File::open(path)
                .with_context(|| format!("Unable to open file {}", path.display()))?;
            (script::read_from(file, path.display())?, given.operands.clone())
        }
        None => (script::read_from(io::stdin(), "on standard input")?, vec!["sbatch".into()]),
    };
    ensure!(
        script.0.starts_with(b"#!"),
        "This does not look like a batch script. Begin it with a line such as #!/bin/sh"
    );
    Ok((script, command))
}

fn add_directives(given: Given, script: &OsText) -> Result<Given> {
    if given.has("wrap") {
        return Ok(given);
    }
    let found = directives::read(&TABLE, &script.0).map_err(Complaint::Usage)?;
    let given = given.over(found.given);
    if !found.ignored.is_empty() && !given.has("quiet") {
        let lines: Vec<String> = found.ignored.iter().map(|number| format!("line {number}")).collect();
        remark(format_args!(
            "sbatch: warning: #SBATCH is ignored where it is indented or follows a command: {}",
            lines.join(", ")
        ));
    }
    if found.has_pbs && given.latest(&["quiet", "ignore-pbs"]).is_none() {
        remark("sbatch: warning: #PBS lines are ignored; write them as #SBATCH, or give --ignore-pbs");
    }
    Ok(given)
}

fn array(text: &str) -> Result<Array, String> {
    let array = options::parse_array(text.trim_matches(['[', ']']))?;
    match array.indexes.last() {
        Some(..ids::ARRAY_SIZE) => Ok(array),
        _ => Err(format!("give indexes below {}", ids::ARRAY_SIZE)),
    }
}
