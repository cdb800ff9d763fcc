//! The shell of `-S`, started as a login shell.
//!
//! A profile may change any variable and the working folder, and many set `PATH` afresh. So a first shell
//! notes what the job was given, and the login shell puts that back. It then reads the script itself, since
//! no child would have the profile's functions and aliases, such as `module`.

use std::ffi::OsStr;
use std::path::Path;

use fairing_messages::OsText;

use super::environment::USUAL_PATH;

/// Takes the shell, the part of `PATH` that gives way to the profile's, the script and its arguments.
const BOURNE: &str = r#"usual=$1; shift
exec "$0" -l -c '_profiles_path=$PATH; command . /dev/fd/9 2>/dev/null; exec 9<&-
PATH=$PATH:$_profiles_path; unset _profiles_path; cd "$PWD" || exit; . "$0"' "$@" 9<<END
$(PATH=${PATH%:"$usual"}; export -p)
END"#;

/// Takes the same. With a command, only a dash before its name makes a C shell a login shell.
const C_SHELL: &str = r#"PATH=${PATH%:"$1"}; export _script=$2; shift 2
_restore=
for _name in $(compgen -e); do
    case $_name in _ | _script) continue; esac
    export "_job_$_name=${!_name}"
    _restore+="setenv $_name \$_job_$_name:q; unsetenv _job_$_name; "
done
exec -a "-${0##*/}" "$0" -c "set _path = (\$path:q); $_restore"'set path = ($path:q $_path:q); cd $PWD:q; source $_script:q' "$@""#;

/// What runs a script, given its path and its arguments. The shells are those of the default `login_shells`.
pub fn interpreter(shell: &OsStr) -> Vec<OsText> {
    let (first, prelude) = match Path::new(shell).file_name().and_then(OsStr::to_str) {
        Some("sh" | "bash" | "ksh") => (shell, BOURNE),
        Some("csh" | "tcsh") => ("/bin/bash".as_ref(), C_SHELL),
        _ => return vec![shell.to_owned().into()],
    };
    [first, "-c".as_ref(), prelude.as_ref(), shell, USUAL_PATH.as_ref()]
        .map(|word| word.to_owned().into())
        .into()
}
