//! The key-value store behind PMI-1. A barrier carries each rank's new entries to every host.

use std::collections::HashMap;

use bytes::Bytes;
use fairing_messages::fence::MAX_RESULT;
use fairing_messages::pmi::MAX_VALUE;
use fairing_messages::step::Layout;

#[derive(Default)]
pub(super) struct Store {
    entries: HashMap<String, String>,
    /// By rank, lines of `key value`. Neither can hold white space.
    unshared: HashMap<u32, String>,
    bytes_put: usize,
    last_merged: Option<u32>,
}

impl Store {
    pub fn new(layout: &Layout, topology: Option<String>) -> Self {
        let preloaded =
            [("PMI_process_mapping", Some(process_mapping(layout))), ("PMI_hwloc_xmlfile", topology)];
        let usable = |value: &String| value.len() < MAX_VALUE && !value.contains(char::is_whitespace);
        let entries =
            preloaded.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.filter(usable)?)));
        Self { entries: entries.collect(), ..Self::default() }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.entries.get(key).cloned()
    }

    /// Says whether there was room.
    pub fn put(&mut self, rank: u32, key: String, value: String) -> bool {
        self.bytes_put += key.len() + value.len() + 2;
        if self.bytes_put <= MAX_RESULT {
            self.unshared.entry(rank).or_default().extend([&key, " ", &value, "\n"]);
            self.entries.insert(key, value);
        }
        self.bytes_put <= MAX_RESULT
    }

    pub fn contribution(&mut self, rank: u32) -> Bytes {
        self.unshared.remove(&rank).unwrap_or_default().into()
    }

    pub fn merge(&mut self, sequence: u32, result: &[u8]) {
        if self.last_merged.replace(sequence) != Some(sequence) {
            let text = String::from_utf8_lossy(result);
            let entries = text.lines().filter_map(|line| line.split_once(' '));
            self.entries.extend(entries.map(|(key, value)| (key.to_owned(), value.to_owned())));
        }
    }
}

/// Runs of hosts with equally many ranks, each as (first host, hosts, ranks per host).
fn process_mapping(layout: &Layout) -> String {
    let counts: Vec<(u32, usize)> =
        (0..layout.host_count()).map(|host| (host, layout.ranks(host).len())).collect();
    let runs =
        counts.chunk_by(|a, b| a.1 == b.1).map(|run| format!(",({},{},{})", run[0].0, run.len(), run[0].1));
    format!("(vector{})", runs.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uneven_layout_has_a_run_for_each_size() {
        let layout = Layout::from_counts(
            [("a", 3), ("b", 2), ("c", 2)].map(|(name, ranks)| (name.parse().unwrap(), ranks)),
        )
        .unwrap();
        assert_eq!(Store::new(&layout, None).get("PMI_process_mapping").unwrap(), "(vector,(0,1,3),(1,2,2))");
    }
}
