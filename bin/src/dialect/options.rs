//! A command's options and what Fairing does with each. One table drives the parser and the manual.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Honoured,
    /// Only for an option that cannot change a job's result.
    NoEffect,
    Refused,
}

/// The command's line in its migration page: its options, as they are written, by treatment.
#[cfg(test)]
fn manual_row(command: &str, options: &[(String, Treatment)]) -> String {
    let cell = |treatment| {
        let names = options.iter().filter(|&&(_, own)| own == treatment).map(|(name, _)| format!("`{name}`"));
        names.collect::<Vec<_>>().join(" ")
    };
    let [honoured, no_effect, refused] =
        [Treatment::Honoured, Treatment::NoEffect, Treatment::Refused].map(cell);
    format!("| `{command}` | {honoured} | {no_effect} | {refused} |")
}

/// The page has a table with the columns Command, Honoured, No effect and Refused.
#[cfg(test)]
#[track_caller]
pub fn assert_documented(page: &str, command: &str, options: impl IntoIterator<Item = (String, Treatment)>) {
    let row = manual_row(command, &Vec::from_iter(options));
    assert!(page.lines().any(|line| line == row), "the page should have this line:\n{row}");
}
