//! Chooses members by label, and gives a Service that names a node selector a pool of its own.

use common::{Pools, Standing, stable_hash};
use poolkeeper_sdk::{
    Cluster, LabelSelector, Membership, Node, Placing, Policy, Pool, PoolKind, Selection, Service,
    Target,
};
use schemars::JsonSchema;
use serde::Deserialize;

const ANNOTATION: &str = "poolkeeper.io/node-selector";
/// What the names of dedicated pools begin with.
const DEDICATED: &str = "nodes-";

/// Chooses members by label.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Selector {
    /// Only nodes that match may be members. By default, all.
    nodes: Option<LabelSelector>,
    /// The pools that `nodes` and `includeControlPlane` apply to. By default, all.
    pools: Option<Pools>,
    /// Control-plane nodes that match join too, unless a label excludes them.
    #[serde(default)]
    include_control_plane: bool,
    /// A Service annotated poolkeeper.io/node-selector gets a pool of the nodes that match, in place of `nodes`.
    #[serde(default = "yes")]
    dedicated_pools: bool,
}

fn yes() -> bool {
    true
}

impl Policy for Selector {
    type Settings = Self;

    fn place(settings: &Self, placing: &mut Placing) {
        for placement in &mut placing.placements {
            let Some(proposed) = placement.proposed().cloned() else {
                continue;
            };
            match settings.annotation(placement.service) {
                Some(Err(problem)) => {
                    placement.refuse(&format!("{ANNOTATION} is not a label selector: {problem}"))
                }
                Some(Ok(nodes)) if proposed.pool != PoolKind::PerService => {
                    let target =
                        Target::new(&proposed.load_balancer, PoolKind::Named(pool_name(&nodes)));
                    placement.place(target, &format!("its {ANNOTATION} is {nodes}"));
                }
                _ => {}
            }
        }
    }

    fn select(settings: &Self, selection: &mut Selection) {
        let control_plane = settings.control_plane(selection.cluster, selection.nodes);
        for pool in &mut selection.pools {
            let in_scope = settings
                .pools
                .as_ref()
                .is_none_or(|pools| pools.contains(pool));
            let own = settings.own_selector(pool);
            if own.is_none()
                && matches!(&pool.kind, PoolKind::Named(name) if name.starts_with(DEDICATED))
            {
                if settings.dedicated_pools {
                    pool.set_rest(
                        Membership::Keep,
                        "no Service names this pool's selector any more",
                    );
                }
                continue;
            }
            let nodes = own
                .as_ref()
                .or(settings.nodes.as_ref().filter(|_| in_scope));
            if in_scope {
                admit(
                    pool,
                    control_plane
                        .iter()
                        .filter(|node| nodes.is_none_or(|nodes| nodes.matches(node.labels))),
                );
            }
            if let Some(nodes) = nodes {
                let reason = format!("its labels do not match {nodes}");
                for node in pool
                    .proposed_members()
                    .into_iter()
                    .filter(|node| !nodes.matches(node.labels))
                {
                    pool.leave(node, &reason);
                }
            }
        }
    }
}

impl Selector {
    fn annotation(&self, service: &Service) -> Option<Result<LabelSelector, String>> {
        let text = service
            .annotations
            .get(ANNOTATION)
            .filter(|text| self.dedicated_pools && !text.trim().is_empty());
        text.map(str::parse)
    }

    /// The selector that the pool's own Services name.
    fn own_selector(&self, pool: &Pool) -> Option<LabelSelector> {
        let mut named = pool
            .services
            .iter()
            .filter_map(|service| self.annotation(service)?.ok());
        match &pool.kind {
            PoolKind::PerService => named.next(),
            PoolKind::Named(name) => named.find(|nodes| pool_name(nodes) == *name),
            _ => None,
        }
    }

    /// The nodes that only their role keeps out.
    fn control_plane(&self, cluster: &Cluster, nodes: &'static [Node]) -> Vec<&'static Node> {
        let is_able = |node: &&Node| {
            let standing = Standing::of(node, cluster);
            standing.is_control_plane() && standing.without_role().is_ordinary()
        };
        if self.include_control_plane {
            nodes.iter().filter(is_able).collect()
        } else {
            Vec::new()
        }
    }
}

fn admit<'a>(pool: &mut Pool, control_plane: impl Iterator<Item = &'a &'static Node>) {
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

/// Services with the same selector share a pool. The name is short enough that the host never cuts it.
fn pool_name(nodes: &LabelSelector) -> String {
    format!("{DEDICATED}{:016x}", stable_hash(&nodes.to_string()))
}

poolkeeper_sdk::export_policy!(Selector);
