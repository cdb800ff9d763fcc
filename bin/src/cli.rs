//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use fairing_messages::HostName;
use fairing_messages::job::Array;
use fairing_messages::request::Target;

use crate::options::{Dependencies, JobOptions, parse_array, parse_duration, parse_signal, parse_target};

/// A batch and MPI cluster from one binary
#[derive(Parser)]
#[command(
    name = "fairing",
    version,
    after_help = "FAIRING_DIR names the agent's folder, for the agent and for clients."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run ranks in the foreground; inside a job, as a step on its hosts
    #[command(after_help = "Example: fairing run -N 4 -n 8 ./mpi_program")]
    Run(Run),
    /// Queue a batch job, and print its id
    #[command(
        override_usage = "fairing submit [OPTIONS] SCRIPT [ARGS]...\n       fairing submit [OPTIONS] -- PROGRAM [ARGS]...",
        after_help = "Example: fairing submit --array 1-100%8 --time 1h job.sh"
    )]
    Submit(Submit),
    /// List the queue
    #[command(after_help = "Example: fairing jobs --all --json")]
    Jobs(Jobs),
    /// Wait for jobs, and exit 0 if all of them succeeded, or else with the status of one that did not
    #[command(after_help = "Example: fairing wait 12 13.4")]
    Wait(Targets),
    /// End jobs, or tasks of an array
    #[command(after_help = "Example: fairing cancel 12 13.4")]
    Cancel(Targets),
    /// Keep waiting jobs from starting
    #[command(after_help = "Example: fairing hold 12")]
    Hold(Targets),
    /// Let held jobs start
    #[command(after_help = "Example: fairing release 12")]
    Release(Targets),
    /// Change waiting jobs
    #[command(after_help = "Example: fairing alter 12 --time 2h --priority 10")]
    Alter {
        #[command(flatten)]
        ids: Targets,
        #[command(flatten)]
        job: JobOptions,
        /// The most tasks of an array that run at once
        #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
        array_limit: Option<u32>,
    },
    /// Stop running batch jobs, and queue them again
    #[command(after_help = "Example: fairing requeue 12")]
    Requeue(Targets),
    /// Pause running jobs, and their time limits; they keep their slots and memory
    #[command(after_help = "Example: fairing suspend 12")]
    Suspend(Targets),
    /// Let suspended jobs go on
    #[command(after_help = "Example: fairing resume 12")]
    Resume(Targets),
    /// Send a signal to running jobs
    #[command(after_help = "Example: fairing signal USR1 12")]
    Signal {
        /// A name such as USR1, or a number
        #[arg(value_parser = parse_signal)]
        signal: u8,
        #[command(flatten)]
        ids: Targets,
    },
    /// Print what batch jobs have written
    #[command(after_help = "Example: fairing logs 12")]
    Logs(Targets),
    /// Say what a job is waiting for, or why it ended
    #[command(after_help = "Example: fairing why 12")]
    Why(Targets),
    /// List the hosts, or change them
    #[command(after_help = "Example: fairing hosts --json")]
    Hosts(crate::commands::hosts::Hosts),
    /// Watch the hosts, the queue, the shares and stuck fences
    #[command(after_help = "Example: fairing top")]
    Top,
    /// Look for what usually goes wrong on every host, and name each fix
    #[command(after_help = "Example: fairing doctor --user alice")]
    Doctor(crate::commands::doctor::Options),
    /// Check, show or reload the manager's settings
    #[command(subcommand, after_help = "Example: fairing config reload")]
    Config(crate::commands::hosts::Configure),
    /// Show the share tree and who has used what, or change it
    #[command(after_help = "Example: fairing shares --json")]
    Shares(crate::commands::shares::Options),
    /// Add up what jobs have asked for and used
    #[command(after_help = "Example: fairing usage --by user,month --since 2030-01-01")]
    Usage(crate::commands::usage::Options),
    /// Inside a step: contribute a value, and print every rank's in rank order
    #[command(after_help = "Example: fairing run -n 4 sh -c 'fairing gather $FAIRING_HOST'")]
    Gather(Gather),
    /// Inside a step: wait until every rank has called this
    #[command(
        after_help = "Example: fairing run -n 4 sh -c './prepare && fairing barrier --timeout 5m && ./work'"
    )]
    Barrier(Barrier),
    /// Inside a step of two ranks: measure the link between them
    #[command(after_help = "Example: fairing run -n 2 fairing perftest --transport shm --test latency")]
    Perftest(crate::perftest::Options),
    /// Run this host's agent in the foreground
    #[command(after_help = "Example: fairing agent --listen 10.0.0.2:7460 --join token")]
    Agent(Agent),
    /// Found or join a cluster, and start the Debian package's service
    #[command(after_help = "Example: fairing setup --join token --metrics 10.0.0.2:9460")]
    Setup(crate::commands::setup::Options),
    /// Write man pages, and completions for bash, zsh and fish
    #[command(after_help = "Example: fairing manuals ~/.local/share")]
    Manuals {
        /// The folder that holds man/, such as /usr/local/share
        dir: PathBuf,
    },
    /// Print a token with which a host can join
    #[command(after_help = "Example: (umask 077; fairing token --uses 8 > token)")]
    Token(Token),
    /// Run a command beside a private cluster, and then remove the cluster
    #[command(after_help = "Example: fairing local --hosts 4 --slots 2 -- fairing run -n 8 ./mpi_program")]
    Local(Local),
    /// Make other schedulers' commands, such as qconf, as links to this program
    #[command(after_help = "Example: fairing links /usr/local/bin")]
    Links {
        /// The folder for the links
        dir: PathBuf,
    },
    #[command(flatten)]
    Store(crate::commands::store::Command),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Fence {
    Auto,
    Ring,
    Tree,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: JobOptions,
    /// Begin each line of output with its rank
    #[arg(short, long)]
    pub label: bool,
    /// In a job: start at once, on slots that its other steps may be using
    #[arg(long)]
    pub overlap: bool,
    /// Give rank 0 a terminal
    #[arg(long, conflicts_with = "label")]
    pub pty: bool,
    /// How fences travel between hosts
    #[arg(long, default_value = "auto")]
    pub fence: Fence,
    /// The most children of a host in the tree [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub fence_width: Option<u32>,
    /// Fail any fence that takes longer than this
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub fence_timeout: Option<Duration>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub job: JobOptions,
    /// One task for each index, such as 1-100, 0-99:3 or 1,5,9; %N runs at most N at once
    #[arg(long, value_name = "INDEXES", value_parser = parse_array)]
    pub array: Option<Array>,
    #[command(flatten)]
    pub after: Dependencies,
    /// Do not start until released
    #[arg(long)]
    pub hold: bool,
    /// Run again if the job is lost with its host
    #[arg(long)]
    pub rerun: bool,
    /// Run nothing: take simulated hosts for the length of --time
    #[arg(long)]
    pub simulate: bool,
    /// Wait for the job, and exit with its status
    #[arg(long)]
    pub wait: bool,
    /// Where stdout and stderr go; %j is the job and %a the index [default: fairing-%j.out, or fairing-%j.%a.out]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    /// Where stderr goes, apart from stdout
    #[arg(short, long, value_name = "PATH")]
    pub error: Option<PathBuf>,
    /// A script, which is copied now, or after `--` a program; and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Jobs {
    /// Only these jobs, or tasks such as 12.3, whether or not they have ended
    #[arg(value_name = "ID", value_parser = parse_target)]
    pub targets: Vec<Target>,
    /// Ended jobs too
    #[arg(short, long)]
    pub all: bool,
    /// Only the jobs of these users
    #[arg(short, long = "user", value_name = "NAME", value_delimiter = ',', conflicts_with = "targets")]
    pub users: Vec<String>,
    /// Only the jobs with this name; may be repeated
    #[arg(long = "name", value_name = "NAME", conflicts_with = "targets")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Targets {
    /// Jobs, or tasks such as 12.3
    #[arg(required = true, value_name = "ID", value_parser = parse_target)]
    pub targets: Vec<Target>,
}

#[derive(Args)]
pub struct Barrier {
    /// Fail if the other ranks have not all arrived by then
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Gather {
    #[command(flatten)]
    pub fence: Barrier,
    /// Contributed with a newline [default: standard input, as it is]
    #[arg(allow_negative_numbers = true)]
    pub value: Option<OsString>,
}

#[derive(Args)]
pub struct Agent {
    /// The agent's folder [default: FAIRING_DIR, or /var/lib/fairing for root and ~/.local/state/fairing for others]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// This host's name in the cluster [default: the machine's]
    #[arg(long)]
    pub name: Option<HostName>,
    /// Slots to offer; 0 makes a login host [default: one per processor]
    #[arg(long, value_name = "N")]
    pub slots: Option<u32>,
    /// Where other agents reach this one [default: 127.0.0.1:7460, or the address that faces the manager]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Where /metrics is served [default: 127.0.0.1:9460]
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<SocketAddr>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Join the cluster of the token in this file [default: found a cluster]
    #[arg(long, value_name = "FILE")]
    pub join: Option<PathBuf>,
    /// How to write the log, which RUST_LOG filters
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t, env = "FAIRING_LOG_FORMAT")]
    pub log_format: crate::logs::LogFormat,
    /// How `fairing local` starts its agents
    #[arg(long, hide = true)]
    pub private: bool,
    /// How `fairing local --allocation` starts its agents
    #[arg(long, hide = true)]
    pub allocated: bool,
}

#[derive(Args)]
pub struct Token {
    /// How many hosts it admits
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub uses: u32,
    /// How long it is valid
    #[arg(long, value_name = "D", default_value = "24h", value_parser = parse_duration)]
    pub expires: Duration,
}

#[derive(Args)]
pub struct Local {
    /// The number of agents, named n1 to nN
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub hosts: u32,
    /// Slots on each [default: one per processor]
    #[arg(long, value_name = "S")]
    pub slots: Option<u32>,
    /// Inside a Slurm allocation: an agent on each of its nodes, with what was granted there
    #[arg(long, conflicts_with_all = ["hosts", "slots"])]
    pub allocation: bool,
    /// A TOML file of settings for every agent
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}
