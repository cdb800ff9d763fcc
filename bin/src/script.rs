//! Reading a batch script as people really save it.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fairing_actors::job::MAX_SCRIPT_BYTES;
use fairing_messages::OsText;

pub fn read(path: &Path) -> Result<OsText> {
    let name = path.display();
    let file = std::fs::File::open(path);
    read_from(
        file.with_context(|| {
            format!("cannot read the script {name} (to run a program, put `--` before it)")
        })?,
        name,
    )
}

pub fn read_from(source: impl Read, name: impl Display) -> Result<OsText> {
    let mut text = Vec::new();
    let read = source.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut text);
    read.with_context(|| format!("cannot read the script {name}"))?;
    ensure!(
        !text.starts_with(b"\xff\xfe") && !text.starts_with(b"\xfe\xff"),
        "{name} is saved as UTF-16; save it as UTF-8"
    );
    let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    ensure!(
        !text.starts_with(b"\x7fELF") && !first_line.contains(&0),
        "{name} is not a script; to run a program, put `--` before it"
    );
    ensure!(
        text.len() <= MAX_SCRIPT_BYTES,
        "{name} is larger than the {} MiB that a script may be",
        MAX_SCRIPT_BYTES >> 20
    );
    let text = normalise(&text);
    ensure!(!text.trim_ascii().is_empty(), "the script {name} is empty");
    Ok(OsText(text))
}

/// The first line's ending tells how the file was saved. After a plain LF, a carriage return is data.
fn normalise(text: &[u8]) -> Vec<u8> {
    let mut text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // The kernel would miss a `#!` after blank lines, and the script would run under the wrong shell.
    if text.trim_ascii_start().starts_with(b"#!") {
        text = text.trim_ascii_start();
    }
    let first_ending = text.iter().position(|byte| b"\r\n".contains(byte)).map(|at| &text[at..]);
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    match first_ending {
        Some([b'\r', b'\n', ..]) => lines
            .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |line| [line, b"\n"]))
            .flatten()
            .copied()
            .collect(),
        Some(_) if !text.contains(&b'\n') => {
            text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect()
        }
        _ => text.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::normalise;

    #[test]
    fn every_way_of_saving_gives_the_same_script() {
        for saved in [
            "#!/bin/sh\r\necho a\r\n",
            "\u{feff}#!/bin/sh\necho a\n",
            "\r\n #!/bin/sh\r\necho a\r\n",
            "#!/bin/sh\recho a\r",
        ] {
            assert_eq!(normalise(saved.as_bytes()), b"#!/bin/sh\necho a\n", "{saved:?}");
        }
    }

    #[test]
    fn a_script_that_begins_with_a_plain_line_is_untouched() {
        let script = b"#!/bin/sh\ncat <<E\na\r\n\xff\0\nE\n";
        assert_eq!(normalise(script), script);
    }
}
