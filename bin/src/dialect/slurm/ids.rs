//! Slurm's names for jobs and array tasks.
//!
//! Slurm gives each array task a number of its own, and scripts count on that. Here it is made of the
//! job's id and the index, so it can be read back: task 3 of job 12 is 1 00000012 0000003.

use fairing_messages::request::Target;
use fairing_messages::{IndexSet, JobId};

/// Indexes are below this.
pub const ARRAY_SIZE: u32 = 10_000_000;
const INDEX_DIGITS: usize = 7;
const TASK_NUMBER_DIGITS: usize = 16;
/// The same number, in an output file's pattern.
pub const TASK_NUMBER_PATTERN: &str = "1%8j%7a";
/// What Slurm prints for the index of a job that is no array.
pub const NO_INDEX: u32 = u32::MAX - 1;
const MOST_NAMED_TASKS: u64 = 100_000;

pub fn number(job: JobId, index: Option<u32>) -> String {
    match index {
        Some(index @ ..ARRAY_SIZE) => format!("1{:08}{index:07}", job.0),
        _ => name(Target { job, index }),
    }
}

pub fn name(Target { job, index }: Target) -> String {
    index.map_or_else(|| job.to_string(), |index| format!("{job}_{index}"))
}

/// `12`, `12_3`, `12_[3-9%2]`, `12_*`, or a task's own number.
pub fn parse(text: &str) -> Result<Vec<Target>, String> {
    let targets = || {
        let (job, tasks) = text.split_once('_').unwrap_or((text, "*"));
        let digits = Some(job).filter(|job| job.bytes().all(|byte| byte.is_ascii_digit()))?;
        if digits.len() >= TASK_NUMBER_DIGITS && tasks == "*" {
            let (job, index) = digits.strip_prefix('1')?.split_at(digits.len() - 1 - INDEX_DIGITS);
            return Some(vec![Target { job: JobId(job.parse().ok()?), index: Some(index.parse().ok()?) }]);
        }
        let job = JobId(digits.parse().ok()?);
        if tasks == "*" {
            return Some(vec![job.into()]);
        }
        let indexes: IndexSet = tasks.trim_matches(['[', ']']).split('%').next()?.parse().ok()?;
        let is_usable = (1..=MOST_NAMED_TASKS).contains(&indexes.len());
        is_usable.then(|| indexes.iter().map(|index| Target { job, index: Some(index) }).collect())
    };
    targets().ok_or_else(|| format!("Invalid job id {text}"))
}

pub fn parse_all(texts: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<Vec<Target>> {
    let mut all = Vec::new();
    for text in texts {
        for item in super::arguments::items(text.as_ref()) {
            all.extend(parse(item).map_err(anyhow::Error::msg)?);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use fairing_messages::TaskId;

    use super::*;

    #[test]
    fn a_task_is_found_by_its_number_and_its_name() {
        for (job, index) in [(12, 3), (1, 0), (123_456_789_012, ARRAY_SIZE - 1)] {
            let (job, host) = (JobId(job), "n1".parse().unwrap());
            let (target, number) = (Target { job, index: Some(index) }, number(job, Some(index)));
            assert_eq!([parse(&number), parse(&name(target))], [Ok(vec![target]), Ok(vec![target])]);
            let path = fairing_node::output_path(&TASK_NUMBER_PATTERN.into(), TaskId { job, index }, &host).0;
            assert_eq!(path.to_str(), Some(&*number));
        }
        assert_eq!(parse("7_[1-3,9%2]").unwrap().len(), 4);
        for bad in ["", "abc", "7.0", "7_", "7_[0-99999999]", "+7", "2000000120000003"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
