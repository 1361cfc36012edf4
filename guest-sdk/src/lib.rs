//! Write a poolkeeper policy: a WebAssembly component that decides which nodes serve which Azure load balancer pool,
//! and which load balancer takes which Service.
//!
//! Implement [`Policy`] in a `cdylib` crate and name the type in [`export_policy!`]. Policies run in a chain, after the
//! default one, so each changes only what it cares about:
//!
//! ```
//! use poolkeeper_sdk::{NoSettings, Policy, Selection};
//!
//! struct KeepOut;
//!
//! impl Policy for KeepOut {
//!     type Settings = NoSettings;
//!
//!     fn select(_: &NoSettings, selection: &mut Selection) {
//!         for pool in &mut selection.pools {
//!             for node in pool.proposed_members() {
//!                 if node.labels.get("example.com/keep-out") == Some("true") {
//!                     pool.leave(node, "it is labelled example.com/keep-out=true");
//!                 }
//!             }
//!         }
//!     }
//! }
//!
//! poolkeeper_sdk::export_policy!(KeepOut);
//! ```
//!
//! This one has settings, and gives the Services of some namespaces a pool of their own:
//!
//! ```
//! use poolkeeper_sdk::{LabelSelector, Placing, Policy, PoolKind, Selection, Target};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Isolate {
//!     namespaces: LabelSelector,
//!     nodes: LabelSelector,
//! }
//!
//! impl Policy for Isolate {
//!     type Settings = Self;
//!
//!     fn place(settings: &Self, placing: &mut Placing) {
//!         for placement in &mut placing.placements {
//!             let is_isolated = settings.namespaces.matches(placement.service.namespace_labels);
//!             if let Some(proposed) = placement.proposed().filter(|_| is_isolated) {
//!                 let target = Target::new(&proposed.load_balancer, PoolKind::Named("isolated".into()));
//!                 placement.place(target, "its namespace is isolated");
//!             }
//!         }
//!     }
//!
//!     fn select(settings: &Self, selection: &mut Selection) {
//!         for pool in &mut selection.pools {
//!             let is_isolated = pool.kind == PoolKind::Named("isolated".into());
//!             for node in pool.proposed_members() {
//!                 if settings.nodes.matches(node.labels) != is_isolated {
//!                     pool.leave(node, "isolated Services have nodes of their own");
//!                 }
//!             }
//!         }
//!     }
//! }
//!
//! poolkeeper_sdk::export_policy!(Isolate);
//! ```
//!
//! `poolkeeper policy new` makes such a crate, and `poolkeeper policy build` and `test` do the rest.
//!
//! Every call gets a fresh instance with no files, network, clock or randomness. Nothing survives the call, which is
//! why the input can be `'static`. If a policy panics or overruns a limit, nothing that it governs is loosened.

#![deny(missing_docs)]

mod cluster;
mod labels;
mod node;
mod placing;
mod selection;
mod selector;
mod settings;
#[doc(hidden)]
pub mod wire;

pub use self::{
    cluster::{Cluster, LoadBalancer, Port, Profile, Service, Timestamp, VmSet},
    labels::{Labels, Texts},
    node::{Condition, Machine, Node, NodeSummary, Taint},
    placing::{Placement, Placing, PoolKind, Target},
    selection::{Membership, Pool, Selection},
    selector::LabelSelector,
    settings::{NoSettings, Settings},
};

/// A policy. Each method does nothing unless you write it.
pub trait Policy {
    /// What an admin may configure: [`NoSettings`], or a type of your own. See [`Settings`].
    type Settings: Settings;

    /// Checks what the settings' type cannot. Settings that fail are never used.
    fn validate(_settings: &Self::Settings) -> Result<(), String> {
        Ok(())
    }

    /// Whether [`Placing::nodes`] is to be filled, which takes time in a large cluster.
    fn place_reads_nodes(_settings: &Self::Settings) -> bool {
        false
    }

    /// Chooses load balancers and pools for Services. See [`Placing`].
    fn place(_settings: &Self::Settings, _placing: &mut Placing) {}

    /// Chooses members for pools. See [`Selection`].
    fn select(_settings: &Self::Settings, _selection: &mut Selection) {}
}

/// Writes a line that `poolkeeper policy test` and the controller's debug log show. A call that writes more than
/// 1,000 lines or 256 KiB fails.
pub fn log(message: &str) {
    wire::log(message);
}

/// Makes a [`Policy`] the component's export, under the crate's name and version.
#[macro_export]
macro_rules! export_policy {
    ($policy:ty) => {
        const _: () = {
            struct Exported;

            impl $crate::wire::Named for Exported {
                type Policy = $policy;
                const NAME: &str = env!("CARGO_PKG_NAME");
                const VERSION: &str = env!("CARGO_PKG_VERSION");
            }

            $crate::export_hooks!(Exported);
        };
    };
}

/// Exports an implementation of the raw interface. Native linkers refuse the export names, so there it is only checked.
#[doc(hidden)]
#[macro_export]
macro_rules! export_hooks {
    ($hooks:ident) => {
        #[cfg(target_family = "wasm")]
        $crate::wire::export!($hooks with_types_in $crate::wire);
        #[cfg(not(target_family = "wasm"))]
        const _: () = $crate::wire::check_hooks::<$hooks>();
    };
}

/// Cuts a reason to a little more than the 600 bytes that the controller shows. Reasons that quote a long annotation could
/// otherwise pass the limit on the answer's size.
fn shortened(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(640)]
}

/// `POSITION:REASON`: the value of an output extension about one Service, node or verdict.
fn extension_value(position: u32, reason: &str) -> String {
    format!("{position}:{}", shortened(reason))
}

/// `==`, eight bytes at a time. Wasm's own comparison goes byte by byte, and each step costs fuel.
fn is_same_text(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.as_bytes(), other.as_bytes());
    if one.len() != other.len() {
        return false;
    }
    while let (Some((word, rest)), Some((other_word, other_rest))) =
        (one.split_first_chunk(), other.split_first_chunk())
    {
        if u64::from_ne_bytes(*word) != u64::from_ne_bytes(*other_word) {
            return false;
        }
        (one, other) = (rest, other_rest);
    }
    one == other
}

#[cfg(test)]
mod tests {
    use super::is_same_text;

    #[test]
    fn texts_differ_by_any_byte_and_by_length() {
        for length in 0..20 {
            let text = "a".repeat(length);
            assert!(is_same_text(&text, &text.clone()));
            assert!(!is_same_text(&text, &format!("{text}a")));
            for at in 0..length {
                let mut changed = text.clone();
                changed.replace_range(at..=at, "b");
                assert!(!is_same_text(&text, &changed), "{changed}");
            }
        }
    }
}
