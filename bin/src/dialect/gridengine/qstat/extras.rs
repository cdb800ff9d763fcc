//! The columns of `qstat -ext` and `-pri`. Fairing has no tickets or urgency, so those are 0.

use std::fmt::Write;

use fairing_messages::job::Usage;

use crate::dialect::gridengine::jobs::{Line, one_word};
use crate::dialect::gridengine::values::{GIGABYTE, TABLE_TIME, clock, local_time};

#[derive(Clone, Copy)]
pub struct Extras {
    pub usage: bool,
    pub priorities: bool,
}

/// Seconds of CPU time, and gigabytes read and written.
pub fn usage(line: &Line<'_>) -> Option<(f64, f64)> {
    let Usage { cpu_micros, read, written, .. } = line.task?.usage();
    Some((cpu_micros as f64 / 1e6, (read + written) as f64 / GIGABYTE))
}

impl Extras {
    /// `-ext` alone gives the time's room to its own columns.
    pub fn has_time(self) -> bool {
        self.priorities || !self.usage
    }

    /// Up to the queue's column.
    pub fn titles(self) -> String {
        let parts = [
            (true, "job-ID  prior   "),
            (self.priorities, "nurg    npprior "),
            (self.priorities || self.usage, "ntckts  "),
            (self.priorities, " ppri "),
            (true, "name       user         "),
            (self.usage, "project          department "),
            (true, "state "),
            (self.has_time(), "submit/start at     "),
            (self.usage, "cpu        mem     io      tckts ovrts otckt ftckt stckt share "),
        ];
        parts.into_iter().filter_map(|(is_shown, titles)| is_shown.then_some(titles)).collect()
    }

    /// What stands under those titles.
    pub fn head(self, line: &Line<'_>) -> String {
        if !self.usage && !self.priorities {
            return line.head();
        }
        let (record, priority) = (line.record(), line.priority());
        let mut text = format!("{:7} {priority:7.5} ", record.id.0);
        let _ = match self.priorities {
            true => write!(text, "0.00000 {priority:7.5} 0.00000 {:5} ", record.spec.priority),
            false => write!(text, "0.00000 "),
        };
        let _ = write!(text, "{:10.10} {:12.12} ", one_word(&record.spec.name), one_word(&record.owner.name));
        if self.usage {
            let _ = write!(
                text,
                "{:16.16} defaultdep ",
                one_word(record.spec.project.as_deref().unwrap_or("NA"))
            );
        }
        let _ = write!(text, "{:5}", line.state());
        if self.has_time() {
            let _ = write!(text, " {}", local_time(line.time(), TABLE_TIME));
        }
        if self.usage {
            let used = usage(line).map(|(cpu, io)| {
                format!("{}:{} 0.00000 {io:7.5}", cpu as u64 / 86_400, clock(cpu as u64 % 86_400))
            });
            let _ = write!(text, " {:26}     0     0     0     0     0 0.00 ", used.unwrap_or_default());
        }
        text
    }
}
