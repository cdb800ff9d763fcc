//! Grid Engine's user and project files.

use std::io::{self, Write};

use fairing_messages::share::{ProjectEntry, UserEntry};

use super::fields::{Field, fields, items};
use crate::commands::shares::source::Mistake;
use crate::wording::printable;

pub const USER_KEYS: [&str; 5] = ["name", "oticket", "fshare", "delete_time", "default_project"];
pub const PROJECT_KEYS: [&str; 5] = ["name", "oticket", "fshare", "acl", "xacl"];

/// One file's fields. All but the name may be left out.
pub struct Record(Vec<Field>);

impl Record {
    pub fn parse(text: &str, keys: &[&str]) -> Result<Self, Mistake> {
        let mut record = Self(Vec::new());
        for field in fields(text) {
            if !keys.contains(&field.key.as_str()) {
                return Err(field.unknown(keys));
            }
            // A spool may give each of a user's projects a line.
            if field.key != "project" && record.get(&field.key).is_some() {
                return Err(field.mistake(format!("{} is given twice", field.key)));
            }
            record.0.push(field);
        }
        Ok(record)
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &Field> {
        self.0.iter().filter(move |field| field.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Field> {
        self.all(key).next()
    }

    pub fn user(&self) -> Result<UserEntry, Mistake> {
        let default_project =
            self.get("default_project").filter(|field| items(&field.value).next().is_some());
        Ok(UserEntry {
            name: self.name()?,
            override_tickets: self.number("oticket")?,
            functional_shares: self.number("fshare")?,
            delete_time: self.number("delete_time")?,
            default_project: default_project.map(|field| name_in(field, &field.value)).transpose()?,
        })
    }

    pub fn project(&self) -> Result<ProjectEntry, Mistake> {
        Ok(ProjectEntry {
            name: self.name()?,
            override_tickets: self.number("oticket")?,
            functional_shares: self.number("fshare")?,
            allowed: self.names("acl")?,
            excluded: self.names("xacl")?,
        })
    }

    pub fn number<T: std::str::FromStr + Default>(&self, key: &str) -> Result<T, Mistake> {
        self.get(key).map_or(Ok(T::default()), Field::number)
    }

    pub fn names(&self, key: &str) -> Result<Vec<String>, Mistake> {
        self.all(key).flat_map(|field| items(&field.value).map(move |name| name_in(field, name))).collect()
    }

    pub fn name(&self) -> Result<String, Mistake> {
        let field = self.get("name").ok_or_else(|| Mistake::new(1, "there is no line with the name"))?;
        name_in(field, &field.value)
    }
}

/// The manager checks names too, but could not say on which line.
pub fn name_in(field: &Field, name: &str) -> Result<String, Mistake> {
    let checked = fairing_actors::share::check_name(name);
    checked.map(|()| name.into()).map_err(|error| field.mistake(crate::wording::shares::error(&error)))
}

pub fn write_user(out: &mut impl Write, user: &UserEntry) -> io::Result<()> {
    let UserEntry { name, override_tickets, functional_shares, delete_time, default_project } = user;
    writeln!(out, "name {}\noticket {override_tickets}\nfshare {functional_shares}", printable(name))?;
    writeln!(
        out,
        "delete_time {delete_time}\ndefault_project {}",
        default_project.as_deref().unwrap_or("NONE")
    )
}

pub fn write_project(out: &mut impl Write, project: &ProjectEntry) -> io::Result<()> {
    let ProjectEntry { name, override_tickets, functional_shares, allowed, excluded } = project;
    let list = |names: &[String]| if names.is_empty() { "NONE".into() } else { names.join(" ") };
    writeln!(out, "name {name}\noticket {override_tickets}\nfshare {functional_shares}")?;
    writeln!(out, "acl {}\nxacl {}", list(allowed), list(excluded))
}
