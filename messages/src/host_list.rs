//! Many hosts in few words, as in `login,n[01-16,20]`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{BadHostName, HostName};

const MAX_NAMES: usize = 100_000;

/// It keeps the text that it was made from, which is also how it is stored and sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostList {
    text: String,
    /// In order, each once.
    names: Vec<HostName>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadHostList {
    #[error(transparent)]
    Name(#[from] BadHostName),
    #[error("in a list of hosts, brackets hold numbers and ranges, as in n[1-4,8]")]
    Range,
    #[error("a list may have at most {MAX_NAMES} hosts")]
    TooLong,
}

impl HostList {
    pub fn contains(&self, host: &HostName) -> bool {
        self.names.binary_search(host).is_ok()
    }

    pub fn names(&self) -> &[HostName] {
        &self.names
    }

    /// As they are written, with any repeats.
    pub fn expand(text: &str) -> Result<Vec<HostName>, BadHostList> {
        let (mut names, mut in_brackets) = (Vec::new(), false);
        let parts_names = |c: char| {
            in_brackets = c == '[' || in_brackets && c != ']';
            c == ',' && !in_brackets
        };
        for word in text.split(parts_names).map(str::trim) {
            match word.split_once('[').map(|(stem, rest)| (stem, rest.split_once(']'))) {
                None => expand_plain(word, &mut names)?,
                Some((stem, Some((ranges, end)))) => expand(stem, ranges, end, &mut names)?,
                Some((_, None)) => return Err(BadHostList::Range),
            }
        }
        Ok(names)
    }

    pub fn into_names(self) -> Vec<HostName> {
        self.names
    }
}

/// Numbers are as wide as the first of their range is written.
fn expand(stem: &str, ranges: &str, end: &str, names: &mut Vec<HostName>) -> Result<(), BadHostList> {
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, number) = (first.trim().len(), |text: &str| text.trim().parse::<u32>().ok());
        let (first, last) =
            number(first).zip(number(last)).filter(|(a, b)| a <= b).ok_or(BadHostList::Range)?;
        if names.len() + (last - first) as usize >= MAX_NAMES {
            return Err(BadHostList::TooLong);
        }
        for number in first..=last {
            names.push(format!("{stem}{number:0width$}{end}", width = width.min(64)).parse()?);
        }
    }
    Ok(())
}

impl FromStr for HostList {
    type Err = BadHostList;

    fn from_str(text: &str) -> Result<Self, BadHostList> {
        let mut names = Self::expand(text)?;
        names.sort_unstable();
        names.dedup();
        Ok(Self { text: text.into(), names })
    }
}

fn expand_plain(word: &str, names: &mut Vec<HostName>) -> Result<(), BadHostList> {
    names.push(word.parse()?);
    if names.len() > MAX_NAMES { Err(BadHostList::TooLong) } else { Ok(()) }
}

impl TryFrom<String> for HostList {
    type Error = BadHostList;

    fn try_from(text: String) -> Result<Self, BadHostList> {
        text.parse()
    }
}

impl From<HostList> for String {
    fn from(list: HostList) -> Self {
        list.text
    }
}

impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_expanded_and_bounded() {
        let names = |text: &str| text.parse::<HostList>().map(|list| format!("{:?}", list.names)).ok();
        assert_eq!(names("N[08-10,3]-ib, login,n08-ib").unwrap(), "[login, n08-ib, n09-ib, n10-ib, n3-ib]");
        for bad in ["", "a,", "n[", "n[2-1]", "n[a]", "n[1][2]", "n[0-4294967295]", "n1]"] {
            assert_eq!(names(bad), None, "{bad}");
        }
    }
}
