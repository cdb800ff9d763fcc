//! Each command's options. `docs/gridengine.md` shows the same.

use super::arguments::Table;

/// What `qalter` can change too.
const ALTERABLE: &[&str] = &[
    "-N NAME",
    "-P PROJECT",
    "-hard",
    "-l RESOURCE=VALUE,...",
    "-p PRIORITY",
    "-pe NAME SLOTS",
    "-q QUEUE",
    "-soft",
];
/// What batch and interactive jobs have in common beside that.
const LAUNCH: &[&str] = &[
    "-A ACCOUNT",
    "-V",
    "-clear",
    "-cwd",
    "-hold_jid JOB,...",
    "-now n",
    "-v NAME[=VALUE],...",
    "-w e|w|n",
    "-wd FOLDER",
];
const BATCH: &[&str] = &[
    "-@ FILE",
    "-C PREFIX",
    "-S SHELL",
    "-a [[CC]YY]MMDDhhmm[.SS]",
    "-b y|n",
    "-e PATH",
    "-h",
    "-hold_jid_ad JOB,...",
    "-i PATH",
    "-j y|n",
    "-notify",
    "-o PATH",
    "-r y|n",
    "-shell y|n",
    "-sync y|n",
    "-t FIRST[-LAST[:STEP]]",
    "-tc TASKS",
    "-terse",
];
/// Mail, labels and hints to the scheduler.
const IDLE: &[&str] = &[
    "-M ADDRESS,...",
    "-R y|n",
    "-ac NAME=VALUE,...",
    "-binding STRATEGY",
    "-dc NAME,...",
    "-dl TIME",
    "-js SHARE",
    "-m EVENTS",
    "-sc NAME=VALUE,...",
];
const ABSENT: &[&str] = &["-ar", "-c", "-ckpt", "-display", "-jsv", "-masterq", "-verify"];

pub const QSUB: Table = Table {
    command: "qsub",
    operands: "[SCRIPT [ARGUMENT...]]",
    honoured: &[ALTERABLE, LAUNCH, BATCH],
    no_effect: IDLE,
    refused: &[ABSENT, &["-pty"]],
};

pub const QRSH: Table = Table {
    command: "qrsh",
    operands: "[HOST] [COMMAND [ARGUMENT...]]",
    honoured: &[ALTERABLE, LAUNCH, &["-b y", "-inherit", "-noshell", "-nostdin", "-pty y|n", "-verbose"]],
    no_effect: IDLE,
    refused: &[ABSENT, &["-@", "-S", "-e", "-h", "-i", "-j", "-notify", "-o"]],
};

pub const QLOGIN: Table = Table {
    command: "qlogin",
    operands: "",
    honoured: &[ALTERABLE, LAUNCH],
    no_effect: IDLE,
    refused: &[ABSENT],
};

pub const QALTER: Table = Table {
    command: "qalter",
    operands: "JOB...",
    honoured: &[ALTERABLE, &["-a [[CC]YY]MMDDhhmm[.SS]", "-h u|U", "-tc TASKS", "-u USER,..."]],
    no_effect: IDLE,
    refused: &[
        ABSENT,
        &["-A", "-S", "-V", "-cwd", "-e", "-hold_jid", "-hold_jid_ad", "-i", "-j", "-notify", "-o", "-ot"],
        &["-r", "-v", "-w", "-wd"],
    ],
};

pub const QDEL: Table = Table {
    command: "qdel",
    operands: "JOB...",
    honoured: &[&["-t FIRST[-LAST[:STEP]]", "-u USER,..."]],
    no_effect: &["-f"],
    refused: &[],
};

pub const QHOLD: Table = Table {
    command: "qhold",
    operands: "JOB...",
    honoured: &[&["-h u", "-u USER,..."]],
    no_effect: &[],
    refused: &[&["-t"]],
};

pub const QRLS: Table = Table { command: "qrls", ..QHOLD };

pub const QMOD: Table = Table {
    command: "qmod",
    operands: "JOB|QUEUE...",
    honoured: &[&["-cj", "-d", "-e", "-rj", "-sj", "-usj"]],
    no_effect: &["-f"],
    refused: &[&["-c", "-cq", "-r", "-rq", "-s", "-sq", "-us", "-usq"]],
};

pub const QSTAT: Table = Table {
    command: "qstat",
    operands: "",
    honoured: &[&[
        "-F [RESOURCE,...]",
        "-explain a|c|A|E",
        "-ext",
        "-f",
        "-g c|d|t",
        "-j [JOB,...]",
        "-ne",
        "-pe NAME,...",
        "-pri",
        "-q QUEUE,...",
        "-qs STATES",
        "-r",
        "-s STATES",
        "-t",
        "-u USER,...",
        "-xml",
    ]],
    no_effect: &["-ncb"],
    refused: &[&["-U", "-l", "-urg"]],
};

pub const QACCT: Table = Table {
    command: "qacct",
    operands: "",
    honoured: &[&[
        "-A [ACCOUNT]",
        "-P [PROJECT]",
        "-b TIME",
        "-d DAYS",
        "-e TIME",
        "-g [GROUP]",
        "-h [HOST]",
        "-j [JOB]",
        "-o [OWNER]",
        "-pe [NAME]",
        "-q [QUEUE]",
        "-slots [SLOTS]",
        "-t FIRST[-LAST[:STEP]]",
    ]],
    no_effect: &[],
    refused: &[&["-D", "-ar", "-f", "-l"]],
};

pub const QHOST: Table = Table {
    command: "qhost",
    operands: "",
    honoured: &[&["-F [RESOURCE,...]", "-h HOST,...", "-j", "-ncb", "-q", "-u USER,...", "-xml"]],
    no_effect: &[],
    refused: &[&["-l"]],
};

pub const QSELECT: Table = Table {
    command: "qselect",
    operands: "",
    honoured: &[&["-U USER,...", "-pe NAME,...", "-q QUEUE,...", "-qs STATES"]],
    no_effect: &[],
    refused: &[&["-l"]],
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::gridengine::qconf;
    use crate::dialect::options::{Treatment, assert_documented};

    #[test]
    fn the_migration_page_shows_every_table() {
        let page = include_str!("../../../../docs/gridengine.md");
        for table in [QSUB, QRSH, QLOGIN, QALTER, QDEL, QHOLD, QRLS, QMOD, QSTAT, QACCT, QHOST, QSELECT] {
            assert_documented(page, table.command, table.treatments());
        }
        assert_documented(page, "qconf", qconf::verbs().map(|(verb, ..)| (verb.into(), Treatment::Honoured)));
    }
}
