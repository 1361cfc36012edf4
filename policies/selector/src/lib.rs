//! Chooses members by label, and gives a Service that names a node selector a pool of its own.

mod annotation;

use common::{Eligibility, Pools, applies_to};
use poolkeeper_sdk::{
    Cluster, LabelSelector, Node, Placing, Policy, Pool, PoolKind, Selection, Target,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::annotation::{ANNOTATION, Annotations, DEDICATED, Filter};

/// Chooses members by label.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Selector {
    /// Only nodes that match may be members. By default, all.
    #[serde(default, deserialize_with = "common::not_null")]
    nodes: Option<LabelSelector>,
    /// The pools that `nodes` and `includeControlPlane` apply to. By default, all.
    #[serde(default, deserialize_with = "common::not_null")]
    pools: Option<Pools>,
    /// Control-plane nodes that match join too, unless a label excludes them.
    #[serde(default)]
    include_control_plane: bool,
    /// A Service annotated poolkeeper.io/node-selector gets a pool of the nodes that match both that and `nodes`.
    #[serde(default = "yes")]
    dedicated_pools: bool,
}

fn yes() -> bool {
    true
}

impl Policy for Selector {
    type Settings = Self;

    fn place(settings: &Self, placing: &mut Placing) {
        let mut annotations = Annotations::new(settings.dedicated_pools);
        for placement in &mut placing.placements {
            let Some(proposed) = placement.proposed().cloned() else {
                continue;
            };
            match (annotations.of(placement.service), &proposed.pool) {
                (Some(Err(problem)), _) => placement.refuse(problem),
                // Moving the Service out of a policy's named pool could give it nodes that are kept out of that pool.
                (Some(Ok(own)), PoolKind::Named(name)) if *name != own.pool_name => {
                    placement.warn(&format!(
                        "{ANNOTATION} has no effect, since a policy puts it in the pool named {name}; remove the annotation"
                    ));
                }
                (Some(Ok(own)), PoolKind::Shared) => {
                    let pool = PoolKind::Named(own.pool_name.clone());
                    let reason = format!("its {ANNOTATION} is {}", own.filter.quoted);
                    placement.place(Target::new(&proposed.load_balancer, pool), &reason);
                }
                _ => {}
            }
        }
    }

    fn select(settings: &Self, selection: &mut Selection) {
        let control_plane = settings.control_plane(selection.cluster, selection.nodes);
        let mut annotations = Annotations::new(settings.dedicated_pools);
        let admin_filter = settings
            .nodes
            .as_ref()
            .map(|nodes| Filter::new(nodes.clone()));
        for pool in &mut selection.pools {
            let in_scope = applies_to(&settings.pools, pool);
            let is_dedicated = settings.dedicated_pools
                && matches!(&pool.kind, PoolKind::Named(name) if name.starts_with(DEDICATED));
            // Without a usable selector, a dedicated pool keeps its members and gains none.
            let (own, reason_to_keep) = match annotations.of_pool(pool) {
                Some(Ok(own)) => (Some(&own.filter), None),
                Some(Err(problem)) => (None, Some(problem.as_str())),
                None => (
                    None,
                    is_dedicated.then_some("no Service names this pool's selector any more"),
                ),
            };
            let filters = [admin_filter.as_ref().filter(|_| in_scope), own];
            let objection = |node: &Node| {
                filters
                    .iter()
                    .flatten()
                    .find_map(|filter| filter.objection(node))
            };
            if in_scope && reason_to_keep.is_none() {
                join_control_plane(
                    pool,
                    control_plane
                        .iter()
                        .filter(|node| objection(node).is_none()),
                );
            }
            if filters.iter().all(Option::is_none) && reason_to_keep.is_none() {
                continue;
            }
            for node in pool.proposed_members() {
                if let Some(reason) = objection(node) {
                    pool.leave(node, reason);
                } else if let Some(reason) = reason_to_keep {
                    pool.keep(node, reason);
                }
            }
        }
    }
}

impl Selector {
    /// The nodes that only their role keeps out.
    fn control_plane(&self, cluster: &Cluster, nodes: &'static [Node]) -> Vec<&'static Node> {
        let is_kept_out_by_role = |node: &&Node| {
            let eligibility = Eligibility::of(node, cluster);
            eligibility.is_control_plane() && eligibility.without_role().is_ordinary()
        };
        if self.include_control_plane {
            nodes.iter().filter(is_kept_out_by_role).collect()
        } else {
            Vec::new()
        }
    }
}

fn join_control_plane<'a>(pool: &mut Pool, control_plane: impl Iterator<Item = &'a &'static Node>) {
    // A Basic pool already has the control-plane nodes of the one VM set that it can serve.
    if pool.sku == "basic" {
        return;
    }
    for node in control_plane {
        if pool.kind != PoolKind::PerService
            || pool
                .endpoint_nodes()
                .any(|other| other.index() == node.index())
        {
            pool.join(
                node,
                "it is a control-plane node and includeControlPlane is true",
            );
        }
    }
}

poolkeeper_sdk::export_policy!(Selector);
