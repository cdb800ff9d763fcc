//! `fill_queue JOBS` queues that many separate jobs through the client library, for the benchmarks.
//!
//! Each has arguments of its own. Each thousand has an environment and a script of its own, of about 4 KB and 1 KB.

use fairing_messages::OsText;
use fairing_messages::job::{JobSpec, OutputFiles, Program};
use fairing_node::client::Client;
use fairing_node::home::Home;

/// Their submissions share commits.
const CLIENTS: usize = 64;
const JOBS_PER_SESSION: usize = 1000;

fn job(number: usize) -> (JobSpec, Program) {
    let session = number / JOBS_PER_SESSION;
    let script = format!("#!/bin/sh\n# run {session}\n{}sleep 3600\n", "# a line of the script\n".repeat(44));
    let mut program = Program {
        script: Some(OsText::from(script).into()),
        arguments: vec!["align.sh".into(), format!("samples/{number:08}.fastq").into()],
        directory: "/tmp".into(),
        ..Program::default()
    };
    program.environment.push("PATH", "/usr/bin:/bin");
    for variable in 0..60 {
        let value = format!("/opt/software/package-{variable}/version-{session}/lib/x86_64");
        program.environment.push(format!("PACKAGE_{variable}_ROOT"), value);
    }
    let files = Some(OutputFiles { stdout: "/dev/null".into(), ..OutputFiles::default() });
    (JobSpec { name: format!("align-{number}"), files, ..JobSpec::default() }, program)
}

fn main() {
    let jobs: usize =
        std::env::args().nth(1).and_then(|jobs| jobs.parse().ok()).expect("usage: fill_queue JOBS");
    std::thread::scope(|scope| {
        for first in 0..CLIENTS {
            scope.spawn(move || {
                let mut client =
                    Client::connect(Home::for_client().expect("FAIRING_DIR is set"), drop).unwrap();
                for (spec, program) in (first..jobs).step_by(CLIENTS).map(job) {
                    client.submit(spec, Some(program), false).unwrap();
                }
            });
        }
    });
}
