//! A job's folder and files, in which Grid Engine fills in a few variables of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fairing_messages::OsText;
use fairing_messages::job::OutputFiles;

use super::environment::home;
use super::request::Request;
use crate::commands::launch::literal;

/// The home folder, unless another was asked for.
pub fn directory(request: &Request) -> Result<PathBuf> {
    let Some(asked) = &request.directory else { return Ok(home()) };
    let variables = [("$HOME", home().into()), ("$USER", super::user().into())];
    let path = fill_in(&under_home(asked.as_os_str()), &variables);
    let is_unknown = |name: &str| path.as_path().to_string_lossy().contains(name);
    ensure!(
        !["$JOB_ID", "$JOB_NAME", "$TASK_ID", "$HOSTNAME"].into_iter().any(is_unknown),
        "Fairing supports only $HOME and $USER in the folder of -wd"
    );
    let path = std::path::absolute(path.as_path()).context("cannot tell the current folder")?;
    Ok(path.components().collect())
}

pub fn files(request: &Request, name: &str, directory: &Path) -> OutputFiles {
    let (name, folder) = (literal(&name.into()), literal(&directory.into()));
    let task = if request.is_array() { "%a" } else { "0" };
    let variables = [
        ("$HOME", literal(&home().into())),
        ("$USER", literal(&super::user().into())),
        ("$JOB_ID", "%j".into()),
        ("$JOB_NAME", name.clone()),
        ("$HOSTNAME", "%h".into()),
        ("$TASK_ID", task.into()),
    ];
    let pattern =
        |path: &OsString| folder.as_path().join(fill_in(&literal(&under_home(path)), &variables).as_path());
    let output = |path: &Option<OsString>, letter: char| {
        let mut usual = name.as_path().as_os_str().to_owned();
        usual.push(format!(".{letter}%j{}", if request.is_array() { ".%a" } else { "" }));
        let Some(path) = path.as_ref().map(pattern) else { return folder.as_path().join(usual).into() };
        let is_folder = path.as_os_str().as_bytes().ends_with(b"/")
            || fill_in(&path.clone().into(), &[("%%", "%".into())]).as_path().is_dir();
        OsText::from(if is_folder { path.join(usual) } else { path })
    };
    OutputFiles {
        stdout: output(&request.stdout, 'o'),
        stderr: (!request.joins_streams).then(|| output(&request.stderr, 'e')),
        stdin: request.stdin.as_ref().map(|path| pattern(path).into()),
        append: true,
    }
}

/// No shell has seen the `~` of a directive.
fn under_home(path: &OsStr) -> OsText {
    match path.as_bytes() {
        [b'~'] => home().into(),
        [b'~', b'/', rest @ ..] => OsText([home().as_os_str().as_bytes(), b"/", rest].concat()),
        _ => path.into(),
    }
}

fn fill_in(text: &OsText, variables: &[(&str, OsText)]) -> OsText {
    let (mut filled, mut rest) = (Vec::new(), &text.0[..]);
    while let [first, ..] = rest {
        let found = variables.iter().find(|(name, _)| rest.starts_with(name.as_bytes()));
        let (taken, value) =
            found.map_or((1, std::slice::from_ref(first)), |(name, value)| (name.len(), &value.0));
        filled.extend(value);
        rest = &rest[taken..];
    }
    OsText(filled)
}
