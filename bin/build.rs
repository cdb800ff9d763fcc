//! `cargo install --git` does not read `.cargo/config.toml`, and no crate can set another's environment.

fn main() {
    for (name, value, cost) in [
        ("AWS_LC_SYS_NO_JITTER_ENTROPY", "1", "agents start more slowly"),
        ("LIBSQLITE3_FLAGS", "-DHAVE_FDATASYNC", "the store writes more for each commit"),
    ] {
        println!("cargo::rerun-if-env-changed={name}");
        if std::env::var_os(name).is_none() {
            println!("cargo::warning=without {name}={value} in the environment of this build, {cost}");
        }
    }
}
