//! Chooses members by label, and gives a Service that names a node selector a pool of its own.

mod annotation;

use common::{Pools, Standing};
use poolkeeper_sdk::{
    Cluster, LabelSelector, Membership, Node, Placing, Policy, Pool, PoolKind, Selection, Target,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::annotation::{ANNOTATION, Annotations, DEDICATED, quoted};

/// Chooses members by label.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Selector {
    /// Only nodes that match may be members. By default, all.
    #[serde(default, deserialize_with = "common::given")]
    nodes: Option<LabelSelector>,
    /// The pools that `nodes` and `includeControlPlane` apply to. By default, all.
    #[serde(default, deserialize_with = "common::given")]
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
        let mut annotations = Annotations::new(settings.dedicated_pools);
        for placement in &mut placing.placements {
            let Some(proposed) = placement.proposed().cloned() else {
                continue;
            };
            match annotations.of(placement.service) {
                Some(Err(problem)) => placement.refuse(problem),
                Some(Ok(own)) if proposed.pool != PoolKind::PerService => {
                    let pool = PoolKind::Named(own.pool_name.clone());
                    let reason = format!("its {ANNOTATION} is {}", own.quoted);
                    placement.place(Target::new(&proposed.load_balancer, pool), &reason);
                }
                _ => {}
            }
        }
    }

    fn select(settings: &Self, selection: &mut Selection) {
        let control_plane = settings.control_plane(selection.cluster, selection.nodes);
        let mut annotations = Annotations::new(settings.dedicated_pools);
        let usual = settings.nodes.as_ref().map(|nodes| (nodes, quoted(nodes)));
        for pool in &mut selection.pools {
            let in_scope = settings
                .pools
                .as_ref()
                .is_none_or(|pools| pools.contains(pool));
            let own = match annotations.of_pool(pool) {
                Some(Ok(own)) => Some((&own.nodes, own.quoted.as_str())),
                Some(Err(problem)) => {
                    pool.set_rest(Membership::Keep, problem);
                    continue;
                }
                None => None,
            };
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
            let usual = usual.as_ref().filter(|_| in_scope);
            let nodes = own.or(usual.map(|(nodes, quoted)| (*nodes, quoted.as_str())));
            if in_scope {
                admit(
                    pool,
                    control_plane
                        .iter()
                        .filter(|node| nodes.is_none_or(|(nodes, _)| nodes.matches(node.labels))),
                );
            }
            if let Some((nodes, quoted)) = nodes {
                let reason = format!("its labels do not match {quoted}");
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

poolkeeper_sdk::export_policy!(Selector);
