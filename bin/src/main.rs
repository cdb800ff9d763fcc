fn main() -> std::process::ExitCode {
    fairing_bin::main(|node| node)
}
