//! What a node's labels and state mean for its membership of any pool.

use poolkeeper_sdk::{Cluster, Labels, Membership, Node, Pool};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Standing {
    excluded: bool,
    unmanaged: bool,
    other_group: bool,
    control_plane: bool,
    /// On a Standard load balancer, by `excludeMasterFromStandardLB`.
    control_plane_excluded: bool,
    departing: bool,
    /// Azure refuses to update the instance, or would start it.
    halted: bool,
}

impl Standing {
    pub fn of(node: &Node, cluster: &Cluster) -> Self {
        let is_halted = |power| {
            matches!(
                power,
                "stopped" | "stopping" | "deallocated" | "deallocating"
            )
        };
        let instance = node
            .machine
            .filter(|machine| machine.kind == "uniform-scale-set");
        Self {
            departing: node.deleting || node.taint("ToBeDeletedByClusterAutoscaler").is_some(),
            halted: instance.is_some_and(|machine| {
                is_halted(machine.power) || machine.provisioning == "deleting"
            }),
            ..Self::by_labels(node.labels, cluster)
        }
    }

    pub fn by_labels(labels: Labels, cluster: &Cluster) -> Self {
        let mut standing = Self::default();
        for (key, value) in labels.iter() {
            match key {
                "node.kubernetes.io/exclude-from-external-load-balancers" => {
                    standing.excluded = true
                }
                "kubernetes.azure.com/managed" => {
                    standing.unmanaged = value.eq_ignore_ascii_case("false")
                }
                "kubernetes.azure.com/resource-group" => {
                    standing.other_group =
                        !value.is_empty() && !value.eq_ignore_ascii_case(cluster.resource_group);
                }
                "node-role.kubernetes.io/control-plane" | "node-role.kubernetes.io/master" => {
                    standing.control_plane = true;
                }
                "kubernetes.io/role" => standing.control_plane |= value == "master",
                _ => {}
            }
        }
        standing.control_plane_excluded = standing.control_plane && cluster.exclude_control_plane;
        standing
    }

    pub fn is_ordinary(self) -> bool {
        self == Self::default()
    }

    pub fn is_control_plane(self) -> bool {
        self.control_plane
    }

    /// The standing that it would have as a worker.
    pub fn without_role(self) -> Self {
        Self {
            control_plane: false,
            control_plane_excluded: false,
            ..self
        }
    }

    pub fn is_halted(self) -> bool {
        self.halted
    }

    pub fn is_departing(self) -> bool {
        self.departing
    }

    pub fn is_excluded(self) -> bool {
        self.excluded || self.unmanaged || self.other_group
    }

    /// The verdict, unless the node is as good a member as any.
    pub fn objection(self, by_nic: bool, basic: bool) -> Option<(Membership, &'static str)> {
        // Writing a NIC that is on its way out is wasted, but an address costs nothing to remove.
        let unwelcome = if by_nic {
            Membership::Keep
        } else {
            Membership::Leave
        };
        Some(if self.halted && by_nic {
            (
                Membership::Keep,
                "its scale-set instance is stopped or being deleted",
            )
        } else if self.excluded {
            (
                Membership::Leave,
                "it is labelled node.kubernetes.io/exclude-from-external-load-balancers",
            )
        } else if self.unmanaged {
            (
                Membership::Leave,
                "it is labelled kubernetes.azure.com/managed=false",
            )
        } else if self.other_group && by_nic {
            (
                Membership::Leave,
                "its label kubernetes.azure.com/resource-group names another resource group",
            )
        } else if self.control_plane && !by_nic {
            (
                Membership::Leave,
                "it is a control-plane node; the selector policy's includeControlPlane admits those",
            )
        } else if self.control_plane_excluded && !basic {
            (
                Membership::Keep,
                "it is a control-plane node and excludeMasterFromStandardLB is true",
            )
        } else if self.departing {
            (unwelcome, "it is being deleted")
        } else {
            return None;
        })
    }

    /// Gives the node its objection, and returns whether there was one.
    pub fn apply(self, pool: &mut Pool, node: &Node) -> bool {
        let objection = self.objection(pool.member_type == "nic", pool.sku == "basic");
        objection
            .inspect(|(membership, reason)| pool.set(node, *membership, reason))
            .is_some()
    }
}
