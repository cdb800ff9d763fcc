//! The Debian packages, unpacked outside the checkout.

use fairing_tests::harness::Toolchain::OpenMpi;
use fairing_tests::harness::{Sandbox, build_packages, mpi_turn};
use fairing_tests::scenarios::mpi::EIGHT_ON_FOUR;

#[test]
fn what_they_hold_works() {
    let sandbox = Sandbox::default();
    let [fairing, dialects] = build_packages(&sandbox);
    let shell = |script: &str| sandbox.command("bash").arg("-ec").arg(script).run();
    sandbox.command("dpkg-deb").arg("-x").arg(fairing).arg(".").ok();
    assert_eq!(shell("ls usr/bin").ok(), "fairing\n", "it must fit beside other schedulers");
    sandbox.command("dpkg-deb").arg("-x").arg(dialects).arg(".").ok();
    std::fs::remove_file(sandbox.root().join("bin/fairing")).unwrap();

    let local = || sandbox.command(sandbox.path("usr/bin/fairing")).words("local --hosts 4 --slots 2");
    let turn = mpi_turn();
    assert_eq!(
        local().words("fairing run -N 4 -n 8").arg(OpenMpi.build("mpi_check")).arg("8").ok(),
        EIGHT_ON_FOUR
    );
    drop(turn);
    assert!(local().arg("usr/bin/sinfo").ok().contains("n[1-4]"));

    let page = shell("MANPATH=usr/share/man man --warnings fairing-hosts-drain").exits(0);
    assert!(page.stdout.contains("--reason") && page.stderr.is_empty(), "{page}");
    let complete = ". usr/share/bash-completion/completions/fairing; COMP_WORDS=(fairing doc) COMP_CWORD=1; \
        _fairing fairing doc fairing; echo $COMPREPLY";
    assert_eq!(shell(complete).ok(), "doctor\n");
    shell("promtool check config usr/share/fairing/dashboards/prometheus.yml").ok();

    // The units name programs and other units, which must be found below this root.
    shell("cp -rn /lib/systemd/system lib/systemd; ln -s fairing usr/bin/prometheus").ok();
    let verify =
        shell("systemd-analyze verify --man=no --root=$PWD fairing.service fairing-prometheus.service");
    let is_known = |line: &str| line.contains("Unknown key") && line.contains("DelegateSubgroup");
    assert!(verify.status == 0 && verify.stderr.lines().all(is_known), "{verify}");
}
