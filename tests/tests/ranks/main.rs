//! The rank library between real processes, on each transport. The ranks are `examples/rank_probe`.

use fairing_tests::harness::{Cluster, example, mpi_turn};

/// Returns what the ranks printed, apart from their `ok`.
#[track_caller]
fn probe(transport: &str, scenario: &str, hosts: u32, ranks: u32, survivors: usize) -> Vec<String> {
    let cluster = Cluster::start(hosts, ranks);
    // The shell keeps a rank's death from ending the step, so that the others have to notice it.
    let script = format!("{} {transport} {scenario}; true", example("rank_probe").display());
    let _spinning = mpi_turn();
    let run = cluster.fairing(format!("run -N {hosts} -n {ranks}")).sh(script).run();
    let (oks, others): (Vec<&str>, Vec<&str>) =
        run.sorted_lines().into_iter().partition(|line| *line == "ok");
    assert_eq!(oks.len(), survivors, "{}", run.stderr);
    cluster.await_idle();
    others.into_iter().map(String::from).collect()
}

macro_rules! on_each_transport {
    ($($name:ident: $scenario:literal, $ranks:literal ranks, $survivors:literal end;)+) => {$(
        mod $name {
            #[test]
            fn shared_memory() {
                crate::probe("shm", $scenario, 1, $ranks, $survivors);
            }

            #[test]
            fn unix() {
                crate::probe("unix", $scenario, 1, $ranks, $survivors);
            }

            #[test]
            fn tcp() {
                crate::probe("tcp", $scenario, 2, $ranks, $survivors);
            }

            #[test]
            fn tls() {
                crate::probe("auto", $scenario, $ranks, $ranks, $survivors);
            }
        }
    )+};
}

on_each_transport! {
    peek_claim_and_discard_conform: "conformance", 2 ranks, 2 end;
    sources_order_and_truncation_hold: "matching", 3 ranks, 3 end;
    a_dropped_receive_loses_no_message: "cancel", 2 ranks, 2 end;
    active_messages_reach_their_handlers: "active", 2 ranks, 2 end;
    no_wait_stalls_queued_data_or_outstays_its_timeout: "waiting", 2 ranks, 2 end;
    async_tasks_share_a_rank: "async", 2 ranks, 2 end;
    a_disconnect_loses_nothing: "disconnect", 2 ranks, 2 end;
    destroy_completes_everything_at_once: "destroy", 2 ranks, 2 end;
    five_thousand_closes_deliver_everything: "close", 2 ranks, 2 end;
    a_close_declines_what_is_unmatched: "decline", 2 ranks, 2 end;
    a_peer_that_is_killed_mid_message_is_noticed: "killed", 3 ranks, 2 end;
    a_peer_that_stops_reading_costs_bounded_memory: "deaf", 3 ranks, 3 end;
    a_flood_of_unmatched_messages_is_bounded: "flood", 3 ranks, 3 end;
    strangers_are_turned_away: "strangers", 3 ranks, 3 end;
}

#[test]
fn ranks_of_one_host_pick_shared_memory_and_no_others_do() {
    assert_eq!(probe("auto", "everyone", 2, 8, 8), ["3 in shared memory"; 8]);
}

#[test]
fn the_work_queue_example_counts_the_primes() {
    let cluster = Cluster::start(2, 2);
    let printed = cluster.fairing("run -n 4").arg(example("work_queue")).arg("1000000").ok();
    assert_eq!(printed, "78498 primes below 1000000; the largest is 999983\n");
}

#[test]
fn perftest_prints_a_value_and_its_unit() {
    let (cluster, _spinning) = (Cluster::start(1, 2), mpi_turn());
    for (options, unit) in [
        ("shm --test latency", "us"),
        ("tls --test rate", "msg/s"),
        ("tcp --test bandwidth --size 100000", "GiB/s"),
    ] {
        let result: serde_json::Value =
            cluster.fairing(format!("run -n 2 fairing perftest --transport {options}")).json();
        assert!(result["value"].as_f64().unwrap() > 0.0 && result["unit"] == unit, "{result}");
    }
    cluster.fairing("run fairing perftest").run().fails().says("needs two ranks");
}
