//! `salloc`

use std::ffi::OsString;

use anyhow::Result;
use fairing_messages::OsText;
use fairing_messages::job::Cause;
use fairing_node::current_program;

use super::arguments::{Given, Table};
use super::variables::{Granted, STEP_COUNTER};
use super::{remark, request};
use crate::commands::connect;
use crate::wording;

pub const TABLE: Table = Table {
    command: "salloc",
    synopsis: "[OPTION...] [PROGRAM [ARGUMENT...]]",
    launches: true,
    honoured: &[request::HONOURED],
    no_effect: &[request::NO_EFFECT, "--bell --no-bell --wait-all-nodes="],
    refused: &[request::REFUSED, "-H,--hold -I,--immediate -K,--kill-command --no-shell"],
    variables: &[
        ("SALLOC_ACCOUNT", "account"),
        ("SALLOC_PARTITION", "partition"),
        ("SALLOC_TIMELIMIT", "time"),
    ],
};

pub fn main(given: Given) -> Result<u8> {
    let mut spec = request::spec(&given, &["interactive".into()])?;
    request::add_note(&mut spec, request::ALLOCATION, String::new());
    let words = match &given.operands[..] {
        [] => vec![std::env::var_os("SHELL").unwrap_or("/bin/sh".into())],
        words => words.to_vec(),
    };
    let program = request::adjust(&given, current_program(words.iter().map(OsText::from).collect(), None)?);
    let say = |line: String| (!given.has("quiet")).then(|| remark(format_args!("salloc: {line}")));
    let counter = tempfile::NamedTempFile::new()?;

    let (job, outcome) =
        request::send(&mut connect()?, &given, spec, "Job submit/allocate failed", |client, spec| {
            client.run_beside_job(spec, &program, |client, allocation| {
                let granted = Granted::read(client, allocation)?;
                say(format!("Granted job allocation {}", granted.record.id));
                let variables =
                    granted.of_job().into_iter().map(|(name, value)| (name, OsString::from(value)));
                Ok(variables.chain([(STEP_COUNTER.into(), counter.path().into())]).collect())
            })
        })?;
    match (&outcome.cause, wording::outcome(&outcome, None)) {
        (Some(Cause::NotStarted(_)), Some(reason)) => remark(format_args!("salloc: error: {reason}")),
        (Some(_), Some(reason)) => {
            remark(format_args!("salloc: Job allocation {job} has been revoked: {reason}"))
        }
        _ => _ = say(format!("Relinquishing job allocation {job}")),
    }
    Ok(outcome.status())
}
