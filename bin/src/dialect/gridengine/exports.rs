//! The list that `-v` takes.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result, ensure};

/// A name without a value gets the one that it has here, or an empty one.
pub fn parse(mut list: &[u8]) -> Result<Vec<(String, OsString)>> {
    let mut variables = Vec::new();
    while !list.is_empty() {
        let end = list.iter().position(|byte| b"=,".contains(byte)).unwrap_or(list.len());
        let name = String::from_utf8_lossy(&list[..end]).trim_end_matches('\\').trim().to_owned();
        ensure!(!name.is_empty(), "a variable in the list of -v has no name");
        let (value, rest) = match list[end..].split_first() {
            Some((b'=', rest)) => {
                split_value(rest).with_context(|| format!("the quotes around {name}'s value are amiss"))?
            }
            other => {
                let own = std::env::var_os(&name).unwrap_or_default();
                (own.as_bytes().into(), other.map_or(&[][..], |(_, rest)| rest))
            }
        };
        variables.push((name, OsString::from_vec(value)));
        list = rest;
    }
    Ok(variables)
}

/// A comma is part of the value within quotes, or after a backslash unless another `NAME=` follows.
fn split_value(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (quote, mut rest) = match text {
        [quote @ (b'\'' | b'"'), rest @ ..] => (Some(*quote), rest),
        _ => (None, text),
    };
    let mut value = Vec::new();
    loop {
        match (rest, quote) {
            ([], _) => return quote.is_none().then_some((value, rest)),
            ([last], Some(quote)) if *last == quote => return Some((value, &[])),
            ([last, b',', after @ ..] | [last, b'\\', b',', after @ ..], Some(quote)) if *last == quote => {
                return Some((value, after));
            }
            ([b',', after @ ..], None) => return Some((value, after)),
            ([b'\\', b',', after @ ..], None) if begins_assignment(after) => return Some((value, after)),
            ([b'\\', byte @ b',', after @ ..] | [byte, after @ ..], _) => {
                value.push(*byte);
                rest = after;
            }
        }
    }
}

fn begins_assignment(text: &[u8]) -> bool {
    let end = text.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
    end.is_some_and(|end| end > 0 && text[end] == b'=')
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn commas_part_variables_unless_they_are_quoted() {
        let read = |list: &str| {
            let pairs = parse(list.as_bytes()).ok()?.into_iter();
            Some(pairs.map(|(name, value)| format!("{name}<{}>", value.display())).collect::<String>())
        };
        assert_eq!(read("A=1,B=x=y,UNSET_HERE,C=").unwrap(), "A<1>B<x=y>UNSET_HERE<>C<>");
        assert_eq!(read("X='a,b',Y=\"it's\",Z=it's").unwrap(), "X<a,b>Y<it's>Z<it's>");
        assert_eq!(read(r"X=a\,b\,Y=1").unwrap(), "X<a,b>Y<1>");
        assert_eq!([read("X='a"), read("=1")], [None, None]);
    }
}
