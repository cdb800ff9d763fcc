//! What a host says of itself.

use std::sync::Arc;
use std::time::Instant;

use fairing_messages::host::{Hardware, Load, MAX_LOAD_VALUES, Profile};
use fairing_messages::keeper::Condition;
use fairing_messages::report::{FromHost, Part, ReportList, ToHost};

use super::{Effect, ExecHost, with_margin};
use crate::host::Refused;

impl ExecHost {
    pub fn on_message(&mut self, message: FromHost, now: Instant) {
        match message {
            FromHost::CallIn(_) if self.record.is_removed => {}
            FromHost::CallIn(profile) => self.on_call(profile),
            FromHost::Reports(list) => {
                let verdict = self.on_list(&list, now);
                self.effects.push(Effect::Report(verdict));
            }
        }
    }

    /// A new incarnation is why a restarted agent is heard at once, whatever its sequence and its clock.
    fn on_call(&mut self, profile: Profile) {
        self.record_has_changed |= self.record.profile.replace(profile.clone()) != Some(profile);
        (self.newest, self.keeper) = ((self.newest.0 + 1, 0), None);
        self.effects.push(Effect::Send(ToHost::Admitted { incarnation: self.newest.0 }));
    }

    fn on_list(&mut self, list: &ReportList, now: Instant) -> Result<(), Refused> {
        if self.record.is_removed {
            return Err(Refused::UnknownHost);
        }
        if list.incarnation != self.newest.0 || list.sequence <= self.newest.1 {
            return Err(Refused::Old);
        }
        let parts: Result<Vec<Part>, _> = list.parts.iter().filter_map(|part| part.unpack()).collect();
        let parts = parts.map_err(|_| Refused::Malformed)?;
        (self.newest.1, self.last_heard) = (list.sequence, now);
        self.last_busy = (self.used_slots > 0).then_some(now).or(self.last_busy);
        let was_silent = self.silent_since.take().is_some();
        for part in parts {
            match part {
                Part::FullLoad(values) => self.apply_load(Arc::default(), values, list.sequence, now),
                Part::ChangedLoad(values) => match self.load.take() {
                    Some(load) => self.apply_load(load, values, list.sequence, now),
                    None => self.directions.wants_full_load = true,
                },
                Part::Condition(condition) => self.on_condition(condition),
                Part::Hardware(hardware) => self.on_hardware(hardware),
                Part::Jobs(report) => self.on_jobs(report),
            }
        }
        self.directions.wants_census |= was_silent && self.keeper.is_none();
        Ok(())
    }

    fn apply_load(&mut self, mut load: Arc<Load>, values: Load, sequence: u64, now: Instant) {
        for (name, value) in values {
            if value.is_finite() && (load.len() < MAX_LOAD_VALUES || load.contains_key(&name)) {
                Arc::make_mut(&mut load).insert(name, value);
            }
        }
        self.load = Some(load);
        self.directions.acknowledged.push(sequence);
        self.grant_lease(now);
    }

    fn grant_lease(&mut self, now: Instant) {
        let lease = self.settings.timeouts.rerun;
        self.directions.lease = lease;
        let ends = Some(now + with_margin(lease));
        // After a reload, the record keeps a longer lease until that has run out.
        if ends >= self.lease_ends {
            self.lease_ends = ends;
            self.record_has_changed |= std::mem::replace(&mut self.record.lease, lease) != lease;
        }
    }

    fn on_condition(&mut self, condition: Option<Condition>) {
        let current = &self.settings.hosts;
        if condition.as_ref().is_none_or(|condition| condition.version != current.version) {
            self.directions.settings = Some(current.clone());
        }
        self.keeper.take_if(|_| self.condition.is_some() && condition.is_none());
        self.condition = condition;
    }

    fn on_hardware(&mut self, hardware: Hardware) {
        if let Some(profile) = self.record.profile.as_mut().filter(|profile| profile.hardware != hardware) {
            (profile.hardware, self.record_has_changed) = (hardware, true);
        }
    }
}
