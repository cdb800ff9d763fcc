//! `dashboards/` against Debian's Prometheus.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use fairing_tests::harness::{Cluster, Command, Running, http_get, source_path, wait_until};
use serde_json::Value;

fn shipped(name: &str) -> PathBuf {
    source_path("../dashboards").join(name)
}

/// What follows `key` on each line of a YAML file that has it.
fn values(file: &str, key: &str) -> Vec<String> {
    let text = fs::read_to_string(shipped(file)).unwrap();
    text.lines().filter_map(|line| Some(line.split_once(key)?.1.trim().into())).collect()
}

fn panel_queries() -> Vec<String> {
    let files = fs::read_dir(shipped("")).unwrap().map(|entry| entry.unwrap().path());
    let mut queries = Vec::new();
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "json")) {
        let dashboard: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        for panel in dashboard["panels"].as_array().unwrap() {
            let targets = panel["targets"].as_array().filter(|targets| !targets.is_empty()).unwrap();
            queries.extend(targets.iter().map(|target| target["expr"].as_str().unwrap().to_owned()));
        }
    }
    let fill =
        |query: String| query.replace("$__rate_interval", "5m").replace("$host", ".*").replace("$node", ".*");
    queries.into_iter().map(fill).collect()
}

struct Prometheus(SocketAddr, #[expect(dead_code, reason = "it runs until it is dropped")] Running);

impl Prometheus {
    /// With the shipped configuration, pointed at this manager and in more of a hurry.
    fn start(cluster: &Cluster) -> Self {
        let config = fs::read_to_string(shipped("prometheus.yml")).unwrap();
        let manager = cluster.agent("n1").metrics_address().to_string();
        cluster.write("prometheus.yml", config.replace("127.0.0.1:9460", &manager).replace("15s", "1s"));
        fs::copy(shipped("alerts.yml"), cluster.path("alerts.yml")).unwrap();
        let options =
            "--config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:0";
        let mut running = cluster.command("prometheus").words(options).spawn();
        let address = running.wait_for("Prometheus to be ready", |running| {
            let log = Some(running.stderr()).filter(|log| log.contains("ready to receive web requests"))?;
            log.split_once("msg=\"Listening on\" address=")?.1.split_whitespace().next()?.parse().ok()
        });
        Self(address, running)
    }

    /// The samples that are numbers.
    fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, body) = http_get(self.0, &format!("/api/v1/query?query={escaped}"));
        assert_eq!(status, 200, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let sample = |series: &Value| {
            (series["metric"].clone(), series["value"][1].as_str().unwrap().parse().unwrap())
        };
        let samples = answer["data"]["result"].as_array().unwrap().iter().map(sample);
        samples.filter(|(_, value): &(_, f64)| value.is_finite()).collect()
    }
}

#[test]
fn prometheus_finds_every_agent_and_every_panel_has_data() {
    let cluster = Cluster::start(3, 3);
    let prometheus = Prometheus::start(&cluster);
    wait_until("three targets", || prometheus.query("up == 1").len() == 3);
    let hosts =
        prometheus.query("up").into_iter().map(|(labels, _)| labels["instance"].as_str().unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(hosts), ["n1", "n2", "n3"].map(String::from).into());

    cluster.fairing("submit --array 1-100%2 -- await never").id();
    let mut queries = panel_queries();
    assert!(queries.len() >= 30);
    // A rule on a series that does not exist would never fire.
    let rules = values("alerts.yml", "expr:").join(" ");
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    queries.extend(words.filter(|word| word.starts_with("fairing_")).map(String::from));
    for query in queries {
        wait_until(format!("data from {query}"), || {
            !prometheus.query(&query).is_empty() || {
                cluster.fairing("run -N 3 -- fairing gather hello").ok();
                false
            }
        });
    }
    assert_eq!(prometheus.query("ALERTS"), []);
}

#[test]
fn every_alert_says_what_to_do_and_has_a_test_that_passes() {
    Command::new("promtool").words("check config").arg(shipped("prometheus.yml")).ok();
    Command::new("promtool").words("test rules").arg(shipped("alerts_test.yml")).ok();
    let alerts = values("alerts.yml", "- alert:");
    assert_eq!(values("alerts.yml", "action:").len(), alerts.len());
    assert_eq!(values("alerts_test.yml", "action:").len(), alerts.len());
    assert_eq!(BTreeSet::from_iter(values("alerts_test.yml", "alertname:")), BTreeSet::from_iter(alerts));
}
