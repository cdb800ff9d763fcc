//! The values of options, in Slurm's notations.

use std::ops::RangeInclusive;
use std::time::Duration;

use fairing_messages::Size;
use fairing_messages::job::{After, Dependency, JobSignal, Reach, Warning};

use super::ids;
use crate::options::parse_signal;

const USUAL_WARNING: Duration = Duration::from_secs(60);

pub fn count(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().ok().filter(|&count| count > 0).ok_or("give a whole number above zero")
}

pub fn nodes(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let (least, most) = (count(least)?, count(most)?);
    (least <= most).then_some(least..=most).ok_or("the range ends before it begins")
}

/// A bare number is megabytes.
pub fn memory(text: &str) -> Result<u64, String> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "M" } else { "" };
    format!("{text}{unit}").parse().map(|Size(bytes)| bytes)
}

pub fn megabytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// As in `500M` or `4G`.
pub fn size(bytes: u64) -> String {
    if bytes == 0 { "0".into() } else { Size(megabytes(bytes) << 20).into() }
}

/// `[B:]SIGNAL[@SECONDS]`
pub fn warning(text: &str) -> Result<Warning, String> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let reach = match flags {
        "" => Reach::Steps,
        "B" | "b" => Reach::Shell,
        _ => return Err("before the colon, only B is supported".into()),
    };
    let (signal, before) = match rest.split_once('@') {
        Some((signal, seconds)) => {
            (signal, Duration::from_secs(seconds.parse::<u16>().map_err(|_| "after @ come seconds")?.into()))
        }
        None => (rest, USUAL_WARNING),
    };
    Ok(Warning { signal: JobSignal { number: parse_signal(signal)?, reach }, before })
}

pub const SINGLETON: &str = "singleton";
pub const DEPENDENCY_KINDS: [(&str, After); 5] = [
    ("after", After::Start),
    ("afterok", After::Success),
    ("afternotok", After::Failure),
    ("afterany", After::Any),
    ("aftercorr", After::EachTask),
];

/// Leaves out `singleton`, which names no job.
pub fn dependencies(text: &str) -> Result<Vec<Dependency>, String> {
    if text.contains('?') {
        return Err("alternatives with ? are not supported".into());
    }
    if text.contains('+') {
        return Err("a delay with + is not supported".into());
    }
    let mut all = Vec::new();
    for item in text.split(',').filter(|&item| !item.is_empty() && item != SINGLETON) {
        let (kind, jobs) = item.split_once(':').unwrap_or(("afterany", item));
        let known = DEPENDENCY_KINDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind));
        let &(_, after) =
            known.ok_or("the kinds are after, afterok, afternotok, afterany, aftercorr and singleton")?;
        for job in jobs.split(':') {
            all.extend(ids::parse(job)?.into_iter().map(|on| Dependency { on, after }));
        }
    }
    Ok(all)
}

pub fn features(text: &str) -> Result<Vec<String>, &'static str> {
    if text.contains(['|', '[', '(', '*', '!']) {
        return Err("features can only be joined with &");
    }
    Ok(text.split(['&', ',']).map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect())
}

/// `[TYPE:]COUNT`
pub fn typed_count(text: &str) -> Result<(Option<String>, u32), &'static str> {
    let (kind, count) = text.rsplit_once(':').map_or((None, text), |(kind, count)| (Some(kind), count));
    Ok((kind.map(Into::into), count.parse().map_err(|_| "give a count, as in 2 or a100:2")?))
}

pub struct Generic {
    pub name: String,
    pub kind: Option<String>,
    pub count: u32,
}

/// `NAME[:TYPE][:COUNT],...`
pub fn generics(text: &str) -> Result<Vec<Generic>, &'static str> {
    let one = |item: &str| {
        let item = item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item);
        let (name, rest) = item.split_once([':', '*']).unwrap_or((item, "1"));
        let is_only_type = !rest.contains(':') && rest.starts_with(char::is_alphabetic);
        let (kind, count) = if is_only_type { (Some(rest.into()), 1) } else { typed_count(rest)? };
        Ok(Generic { name: name.into(), kind, count })
    };
    text.split(',').filter(|item| !item.is_empty() && !item.eq_ignore_ascii_case("none")).map(one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_in_megabytes_unless_it_says_otherwise() {
        for (text, mega) in
            [("500", 500), ("1536MB", 1536), ("2g", 2048), ("2.0gb", 2048), ("1048576K", 1024)]
        {
            assert_eq!(memory(text), Ok(mega << 20), "{text}");
        }
        assert!(memory("lots").is_err() && memory("").is_err());
    }

    #[test]
    fn dependencies_name_kinds_jobs_and_tasks() {
        let read = |text| {
            let all = dependencies(text).ok()?;
            Some(all.iter().map(|one| (one.after, one.on.job.0, one.on.index)).collect::<Vec<_>>())
        };
        let expected = [(After::Success, 1, None), (After::Success, 2, Some(3)), (After::Any, 4, None)];
        assert_eq!(read("afterok:1:2_3,singleton,4").unwrap(), expected);
        for bad in ["before:1", "afterok:1?afterok:2", "afterok:", "afterok:1+5"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
