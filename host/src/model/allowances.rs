//! The guard rails that an admin can lift, and the name of each in a flag and in a PoolPolicy. None is lifted by default.

use std::str::FromStr;

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The guard rails that an admin has lifted for one policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Allowances {
    /// It may take a node out of a pool that is its way to the internet.
    pub cut_egress: bool,
    /// It may keep more than half of the Ready nodes out of a shared pool.
    pub exclude_majority: bool,
    /// It may take the last members out of a pool, which closes the pool's Services.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub empty_pool: bool,
    /// It may close more than half of the Services.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub close_majority: bool,
}

/// One of the [`Allowances`].
#[derive(Clone, Copy, Debug)]
pub enum Allowance {
    CutEgress,
    ExcludeMajority,
    EmptyPool,
    CloseMajority,
}

impl Allowance {
    /// Its name on the command line.
    pub fn flag(self) -> &'static str {
        match self {
            Self::CutEgress => "cut-egress",
            Self::ExcludeMajority => "exclude-majority",
            Self::EmptyPool => "empty-pool",
            Self::CloseMajority => "close-majority",
        }
    }

    /// Its key in a PoolPolicy's `spec.allow`.
    pub fn key(self) -> &'static str {
        match self {
            Self::CutEgress => "cutEgress",
            Self::ExcludeMajority => "excludeMajority",
            Self::EmptyPool => "emptyPool",
            Self::CloseMajority => "closeMajority",
        }
    }
}

impl FromStr for Allowance {
    type Err = anyhow::Error;

    fn from_str(flag: &str) -> anyhow::Result<Self> {
        let all = [
            Self::CutEgress,
            Self::ExcludeMajority,
            Self::EmptyPool,
            Self::CloseMajority,
        ];
        let found = all.into_iter().find(|one| one.flag() == flag.trim());
        found.with_context(|| format!("{flag:?} is not one of {}", all.map(Self::flag).join(", ")))
    }
}

impl Allowances {
    pub fn grant(&mut self, allowance: Allowance) {
        match allowance {
            Allowance::CutEgress => self.cut_egress = true,
            Allowance::ExcludeMajority => self.exclude_majority = true,
            Allowance::EmptyPool => self.empty_pool = true,
            Allowance::CloseMajority => self.close_majority = true,
        }
    }

    /// What either of the two allows.
    pub fn union(self, other: Self) -> Self {
        Self {
            cut_egress: self.cut_egress || other.cut_egress,
            exclude_majority: self.exclude_majority || other.exclude_majority,
            empty_pool: self.empty_pool || other.empty_pool,
            close_majority: self.close_majority || other.close_majority,
        }
    }
}
