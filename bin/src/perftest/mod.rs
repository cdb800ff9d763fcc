//! `fairing perftest`: a benchmark of one link, written on the public rank library alone.

mod measure;

use std::io::Write;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use fairing_messages::Size;
use fairing_node::rank::{Blocking, Transports, WithinHost};

use crate::table;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Transport {
    /// Plaintext, for comparison with other libraries
    Tcp,
    Tls,
    Unix,
    Shm,
}

#[derive(Clone, Copy, ValueEnum)]
enum Test {
    /// Half a round trip
    Latency,
    /// Messages a second, one call for each
    Rate,
    Bandwidth,
    /// One receive among 10,000 unexpected messages, newest first
    Match,
    /// The same, with a mask
    MatchMasked,
}

#[derive(Args)]
pub struct Options {
    /// [default: each one that can join the two ranks]
    #[arg(long)]
    transport: Option<Transport>,
    /// [default: each]
    #[arg(long)]
    test: Option<Test>,
    /// The size of a message [default: 1M for bandwidth, and else 8]
    #[arg(long, value_name = "BYTES", value_parser = |text: &str| text.parse().or_else(|_| text.parse().map(|Size(bytes)| bytes)))]
    size: Option<u64>,
    /// Print each result as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Transport {
    fn join(self) -> Result<Blocking> {
        let within_host = match self {
            Self::Tcp | Self::Tls => WithinHost::Network,
            Self::Unix => WithinHost::UnixSocket,
            Self::Shm => WithinHost::SharedMemory,
        };
        Ok(Blocking::join_with(Transports { within_host, plaintext: self == Self::Tcp })?)
    }
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

fn chosen<T: ValueEnum>(choice: Option<T>) -> Vec<T> {
    choice.map_or_else(|| T::value_variants().to_vec(), |choice| vec![choice])
}

pub fn run(options: &Options) -> Result<u8> {
    let (mut rows, mut is_first) = (Vec::new(), false);
    for transport in chosen(options.transport) {
        let rank = transport.join()?;
        ensure!(
            rank.size() == 2,
            "perftest needs two ranks; start it with `fairing run -n 2 fairing perftest`"
        );
        is_first = rank.rank() == 0;
        if [Transport::Unix, Transport::Shm].contains(&transport) && !rank.shares_host_with(1 - rank.rank()) {
            ensure!(
                options.transport.is_none(),
                "{} needs both ranks on one host; add -N 1 to `fairing run`",
                name(transport)
            );
            continue;
        }
        for test in chosen(options.test) {
            let size = options.size.unwrap_or(if let Test::Bandwidth = test { 1 << 20 } else { 8 }) as usize;
            ensure!(
                size <= rank.limits().message,
                "a message may have at most {} bytes",
                rank.limits().message
            );
            let (value, unit) = match test {
                Test::Latency => (measure::latency(&rank, size)? * 1e6, "us"),
                Test::Rate => (measure::rate(&rank, size)?, "msg/s"),
                Test::Bandwidth => (measure::rate(&rank, size)? * size as f64 / f64::from(1 << 30), "GiB/s"),
                Test::Match => (measure::matching(&rank, size, 0)? * 1e6, "us"),
                Test::MatchMasked => (measure::matching(&rank, size, 0xffff << 32)? * 1e6, "us"),
            };
            if is_first && options.json {
                let row = serde_json::json!({ "value": value, "unit": unit, "transport": name(transport), "test": name(test), "size": size });
                writeln!(std::io::stdout(), "{row}")?;
            }
            let figure = if value >= 1000.0 { format!("{value:.0}") } else { format!("{value:.3}") };
            rows.push([name(transport), name(test), size.to_string(), format!("{figure} {unit}")]);
        }
        rank.leave()?;
    }
    if is_first && !options.json {
        table::print(["TRANSPORT", "TEST", "BYTES", "RESULT"], rows.into_iter())?;
    }
    Ok(0)
}
