//! The reads that can be asked of ARM, and the outcome that the inventory records for each. A failed read is recorded
//! as an error, never as an absence.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Collection, ResourceId};

/// One question to ARM.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Read {
    Get(ResourceId),
    /// A GET that no list can stand in for: it confirms an absence, or reads a VM's power state and fault domain.
    #[serde(rename = "own")]
    Direct(ResourceId),
    List(Collection),
    /// The NICs and public IPs of a uniform scale set's instances.
    Addresses(ResourceId),
    Zones,
}

impl Read {
    /// What is read, for messages.
    pub fn describe(&self) -> String {
        match self {
            Self::Get(id) | Self::Direct(id) => id.describe(),
            Self::List(all) => {
                let place = all.parent().map_or_else(
                    || format!("resource group {}", all.group()),
                    |id| id.describe(),
                );
                format!("each {} of {place}", all.kind().noun())
            }
            Self::Addresses(set) => format!("the addresses of {}", set.describe()),
            Self::Zones => "the region's availability zones".into(),
        }
    }
}

/// The outcome of the latest attempts at one read. An error never means absence: what an earlier read found is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadStatus {
    /// When the last successful read began.
    pub answered: Option<Timestamp>,
    /// Why the last attempt failed, if it did.
    pub error: Option<String>,
    /// Azure refused the last attempt, and would refuse the same request again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_refused: bool,
    /// Azure answered that the resource group does not exist.
    pub group_missing: bool,
    /// The resource's own GET found no such resource, or its deletion landed, and nothing has shown it since.
    pub absent: bool,
    /// The newest list left the resource out or showed an outdated copy, so that list does not count as an answer to
    /// this Get.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unlisted: bool,
}

/// Stores the readings as a list of pairs, because JSON's keys can only be strings.
pub(super) mod pairs {
    use super::{BTreeMap, Deserialize, Read, ReadStatus};

    /// Snapshots of version 1 may record lists of the whole subscription, which nothing uses.
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Read(Read),
        SubscriptionList {
            #[serde(rename = "survey")]
            _kind: serde::de::IgnoredAny,
        },
    }

    pub fn serialize<S: serde::Serializer>(
        map: &BTreeMap<Read, ReadStatus>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<Read, ReadStatus>, D::Error> {
        let pairs = Vec::<(Stored, ReadStatus)>::deserialize(deserializer)?.into_iter();
        Ok(pairs
            .filter_map(|(stored, reading)| match stored {
                Stored::Read(read) => Some((read, reading)),
                Stored::SubscriptionList { .. } => None,
            })
            .collect())
    }
}
