fn main() {
    link_the_unwinder();
    check_the_environment();
}

/// Every command would otherwise have to load libgcc_s.
fn link_the_unwinder() {
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|library| library == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}

/// `cargo install --git` does not read `.cargo/config.toml`, and no crate can set another's environment.
fn check_the_environment() {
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
