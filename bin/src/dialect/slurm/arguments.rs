//! Command lines as Slurm reads them, driven by each command's table of options.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;

use anyhow::{Result, anyhow};
use lexopt::Arg;

use super::Complaint;
use crate::dialect::options::Treatment;

/// In the lists, an option is its spellings with commas between, and then `=` if it takes a value or
/// `[=]` if it may. Its first long spelling is its name.
pub struct Table {
    pub command: &'static str,
    pub synopsis: &'static str,
    /// Options end at the first other word, which is a script or a program.
    pub launches: bool,
    pub honoured: &'static [&'static str],
    pub no_effect: &'static [&'static str],
    pub refused: &'static [&'static str],
    /// Each variable, and the option that it stands for.
    pub variables: &'static [(&'static str, &'static str)],
}

const EVERYWHERE: &str = "--help --usage -V,--version";

#[derive(Clone, Copy)]
pub struct Entry {
    text: &'static str,
    pub treatment: Treatment,
}

impl Entry {
    pub fn spellings(self) -> &'static str {
        self.text.trim_end_matches(['[', '=', ']'])
    }

    fn long_names(self) -> impl Iterator<Item = &'static str> {
        self.spellings().split(',').filter_map(|spelling| spelling.strip_prefix("--"))
    }

    fn name(self) -> &'static str {
        self.long_names().next().unwrap_or(self.spellings())
    }
}

impl Table {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let lists: [(&[&str], _); 4] = [
            (self.honoured, Treatment::Honoured),
            (&[EVERYWHERE], Treatment::Honoured),
            (self.no_effect, Treatment::NoEffect),
            (self.refused, Treatment::Refused),
        ];
        lists.into_iter().flat_map(|(list, treatment)| {
            list.iter()
                .flat_map(|text| text.split_ascii_whitespace())
                .map(move |text| Entry { text, treatment })
        })
    }

    /// A long option may be cut short, as far as it stays the only one.
    fn find(&self, argument: &Arg<'_>) -> Result<Entry, String> {
        match *argument {
            Arg::Short(letter) => {
                let short = format!("-{letter}");
                let found = self.entries().find(|entry| entry.spellings().split(',').any(|own| own == short));
                found.ok_or_else(|| format!("invalid option -- '{letter}'"))
            }
            Arg::Long(name) => {
                if let Some(entry) = self.entries().find(|entry| entry.long_names().any(|own| own == name)) {
                    return Ok(entry);
                }
                let mut longer =
                    self.entries().filter(|entry| entry.long_names().any(|own| own.starts_with(name)));
                match (longer.next(), longer.next()) {
                    (Some(entry), None) => Ok(entry),
                    (Some(_), Some(_)) => Err(format!("option '--{name}' is ambiguous")),
                    _ => Err(format!("unrecognized option '--{name}'")),
                }
            }
            Arg::Value(_) => Err("expected an option".into()),
        }
    }

    pub fn parse(&self, words: Vec<OsString>) -> Result<Given, String> {
        let (mut parser, mut given) = (lexopt::Parser::from_args(words), Given::default());
        parser.set_short_equals(false);
        while let Some(argument) = parser.next().map_err(|error| error.to_string())? {
            if let Arg::Value(word) = argument {
                given.operands.push(word);
                if self.launches {
                    given.operands.extend(parser.raw_args().map_err(|error| error.to_string())?);
                }
                continue;
            }
            let entry = self.find(&argument)?;
            if entry.treatment == Treatment::Refused {
                return Err(format!("option '--{}' is not supported by Fairing", entry.name()));
            }
            let value = match entry.text {
                text if text.ends_with("[=]") => parser.optional_value().unwrap_or_default(),
                text if text.ends_with('=') => {
                    parser.value().map_err(|_| format!("option '--{}' requires an argument", entry.name()))?
                }
                _ => OsString::new(),
            };
            given.options.push((entry.name(), value));
        }
        Ok(given)
    }

    pub fn environment(&self) -> Given {
        let set =
            |&(variable, option)| Some((option, std::env::var_os(variable).filter(|text| !text.is_empty())?));
        self.variables.iter().filter_map(set).collect()
    }

    pub fn help(&self) -> String {
        let list = |treatment| {
            let entries = self.entries().filter(|entry| entry.treatment == treatment);
            entries.map(|entry| format!("  {}\n", entry.text.replace('=', "=VALUE"))).collect::<String>()
        };
        let [honoured, no_effect, refused] =
            [Treatment::Honoured, Treatment::NoEffect, Treatment::Refused].map(list);
        format!(
            "Usage: {} {}\n\nThis is Fairing, and these options mean what they do in Slurm:\n{honoured}\n\
             These have no effect:\n{no_effect}\nThese are refused:\n{refused}",
            self.command, self.synopsis
        )
    }
}

/// Of an option that is given twice, the later counts.
#[derive(Clone, Default)]
pub struct Given {
    options: Vec<(&'static str, OsString)>,
    pub operands: Vec<OsString>,
}

impl FromIterator<(&'static str, OsString)> for Given {
    fn from_iter<I: IntoIterator<Item = (&'static str, OsString)>>(options: I) -> Self {
        Self { options: options.into_iter().collect(), operands: Vec::new() }
    }
}

impl Given {
    pub fn over(mut self, mut weaker: Self) -> Self {
        weaker.options.retain(|(name, _)| !self.has(name));
        weaker.options.append(&mut self.options);
        Self { options: weaker.options, ..self }
    }

    pub fn words(&self) -> impl Iterator<Item = String> {
        self.operands.iter().map(|word| word.to_string_lossy().into())
    }

    pub fn has(&self, name: &str) -> bool {
        self.bytes(name).is_some()
    }

    /// Among options that exclude each other.
    pub fn latest(&self, names: &[&str]) -> Option<&'static str> {
        self.options.iter().rev().map(|&(name, _)| name).find(|name| names.contains(name))
    }

    pub fn bytes(&self, name: &str) -> Option<&OsStr> {
        self.options.iter().rev().find(|&&(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.bytes(name).map(|value| value.to_string_lossy().into())
    }

    /// The items of every list that was given with the option.
    pub fn list(&self, name: &str) -> Vec<String> {
        let values = self.options.iter().filter(|&&(own, _)| own == name);
        values
            .flat_map(|(_, value)| items(&value.to_string_lossy()).map(String::from).collect::<Vec<_>>())
            .collect()
    }

    pub fn read<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
        self.text(name).map(|text| parse(&text).map_err(|why| invalid(name, why))).transpose()
    }

    pub fn count(&self, name: &str) -> Result<Option<u32>> {
        self.read(name, super::values::count)
    }
}

pub fn invalid(name: &str, why: impl Display) -> anyhow::Error {
    anyhow!(Complaint::Value(format!("Invalid --{name} specification: {why}")))
}

/// A comma within brackets parts nothing.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let parts = move |c: char| {
        in_brackets = c == '[' || in_brackets && c != ']';
        c == ',' && !in_brackets
    };
    list.split(parts).map(str::trim).filter(|item| !item.is_empty())
}
