//! What a node's labels and state mean for its membership of any pool. These are upstream's exclusion rules.

use poolkeeper_sdk::{Cluster, Labels, Membership, Node, Pool};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Eligibility {
    /// It has the label that excludes it from load balancers.
    excluded: bool,
    unmanaged: bool,
    /// Its label names a resource group other than the cluster's.
    other_group: bool,
    control_plane: bool,
    /// On a Standard load balancer, by `excludeMasterFromStandardLB`.
    control_plane_excluded: bool,
    being_deleted: bool,
    /// Its scale-set instance is stopped or being deleted. Azure would refuse an update, or start the instance.
    instance_stopped: bool,
}

impl Eligibility {
    pub fn of(node: &Node, cluster: &Cluster) -> Self {
        let is_off = |power| {
            matches!(
                power,
                "stopped" | "stopping" | "deallocated" | "deallocating"
            )
        };
        let instance = node
            .machine
            .filter(|machine| machine.kind == "uniform-scale-set");
        Self {
            being_deleted: node.deleting || node.taint("ToBeDeletedByClusterAutoscaler").is_some(),
            instance_stopped: instance
                .is_some_and(|machine| is_off(machine.power) || machine.provisioning == "deleting"),
            ..Self::by_labels(node.labels, cluster)
        }
    }

    pub fn by_labels(labels: Labels, cluster: &Cluster) -> Self {
        let mut eligibility = Self::default();
        for (key, value) in labels.iter() {
            match key {
                "node.kubernetes.io/exclude-from-external-load-balancers" => {
                    eligibility.excluded = true
                }
                "kubernetes.azure.com/managed" => {
                    eligibility.unmanaged = value.eq_ignore_ascii_case("false")
                }
                "kubernetes.azure.com/resource-group" => {
                    eligibility.other_group =
                        !value.is_empty() && !value.eq_ignore_ascii_case(cluster.resource_group);
                }
                "node-role.kubernetes.io/control-plane" | "node-role.kubernetes.io/master" => {
                    eligibility.control_plane = true;
                }
                "kubernetes.io/role" => eligibility.control_plane |= value == "master",
                _ => {}
            }
        }
        eligibility.control_plane_excluded =
            eligibility.control_plane && cluster.exclude_control_plane;
        eligibility
    }

    /// Whether no rule applies to the node.
    pub fn is_ordinary(self) -> bool {
        self == Self::default()
    }

    pub fn is_control_plane(self) -> bool {
        self.control_plane
    }

    /// The eligibility that the node would have as a worker.
    pub fn without_role(self) -> Self {
        Self {
            control_plane: false,
            control_plane_excluded: false,
            ..self
        }
    }

    pub fn is_instance_stopped(self) -> bool {
        self.instance_stopped
    }

    pub fn is_being_deleted(self) -> bool {
        self.being_deleted
    }

    pub fn is_excluded(self) -> bool {
        self.excluded || self.unmanaged || self.other_group
    }

    /// The verdict of the first rule that keeps the node from joining this pool, with its reason.
    fn objection(self, pool: &Pool) -> Option<(Membership, &'static str)> {
        self.first_objection(pool.member_type == "nic", pool.sku == "basic")
    }

    pub fn may_join_ip_based_pool(self) -> bool {
        self.first_objection(false, false).is_none()
    }

    /// Gives the node the verdict of the first rule that objects to it, or else `membership` with `reason`.
    pub fn decide(self, pool: &mut Pool, node: &Node, membership: Membership, reason: &str) {
        let (membership, reason) = self.objection(pool).unwrap_or((membership, reason));
        pool.set(node, membership, reason);
    }

    /// Gives the node the verdict of the first rule that objects to it, or else no verdict.
    pub fn apply_objection(self, pool: &mut Pool, node: &Node) {
        if let Some((membership, reason)) = self.objection(pool) {
            pool.set(node, membership, reason);
        }
    }

    fn first_objection(
        self,
        is_nic_based: bool,
        is_basic: bool,
    ) -> Option<(Membership, &'static str)> {
        // Writing a NIC that is about to be deleted is wasted, but an address costs nothing to remove.
        let if_being_deleted = if is_nic_based {
            Membership::Keep
        } else {
            Membership::Leave
        };
        Some(if self.instance_stopped && is_nic_based {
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
        } else if self.other_group && is_nic_based {
            (
                Membership::Leave,
                "its label kubernetes.azure.com/resource-group names another resource group",
            )
        } else if self.control_plane && !is_nic_based {
            (
                Membership::Leave,
                "it is a control-plane node; the selector policy's includeControlPlane admits those",
            )
        } else if self.control_plane_excluded && !is_basic {
            (
                Membership::Keep,
                "it is a control-plane node and excludeMasterFromStandardLB is true",
            )
        } else if self.being_deleted {
            (if_being_deleted, "it is being deleted")
        } else {
            return None;
        })
    }
}
