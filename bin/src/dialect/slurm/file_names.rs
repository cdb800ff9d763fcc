//! Slurm's patterns for the names of files, such as `%x-%4a.out`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fairing_messages::OsText;

use super::ids;
use crate::commands::launch::literal;
use crate::dialect::people;

/// Calls `field` with each letter and the width that it is to be padded to. What is not a field passes
/// through `text`. A backslash anywhere makes all of it text.
pub fn expand(
    pattern: &OsStr,
    text: impl Fn(&OsText) -> OsText,
    field: impl Fn(u8, usize) -> Option<String>,
) -> OsText {
    let (mut rest, mut name) = (pattern.as_bytes(), Vec::new());
    if rest.contains(&b'\\') {
        return text(&OsText(rest.iter().copied().filter(|&byte| byte != b'\\').collect()));
    }
    while let [byte, after @ ..] = rest {
        let (digits, tail) = after.split_at(after.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let width = String::from_utf8_lossy(digits).parse().unwrap_or(0).min(9);
        match tail
            .split_first()
            .filter(|_| *byte == b'%')
            .and_then(|(&letter, tail)| Some((field(letter, width)?, tail)))
        {
            Some((value, tail)) => {
                name.extend(value.bytes());
                rest = tail;
            }
            None => {
                name.extend(text(&OsText(vec![*byte])).0);
                rest = after.strip_prefix(b"%").filter(|_| *byte == b'%').unwrap_or(after);
            }
        }
    }
    OsText(name)
}

pub struct Batch<'a> {
    pub directory: &'a OsText,
    pub name: &'a str,
    pub is_array: bool,
}

impl Batch<'_> {
    /// Gives one of Fairing's own patterns, which is filled in when the job starts.
    pub fn pattern(&self, pattern: &OsStr) -> OsText {
        let field = |letter, width| {
            let padded = |letter| if width > 0 { format!("%{width}{letter}") } else { format!("%{letter}") };
            Some(match letter {
                b'j' | b'J' if self.is_array => ids::TASK_NUMBER_PATTERN.into(),
                b'j' | b'J' | b'A' => padded('j'),
                b'a' if self.is_array => padded('a'),
                b'a' => ids::NO_INDEX.to_string(),
                b'n' | b't' => format!("{:0width$}", 0),
                b'N' => "%h".into(),
                b's' => "batch".into(),
                b'u' => people::user().replace('%', "%%"),
                b'x' => self.name.replace('%', "%%"),
                _ => return None,
            })
        };
        let name = expand(pattern, literal, field);
        Path::join(literal(self.directory).as_path(), name.as_path()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_become_fairings() {
        let batch = Batch { directory: &"/5%a".into(), name: "9%j", is_array: true };
        let pattern = |text: &str| String::from_utf8(batch.pattern(text.as_ref()).0).unwrap();
        assert_eq!(pattern("%x.%A_%4a.%N.%2t"), "/5%%a/9%%j.%j_%4a.%h.00");
        assert_eq!(pattern("/%%j.%h.%"), "/%%j.%%h.%%");
        assert_eq!(pattern("/a\\%j"), "/a%%j");
    }
}
