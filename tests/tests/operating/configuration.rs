//! A mistake in the file is named with its line, and with the key that may have been meant.

use fairing_tests::harness::{Sandbox, source_path};

#[test]
fn every_mistake_has_its_line() {
    let sandbox = Sandbox::default();
    for (text, complaint) in [
        ("slots = 2\nslotz = 3", "2: unknown field `slotz`; the nearest valid key is `slots`\n"),
        ("KillGrace = '1s'", "1: unknown field `KillGrace`; the nearest valid key is `kill_grace`"),
        ("[queue.short]", "1: unknown field `queue`; the nearest valid key is `queues`"),
        ("[queues.a]\n\nmaxtime = '1h'", "3: unknown field `maxtime`; the nearest valid key is `max_time`"),
        ("[limits]\nuser = {}", "2: unknown field `user`; the nearest valid key is `users`"),
        ("[queues.a]\nadmins = []", ", or else move this line above the first [table]"),
        ("'a`, expected `b' = 1", "1: unknown field `a`, expected `b`; the nearest valid key is"),
        ("\nslots = 'many'", "2: invalid type"),
        ("bind = true\nslots = ", "2: "),
        ("# é\n\nhost_timeout = '0s'", "3: host_timeout must be between a second and a day"),
        ("slots = 1\nprolog = 'here'", "2: prolog must be an absolute path"),
        ("\ndefault_queue = 'x'", "2: default_queue is \"x\""),
        ("[shares.weights]\ncpu = 1\nio = -1", "3: shares.weights.io must be between"),
        ("[queues.a]\nmax_time = '1s'\ndefault_time = '2s'", "3: in queue \"a\", default_time is above"),
        ("[consumables]\nx = 1\n[hosts.'n[1-2]']\nconsumables.x = 1", "4: the consumable \"x\" belongs both"),
    ] {
        for text in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            sandbox.write("bad.toml", text);
            sandbox.fairing("config check bad.toml").run().complains("bad.toml, line ").says(complaint);
        }
    }
}

#[test]
fn the_packaged_file_is_valid_with_and_without_its_examples() {
    let sandbox = Sandbox::default();
    let shipped = std::fs::read_to_string(source_path("../bin/debian/fairing.toml")).unwrap();
    let examples =
        shipped.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' '));
    let examples: Vec<&str> = examples.collect();
    assert!(examples.contains(&"slots = 16"));
    for text in [&shipped, &examples.join("\n")] {
        sandbox.write("fairing.toml", text);
        sandbox.fairing("config check fairing.toml").ok();
    }
}
