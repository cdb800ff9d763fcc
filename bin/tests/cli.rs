//! The command line, as far as it needs no cluster.
//!
//! Because this file exists, `cargo test` builds the binary that the black-box tests run.

use std::process::Command;

/// Returns the status, stdout and stderr.
fn fairing(words: &str) -> (i32, String, String) {
    let empty = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairing"));
    let output = command.args(words.split_whitespace()).env("FAIRING_DIR", empty.path()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

#[test]
fn every_command_has_help_with_an_example() {
    let (status, overview, _) = fairing("--help");
    assert_eq!(status, 0);
    let commands = "run submit jobs wait cancel hold release logs why hosts gather barrier agent token local top doctor setup manuals";
    for command in commands.split(' ') {
        assert!(overview.contains(&format!("\n  {command} ")), "{command} is not in {overview}");
        let (status, help, errors) = fairing(&format!("{command} --help"));
        assert!(status == 0 && errors.is_empty() && help.contains("Example: "), "{help}{errors}");
    }
}

#[test]
fn a_bad_option_is_named() {
    for (words, message) in [
        ("launch", "unrecognized subcommand 'launch'"),
        ("run", "<PROGRAM>"),
        ("run --bogus true", "unexpected argument '--bogus'"),
        ("run -n 0 true", "--ranks"),
        ("run --fence star true", "auto, ring, tree"),
        ("run --pty --label true", "cannot be used with"),
        ("run --time 90 true", "with its unit, such as 90s"),
        ("run --mem lots true", "such as 512M or 4G"),
        ("submit --array 5-1 -- true", "--array"),
        ("submit --array 1-5%0 -- true", "after % comes a number above zero"),
        ("cancel all", "give a job such as 12"),
        ("agent --listen nowhere", "--listen"),
    ] {
        let (status, output, errors) = fairing(words);
        assert!(status == 2 && output.is_empty() && errors.contains(message), "{words}: {status}\n{errors}");
    }
}
