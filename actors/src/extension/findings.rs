//! What a host's extensions have to say of it, put together.

use std::collections::BTreeMap;

use fairing_messages::host::{Fault, Load, MAX_LOAD_VALUES, SILENT_SENSORS};
use itertools::Itertools;

const MAX_NAME_BYTES: usize = 128;
const MAX_REASON_BYTES: usize = 256;

#[derive(Debug)]
pub enum Finding {
    Load(Load),
    Objection(Option<String>),
    /// It has been built, and has had its chance to object.
    Started,
    /// It has panicked or stopped.
    Fell,
}

#[derive(Default)]
struct Say {
    load: Load,
    objection: Option<String>,
    is_awaited: bool,
}

#[derive(Default)]
pub struct Findings(BTreeMap<String, Say>);

impl Findings {
    /// The host takes no work until this extension has started.
    pub fn expect(&mut self, name: &str) {
        self.0.insert(name.into(), Say { is_awaited: true, ..Say::default() });
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|name, _| keep(name));
    }

    /// Says whether there is a load value now that there was not before.
    pub fn note(&mut self, name: &str, finding: Finding) -> bool {
        let say = self.0.entry(name.into()).or_default();
        match finding {
            Finding::Load(mut load) => {
                load.retain(|name, value| (1..=MAX_NAME_BYTES).contains(&name.len()) && value.is_finite());
                let is_new = load.keys().any(|name| !say.load.contains_key(name));
                say.load = load;
                return is_new;
            }
            Finding::Objection(reason) => {
                say.objection =
                    reason.map(|reason| reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into())
            }
            Finding::Started => say.is_awaited = false,
            // Its values would go stale, but their thresholds and its objection may well still hold.
            Finding::Fell if say.load.is_empty() => {}
            Finding::Fell => say.load = [(SILENT_SENSORS.into(), 1.0)].into(),
        }
        false
    }

    /// Past the limit, it is the extension with the most values that loses some.
    pub fn load(&self) -> Load {
        let loads = self.0.values().map(|say| &say.load).sorted_by_key(|load| load.len());
        let values = loads.flatten().take(MAX_LOAD_VALUES);
        values.map(|(name, &value)| (name.clone(), value)).collect()
    }

    pub fn verdict(&self) -> Option<Fault> {
        self.0.iter().find_map(|(name, say)| {
            let reason = say.objection.clone().or(say.is_awaited.then(|| "it has not started yet".into()))?;
            Some(Fault::Extension { name: name.clone(), reason })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objection(name: &str, reason: &str) -> Option<Fault> {
        Some(Fault::Extension { name: name.into(), reason: reason.into() })
    }

    #[test]
    fn an_objection_outlives_a_panic_and_load_values_do_not() {
        let mut findings = Findings::default();
        assert!(findings.note("a", Finding::Load([("x".into(), 1.0), ("nan".into(), f64::NAN)].into())));
        assert!(!findings.note("a", Finding::Load([("x".into(), 2.0)].into())));
        assert!(findings.note("a", Finding::Load([("x".into(), 2.0), ("y".into(), 1.0)].into())));
        assert!(!findings.note("a", Finding::Load([("x".into(), 2.0), (String::new(), 1.0)].into())));
        findings.note("a", Finding::Objection(Some("é".repeat(200))));
        findings.note("b", Finding::Objection(None));
        assert_eq!(findings.load(), [("x".into(), 2.0)].into());
        findings.note("a", Finding::Fell);
        assert_eq!(findings.load(), [(SILENT_SENSORS.into(), 1.0)].into());
        assert_eq!(findings.verdict(), objection("a", &"é".repeat(128)));
        findings.note("a", Finding::Load(Load::new()));
        findings.note("b", Finding::Fell);
        assert_eq!(findings.load(), Load::new());
        findings.retain(|name| name != "a");
        assert_eq!(findings.verdict(), None);
    }

    #[test]
    fn one_extension_cannot_crowd_out_anothers_values() {
        let mut findings = Findings::default();
        findings.note("a", Finding::Load((0..2000).map(|number| (number.to_string(), 0.0)).collect()));
        findings.note("b", Finding::Load([("load_1".into(), 1.0)].into()));
        assert_eq!((findings.load().len(), findings.load()["load_1"]), (MAX_LOAD_VALUES, 1.0));
    }

    #[test]
    fn an_extension_that_falls_before_it_has_started_keeps_its_host_drained() {
        let mut findings = Findings::default();
        findings.expect("a");
        findings.note("a", Finding::Fell);
        assert_eq!(findings.verdict(), objection("a", "it has not started yet"));
        findings.note("a", Finding::Started);
        assert_eq!(findings.verdict(), None);
    }
}
