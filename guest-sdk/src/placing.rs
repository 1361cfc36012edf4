//! The `place` hook: where each Service goes.

use crate::{Cluster, NodeSummary, Service, labels::Table, wire::types};

/// What [`Policy::place`](crate::Policy::place) works on.
///
/// ```
/// use poolkeeper_sdk::{Placing, PoolKind, Target};
///
/// /// Gives the Services of one namespace a pool of their own, on the load balancer that was proposed.
/// fn place(placing: &mut Placing) {
///     for placement in &mut placing.placements {
///         if let Some(proposed) = placement.proposed().filter(|_| placement.service.namespace == "payments") {
///             let target = Target::new(&proposed.load_balancer, PoolKind::Named("payments".into()));
///             placement.place(target, "payments has a pool of its own");
///         }
///     }
/// }
/// ```
#[non_exhaustive]
pub struct Placing {
    /// The cluster.
    pub cluster: &'static Cluster,
    /// Every node, by name. Empty unless [`Policy::place_reads_nodes`](crate::Policy::place_reads_nodes) is true.
    pub nodes: &'static [NodeSummary],
    /// One for each Service, oldest first.
    pub placements: Vec<Placement>,
}

/// The decision about one Service.
pub struct Placement {
    /// The Service.
    pub service: &'static Service,
    proposed: Option<Target>,
    position: u32,
    change: Option<types::Placement>,
    closes: bool,
    warning: Option<String>,
}

/// Where a Service's frontends and rules go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// Without `-internal`, which the controller appends for an internal Service.
    pub load_balancer: String,
    /// The pool on that load balancer.
    pub pool: PoolKind,
}

/// Which pool of a load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// The cluster's pool.
    Shared,
    /// The Service's own IP-based pool.
    PerService,
    /// A pool that all Services which give this name share. Use lower-case letters, digits, `-`, `_` and `.`.
    Named(String),
    /// A kind that is newer than this SDK, with its name.
    #[doc(hidden)]
    Other(String, String),
}

impl Placement {
    /// Where earlier policies put the Service. `None` if they refused it, closed it or said nothing.
    pub fn proposed(&self) -> Option<&Target> {
        self.proposed.as_ref()
    }

    /// Puts the Service somewhere.
    pub fn place(&mut self, target: Target, reason: &str) {
        self.decide(Some(target.into_wire()), reason);
    }

    /// Gives the Service a Warning event with this reason, and changes nothing else.
    pub fn warn(&mut self, reason: &str) {
        self.warning = Some(crate::extension_value(self.position, reason));
    }

    /// A new Service gets nothing. An existing one keeps working and its sources can be narrowed, but it gains no port,
    /// source or address. It gets a Warning event with the reason, which should say the fix.
    pub fn refuse(&mut self, reason: &str) {
        self.decide(None, reason);
    }

    /// The Service keeps its address and takes no traffic, for as long as the policy says so. No later policy can
    /// place it. Closing most Services needs the allowance `closeMajority`.
    pub fn close(&mut self, reason: &str) {
        // A controller that does not know the extension still sees a refusal.
        self.decide(None, reason);
        self.closes = true;
    }

    fn decide(&mut self, target: Option<types::Target>, reason: &str) {
        self.closes = false;
        self.change = Some(types::Placement {
            service: self.position,
            target,
            reason: crate::shortened(reason).into(),
        });
    }
}

impl Target {
    /// A pool on a load balancer. Either is made if it does not exist.
    pub fn new(load_balancer: &str, pool: PoolKind) -> Self {
        Self {
            load_balancer: load_balancer.into(),
            pool,
        }
    }

    pub(crate) fn read(target: &types::Target) -> Self {
        Self::new(
            &target.load_balancer,
            PoolKind::read(&target.pool_kind, &target.pool_name),
        )
    }

    fn into_wire(self) -> types::Target {
        let (pool_kind, pool_name) = match self.pool {
            PoolKind::Shared => ("shared".into(), String::new()),
            PoolKind::PerService => ("per-service".into(), String::new()),
            PoolKind::Named(name) => ("named".into(), name),
            PoolKind::Other(kind, name) => (kind, name),
        };
        types::Target {
            load_balancer: self.load_balancer,
            pool_kind,
            pool_name,
        }
    }
}

impl PoolKind {
    pub(crate) fn read(kind: &str, name: &str) -> Self {
        match kind {
            "shared" => Self::Shared,
            "per-service" => Self::PerService,
            "named" => Self::Named(name.into()),
            _ => Self::Other(kind.into(), name.into()),
        }
    }
}

impl Placing {
    pub(crate) fn read(input: &'static types::PlaceInput) -> Self {
        let table = Table::read(&input.facts.table);
        let cluster = Cluster::read(&input.facts, table);
        let nodes = cluster.extensions.get("nodes");
        let nodes =
            nodes.and_then(|nodes| NodeSummary::read_all(nodes, &input.facts.table.items, table));
        let undecided = |(service, position)| Placement {
            service,
            proposed: None,
            position,
            change: None,
            closes: false,
            warning: None,
        };
        let mut placements: Vec<_> = cluster.services.iter().zip(0..).map(undecided).collect();
        for proposed in &input.proposed {
            placements[proposed.service as usize].proposed =
                proposed.target.as_ref().map(Target::read);
        }
        Self {
            cluster,
            nodes: nodes.unwrap_or_default(),
            placements,
        }
    }

    pub(crate) fn into_output(self) -> types::PlaceOutput {
        let (mut placements, mut extensions) = (Vec::new(), Vec::new());
        for placement in self.placements {
            extensions.extend(placement.warning.map(|value| ("warn".into(), value)));
            let Some(change) = placement.change else {
                continue;
            };
            if placement.closes {
                extensions.push((
                    "close".into(),
                    crate::extension_value(change.service, &change.reason),
                ));
            }
            placements.push(change);
        }
        types::PlaceOutput {
            placements,
            extensions,
        }
    }
}
