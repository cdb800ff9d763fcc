//! `--export`: which of the submitter's variables a job or a step gets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fairing_messages::Environment;

use crate::dialect::people::ACCOUNT;

/// What a login would set, since nothing works without it.
fn least(own: &Environment) -> Environment {
    let mut environment = Environment::default();
    if let Some(user) = &*ACCOUNT {
        environment.push("HOME", &user.dir);
        environment.push("SHELL", &user.shell);
        environment.push("USER", &user.name);
        environment.push("LOGNAME", &user.name);
    }
    // The script must still find srun.
    let folders = std::env::split_paths(OsStr::from_bytes(own.get("PATH").unwrap_or_default()));
    let commands = folders.filter(|folder| folder.join("srun").exists()).take(1);
    let path = std::env::join_paths(commands.chain(["/usr/local/bin", "/usr/bin", "/bin"].map(Into::into)));
    environment.push("PATH", path.unwrap_or_default());
    environment
}

/// Quotes keep a comma within a value.
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quote, mut before) = (None, b',');
    list.split(move |&byte| {
        let opens = b"'\"".contains(&byte) && b",=".contains(&std::mem::replace(&mut before, byte));
        before = byte;
        quote = match quote {
            Some(open) => Some(open).filter(|_| byte != open),
            None => Some(byte).filter(|_| opens),
        };
        byte == b',' && quote.is_none()
    })
}

fn unquoted(text: &[u8]) -> &[u8] {
    match text {
        [open @ (b'\'' | b'"'), inner @ .., close] if open == close => inner,
        _ => text,
    }
}

pub fn select(list: Option<&OsStr>, own: Environment) -> Environment {
    let Some(list) = list else { return own };
    let items: Vec<&[u8]> = items(list.as_bytes()).map(unquoted).collect();
    let has = |word: &str| items.iter().any(|item| item.eq_ignore_ascii_case(word.as_bytes()));
    let mut chosen = match (has("ALL"), has("NIL")) {
        (true, _) => own.clone(),
        (_, true) => Environment::default(),
        _ => least(&own),
    };
    for item in &items {
        let mut parts = item.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        if let Some(value) = parts.next().map(unquoted).or_else(|| own.get(&name)) {
            chosen.set(&name, OsStr::from_bytes(value));
        }
    }
    chosen
}
