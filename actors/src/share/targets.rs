//! How a node's part of the cluster is divided among its active children.

use super::usage::ratio;

/// Fractions of the whole cluster, except that `local` is the short-term fraction among siblings.
#[derive(Clone, Copy, Default)]
pub(super) struct Target {
    pub long: f64,
    pub short: f64,
    pub local: f64,
}

impl Target {
    pub const WHOLE: Self = Self { long: 1.0, short: 1.0, local: 1.0 };
}

#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub shares: f64,
    pub usage: f64,
}

/// The sums over a set of siblings. With them, each one's target follows from its own claim.
#[derive(Clone, Copy, Default)]
pub(super) struct Division {
    parent: Target,
    shares: f64,
    /// What compensation leaves of a pull, at most, for each share.
    ceiling: Option<f64>,
    pull: f64,
}

impl Division {
    pub fn new(parent: Target, claims: &[Claim], compensation_factor: f64) -> Self {
        let shares = claims.iter().map(|claim| claim.shares).sum();
        let mut division = Self { parent, shares, ceiling: None, pull: 0.0 };
        let total = |division: &Self| claims.iter().map(|&claim| division.pull(claim)).sum::<f64>();
        if compensation_factor > 0.0 && parent.short > 0.0 {
            let long_per_share = ratio(parent.long, shares);
            division.ceiling = Some(compensation_factor * long_per_share * total(&division) / parent.short);
        }
        division.pull = total(&division);
        division
    }

    /// The long-term fraction among siblings.
    pub fn level(&self, shares: f64) -> f64 {
        ratio(shares, self.shares)
    }

    /// Proportional to the short-term target.
    pub fn pull(&self, Claim { shares, usage }: Claim) -> f64 {
        let long = self.parent.long * self.level(shares);
        let pull = if long > 0.0 { shares * shares / usage.max(long) } else { 0.0 };
        self.ceiling.map_or(pull, |ceiling| pull.min(ceiling * shares))
    }

    pub fn target(&self, claim: Claim) -> Target {
        let local = ratio(self.pull(claim), self.pull);
        Target { long: self.parent.long * self.level(claim.shares), short: self.parent.short * local, local }
    }
}
