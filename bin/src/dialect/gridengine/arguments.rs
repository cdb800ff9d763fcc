//! Reading a command line by its table. Grid Engine's options are whole words, with their values apart.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::{Result, bail};

use super::Complaint;
use crate::dialect::options::Treatment;

const MISUSE: u8 = 2;

/// Each option is written with its values, as in `-pe NAME SLOTS`. One in brackets may be left out.
pub struct Table {
    pub command: &'static str,
    pub operands: &'static str,
    pub honoured: &'static [&'static [&'static str]],
    pub no_effect: &'static [&'static str],
    pub refused: &'static [&'static [&'static str]],
}

/// An option that is honoured.
#[derive(Clone)]
pub struct Given {
    pub name: &'static str,
    pub values: Vec<OsString>,
    /// How many operands came before it.
    pub place: usize,
}

#[derive(Default)]
pub struct Parsed {
    pub options: Vec<Given>,
    pub operands: Vec<OsString>,
}

fn name_of(usage: &'static str) -> &'static str {
    usage.split(' ').next().unwrap_or(usage)
}

fn misuse(text: String) -> anyhow::Error {
    Complaint { status: MISUSE, lines: vec![text] }.into()
}

impl Table {
    fn entries(&self) -> impl Iterator<Item = (&'static str, Treatment)> {
        let all = |group: &'static [&'static str], how| group.iter().map(move |&usage| (usage, how));
        (self.honoured.iter().flat_map(move |group| all(group, Treatment::Honoured)))
            .chain(all(self.no_effect, Treatment::NoEffect))
            .chain(self.refused.iter().flat_map(move |group| all(group, Treatment::Refused)))
    }

    #[cfg(test)]
    pub fn treatments(&self) -> impl Iterator<Item = (String, Treatment)> {
        self.entries().map(|(usage, treatment)| (name_of(usage).into(), treatment))
    }

    /// What follows a job's program is the program's own.
    pub fn parse(&self, words: Vec<OsString>) -> Result<Parsed> {
        let (command, has_program) = (self.command, self.operands.contains("ARGUMENT"));
        let is_option = |word: &OsString| word.len() > 1 && word.as_encoded_bytes().starts_with(b"-");
        let (mut words, mut parsed) = (words.into_iter().peekable(), Parsed::default());
        while let Some(word) = words.next() {
            if word == "--" || !is_option(&word) {
                if self.operands.is_empty() {
                    return Err(misuse(format!("{command}: invalid option argument \"{}\"", word.display())));
                }
                parsed.operands.extend((word != "--").then_some(word));
                if has_program {
                    parsed.operands.extend(words.by_ref());
                }
                continue;
            }
            if word == "-help" || word == "--help" {
                self.print_help()?;
                return Err(Complaint { status: 0, lines: Vec::new() }.into());
            }
            let (usage, treatment) = match self.entries().find(|&(usage, _)| word == name_of(usage)) {
                None => {
                    return Err(misuse(format!("{command}: invalid option argument \"{}\"", word.display())));
                }
                Some((usage, Treatment::Refused)) => {
                    return Err(misuse(format!("{command}: Fairing does not support the option {usage}")));
                }
                Some(entry) => entry,
            };
            // `set` is what it does anyway. The other two would tell the job which cores to take.
            if word == "-binding"
                && let Some(way) = words.next_if(|way| way == "env" || way == "pe" || way == "set")
                && way != "set"
            {
                return Err(misuse(format!(
                    "{command}: Fairing does not support -binding {}",
                    way.display()
                )));
            }
            let mut values = Vec::new();
            for wanted in usage.split(' ').skip(1) {
                let is_optional = wanted.starts_with('[');
                match words.next_if(|next| !is_optional || !is_option(next)) {
                    None if !is_optional => {
                        return Err(misuse(format!("{command}: a value is missing in {usage}")));
                    }
                    // A variable that was not set must not silently undo a dependency or a limit.
                    Some(value) if value.is_empty() && word != "-C" => {
                        return Err(misuse(format!("{command}: a value is empty in {usage}")));
                    }
                    value => values.extend(value),
                }
            }
            if treatment == Treatment::Honoured {
                parsed.options.push(Given { name: name_of(usage), values, place: parsed.operands.len() });
            }
        }
        Ok(parsed)
    }

    fn print_help(&self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        writeln!(out, "{}", format!("usage: {} [OPTION...] {}", self.command, self.operands).trim_end())?;
        self.entries().try_for_each(|(usage, treatment)| match treatment {
            Treatment::Honoured => writeln!(out, "  {usage}"),
            Treatment::NoEffect => writeln!(out, "  {usage:28}has no effect"),
            Treatment::Refused => Ok(()),
        })
    }
}

impl Given {
    /// Its first value, or an empty one.
    pub fn text(&self) -> Cow<'_, str> {
        self.values.first().map(|value| value.to_string_lossy()).unwrap_or_default()
    }

    pub fn list(&self) -> Vec<String> {
        items(&self.text())
    }

    pub fn is_yes(&self) -> Result<bool> {
        match &*self.text().to_ascii_lowercase() {
            "y" | "yes" => Ok(true),
            "n" | "no" => Ok(false),
            other => bail!("{} takes y or n, not \"{other}\"", self.name),
        }
    }
}

impl Parsed {
    pub fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }

    pub fn last(&self, name: &str) -> Option<&Given> {
        self.options.iter().rfind(|given| given.name == name)
    }

    /// The items of every use of the option.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.options.iter().filter(|given| given.name == name).flat_map(Given::list).collect()
    }
}

pub fn items(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}
