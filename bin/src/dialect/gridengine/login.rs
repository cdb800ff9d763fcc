//! A script's shell, started as a login shell.
//!
//! A profile may change any variable and the working folder, and many set `PATH` afresh. So a first shell
//! notes what the job was given, and the login shell puts that back. It then reads the script itself, since
//! no child would have the profile's functions and aliases, such as `module`.

use std::ffi::OsStr;
use std::path::Path;

use fairing_messages::OsText;

use super::environment::{USUAL_PATH, USUAL_SHELL};

/// Takes the shell, the part of `PATH` that gives way to the profile's, its options, the script and its arguments.
///
/// A bash script can tell that it is being sourced, and many then do nothing. So bash runs it, after a `BASH_ENV` that
/// reads the profile. Left to bash, the profile would come first, and could replace that variable.
const BOURNE: &str = r#"_usual=$1 _options=${2:+"set $2; "}; shift 2
exec 9<<END
$(PATH=${PATH%:"$_usual"}; export -p)
END
_restore='_profiles_path=$PATH; command . /dev/fd/9 2>/dev/null; exec 9<&-
PATH=$PATH:$_profiles_path; unset _profiles_path; cd "$PWD" || exit; '
[ "${0##*/}" = bash ] || exec "$0" -l -c "$_restore$_options"'. "$0"' "$@"
BASH_ENV=/dev/fd/8 exec "$0" --noprofile -l "$@" 8<<END
unset BASH_ENV; exec 8<&-
[ ! -r /etc/profile ] || . /etc/profile
for _profile in ~/.bash_profile ~/.bash_login ~/.profile; do [ ! -r "\$_profile" ] || { . "\$_profile"; break; }; done; unset _profile
$_restore [ ! -r "\${BASH_ENV-}" ] || . "\$BASH_ENV"; $_options
END"#;

/// Takes the same. With a command, only a dash before its name makes a C shell a login shell.
const C_SHELL: &str = r#"PATH=${PATH%:"$1"}; export _script=$3; shift 3
_restore=
for _name in $(compgen -e); do
    case $_name in _ | _script) continue; esac
    export "_job_$_name=${!_name}"
    _restore+="setenv $_name \$_job_$_name:q; unsetenv _job_$_name; "
done
exec -a "-${0##*/}" "$0" -c "set _path = (\$path:q); $_restore"'set path = ($path:q $_path:q); cd $PWD:q; source $_script:q' "$@""#;

/// What runs a script, given its path and its arguments. If this is empty, its `#!` line decides.
pub fn interpreter(chosen: Option<&OsStr>, script: &[u8]) -> Vec<OsText> {
    if let Some(shell) = chosen {
        return login(shell, "").unwrap_or_else(|| vec![shell.to_owned().into()]);
    }
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let line = String::from_utf8_lossy(first_line.strip_prefix(b"#!").unwrap_or_default());
    // Options that `set` can turn on once the profile has been read.
    let is_settable = |word: &str| {
        word.strip_prefix('-').is_some_and(|letters| {
            !letters.is_empty() && letters.chars().all(|letter| "aefuvx".contains(letter))
        })
    };
    let words = match Vec::from_iter(line.split_ascii_whitespace())[..] {
        [] => login(USUAL_SHELL.as_ref(), ""),
        [shell] | ["/usr/bin/env" | "/bin/env", shell] => login(shell.as_ref(), ""),
        [shell, options] if is_settable(options) => login(shell.as_ref(), options),
        _ => None,
    };
    words.unwrap_or_default()
}

/// The shells are those of the default `login_shells`.
fn login(shell: &OsStr, options: &str) -> Option<Vec<OsText>> {
    let (first, prelude) = match Path::new(shell).file_name()?.to_str()? {
        "sh" | "bash" | "ksh" => (shell, BOURNE),
        "csh" | "tcsh" if options.is_empty() => ("/bin/bash".as_ref(), C_SHELL),
        _ => return None,
    };
    let words = [first, "-c".as_ref(), prelude.as_ref(), shell, USUAL_PATH.as_ref(), options.as_ref()];
    Some(words.map(|word| word.to_owned().into()).into())
}
