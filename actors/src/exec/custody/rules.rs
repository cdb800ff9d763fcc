//! The site's settings: those in force, those being checked, and those that would not do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fairing_messages::job::{LaunchError, LaunchStage};
use fairing_messages::settings::{HostSettings, Version};

/// A check touches the site's file systems, which can hang.
const CHECK_WITHIN: Duration = Duration::from_secs(30);
const ETIMEDOUT: i32 = 110;

#[derive(Default)]
pub struct Rules {
    in_force: Option<Arc<HostSettings>>,
    checking: Option<Arc<HostSettings>>,
    give_up_at: Option<Instant>,
    fault: Option<LaunchError>,
}

impl Rules {
    /// Says whether a check of them must begin.
    pub fn offer(&mut self, settings: &Arc<HostSettings>, now: Instant) -> bool {
        let is_known = match &self.checking {
            Some(checking) => checking == settings,
            None => self.fault.is_none() && self.in_force.as_ref() == Some(settings),
        };
        if !is_known {
            (self.checking, self.give_up_at) = (Some(settings.clone()), Some(now + CHECK_WITHIN));
        }
        !is_known
    }

    pub fn on_checked(&mut self, settings: Arc<HostSettings>, result: Result<(), LaunchError>) {
        if self.checking.take_if(|checking| *checking == settings).is_some() {
            (self.give_up_at, self.fault) = (None, result.err());
            if self.fault.is_none() {
                self.in_force = Some(settings);
            }
        }
    }

    /// Says whether it has given up on a check.
    pub fn tick(&mut self, now: Instant) -> bool {
        let is_late = self.give_up_at.take_if(|at| *at <= now).is_some();
        if is_late {
            let subject = "the prolog, epilog and scratch folder".into();
            self.fault = Some(LaunchError { stage: LaunchStage::Prepare, subject, errno: ETIMEDOUT });
        }
        is_late
    }

    /// What a launch runs under, or why it cannot. Nothing, while it must wait to find out.
    pub fn for_launch(&self) -> Option<Result<Arc<HostSettings>, LaunchError>> {
        match self.give_up_at {
            Some(_) => None,
            None => self.fault.clone().map(Err).or(self.in_force.clone().map(Ok)),
        }
    }

    pub fn version(&self) -> Version {
        self.in_force.as_ref().map(|settings| settings.version).unwrap_or_default()
    }

    pub fn bind(&self) -> bool {
        self.in_force.as_ref().is_some_and(|settings| settings.bind)
    }

    pub fn fault(&self) -> Option<&LaunchError> {
        self.fault.as_ref()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.give_up_at
    }
}
