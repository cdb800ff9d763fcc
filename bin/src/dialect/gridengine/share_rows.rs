//! Rows of the share tree, as `sge_share_mon` prints them.

use std::str::FromStr;

use fairing_messages::Timestamp;
use fairing_messages::share::Row;

use crate::wording::printable;

const MAX_WIDTH: usize = 4096;

pub enum Value<'a> {
    Time(Option<Timestamp>),
    Text(&'a str),
    Count(u64),
    Real(f64),
}

/// A name, and the value for a row of a report that was made at a time.
pub type Field = (&'static str, fn(&Row, Timestamp) -> Value<'_>);

pub const FIELDS: [Field; 19] = [
    ("curr_time", |_, at| Value::Time(Some(at))),
    ("usage_time", |row, at| Value::Time(row.user.as_ref().map(|_| at))),
    ("node_name", |row, _| Value::Text(&row.path)),
    ("user_name", |row, _| Value::Text(row.user.as_deref().unwrap_or_default())),
    ("project_name", |row, _| Value::Text(row.project.as_deref().unwrap_or_default())),
    ("shares", |row, _| Value::Count(row.shares.into())),
    ("job_count", |row, _| Value::Count(row.running)),
    ("level%", |row, _| Value::Real(row.level)),
    ("total%", |row, _| Value::Real(row.total)),
    ("long_target_share", |row, _| Value::Real(row.long_target)),
    // Grid Engine shows none for the root.
    ("short_target_share", |row, _| Value::Real(if row.depth == 0 { 0.0 } else { row.short_target })),
    ("actual_share", |row, _| Value::Real(row.actual_share)),
    ("usage", |row, _| Value::Real(row.usage)),
    ("cpu", |row, _| Value::Real(row.decayed.cpu)),
    ("mem", |row, _| Value::Real(row.decayed.mem)),
    ("io", |row, _| Value::Real(row.decayed.io)),
    ("ltcpu", |row, _| Value::Real(row.long_term.cpu)),
    ("ltmem", |row, _| Value::Real(row.long_term.mem)),
    ("ltio", |row, _| Value::Real(row.long_term.io)),
];

#[derive(Default)]
pub struct RowFormat<'a> {
    pub fields: Vec<Field>,
    pub line_prefix: &'a [u8],
    pub after_field: &'a [u8],
    pub after_line: &'a [u8],
    pub strings: StringFormat,
    pub with_names: bool,
    pub readable_times: bool,
}

impl RowFormat<'_> {
    pub fn header(&self, out: &mut Vec<u8>) {
        self.fields.iter().for_each(|(name, _)| out.extend([name.as_bytes(), self.after_field].concat()));
        out.extend(self.after_line);
    }

    pub fn row(&self, out: &mut Vec<u8>, row: &Row, at: Timestamp) {
        out.extend(self.line_prefix);
        for (name, value) in &self.fields {
            if self.with_names {
                out.extend(name.bytes().chain([b'=']));
            }
            match value(row, at) {
                Value::Time(Some(time)) if self.readable_times => self.strings.write(out, &readable(time)),
                Value::Time(time) => out.extend((time.unwrap_or_default().0 / 1000).to_string().bytes()),
                Value::Text(text) => self.strings.write(out, &printable(text)),
                Value::Count(count) => out.extend(count.to_string().bytes()),
                Value::Real(real) => out.extend(format!("{real:.6}").bytes()),
            }
            out.extend(self.after_field);
        }
        if !self.fields.is_empty() {
            out.extend(self.after_line);
        }
    }
}

fn readable(time: Timestamp) -> String {
    super::values::local_time(time, super::values::LONG_TIME).to_string()
}

/// What `printf` would make of one `%s`. Width and precision count bytes, as they do there.
#[derive(Clone, Default)]
pub struct StringFormat {
    before: String,
    after: String,
    to_the_left: bool,
    width: usize,
    precision: Option<usize>,
}

impl StringFormat {
    fn write(&self, out: &mut Vec<u8>, text: &str) {
        let text = &text.as_bytes()[..text.len().min(self.precision.unwrap_or(usize::MAX))];
        let padding = vec![b' '; self.width.saturating_sub(text.len())];
        let (first, second) = if self.to_the_left { (text, &padding[..]) } else { (&padding[..], text) };
        out.extend([self.before.as_bytes(), first, second, self.after.as_bytes()].concat());
    }

    fn parse(text: &str) -> Option<Self> {
        let number = |digits: &str| {
            let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
            format!("0{digits}").parse().ok().filter(|&number| is_plain && number <= MAX_WIDTH)
        };
        let (before, rest) = literal(text);
        let (spec, rest) = rest.strip_prefix('%')?.split_once('s')?;
        let (after, "") = literal(rest) else { return None };
        let sizes = spec.trim_start_matches('-');
        let (width, precision) = match sizes.split_once('.') {
            Some((width, precision)) => (number(width)?, Some(number(precision)?)),
            None => (number(sizes)?, None),
        };
        Some(Self { before, after, to_the_left: sizes != spec, width, precision })
    }
}

/// The text up to the first conversion, and the rest.
fn literal(mut text: &str) -> (String, &str) {
    let mut literal = String::new();
    loop {
        let (plain, rest) = text.split_at(text.find('%').unwrap_or(text.len()));
        literal.push_str(plain);
        let Some(rest) = rest.strip_prefix("%%") else { return (literal, rest) };
        literal.push('%');
        text = rest;
    }
}

impl FromStr for StringFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!("give text with one %s, which may have a width and precision up to {MAX_WIDTH} as in %-20.8s; %% is a percent sign")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_format_has_one_conversion() {
        let apply = |format: &str| {
            let mut out = Vec::new();
            format.parse::<StringFormat>().ok()?.write(&mut out, "alice");
            String::from_utf8(out).ok()
        };
        for (format, expected) in
            [("%s", "alice"), ("[%7s]", "[  alice]"), ("%%s%-4.2s%%", "%sal  %"), ("%.ss", "s")]
        {
            assert_eq!(apply(format).as_deref(), Some(expected));
        }
        for format in
            ["", "%%s", "%n", "%s%s", "%s%", "%d s", "%*s", "%1$s", "%+5s", "%.-1s", "%99999999999s"]
        {
            assert_eq!(apply(format), None, "{format}");
        }
    }

    #[test]
    fn a_row_without_fields_is_its_prefix_alone() {
        let mut format =
            RowFormat { line_prefix: b"> ", after_field: b",", after_line: b"\n", ..RowFormat::default() };
        let (mut out, row) = (Vec::new(), Row { shares: 7, ..Row::default() });
        format.row(&mut out, &row, Timestamp(0));
        format.fields.push(FIELDS[5]);
        format.row(&mut out, &row, Timestamp(0));
        assert_eq!(out, b"> > 7,\n");
    }
}
