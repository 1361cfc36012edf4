//! Nodes and their machines.

use crate::{
    Labels, Texts, Timestamp,
    labels::{Table, leak, part},
    wire::types,
};

/// A Kubernetes Node.
#[derive(Debug)]
#[non_exhaustive]
pub struct Node {
    /// Its name.
    pub name: &'static str,
    /// Its labels.
    pub labels: Labels,
    /// Its annotations.
    pub annotations: Labels,
    /// Its taints.
    pub taints: &'static [Taint],
    /// Type, such as `InternalIP`, and address. A type may repeat.
    pub addresses: Labels,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    /// Whether it has a deletion timestamp.
    pub deleting: bool,
    /// When it registered.
    pub created_at: Option<Timestamp>,
    /// `None` if no Azure machine was found for it. See also [`Node::is_machine_unread`].
    pub machine: Option<&'static Machine>,
    /// Facts that a newer controller adds.
    pub extensions: Labels,
    pub(crate) index: u32,
    condition_texts: Texts,
    condition_times: &'static [Timestamp],
}

/// What the `place` hook is told of a Node.
#[derive(Debug)]
#[non_exhaustive]
pub struct NodeSummary {
    /// Its name.
    pub name: &'static str,
    /// Its labels.
    pub labels: Labels,
    /// Whether its `Ready` condition is `True`.
    pub ready: bool,
}

impl NodeSummary {
    /// From the cluster's extension `nodes`, as the interface describes it.
    pub(crate) fn read_all(
        extension: &str,
        items: &[u32],
        table: Table,
    ) -> Option<&'static [Self]> {
        let (start, end) = extension.split_once(':')?;
        let (nodes, _) = items
            .get(start.parse().ok()?..end.parse().ok()?)?
            .as_chunks();
        Some(leak(nodes.iter().map(
            |&[name, keys, values, count, ready]| Self {
                name: table.text(name),
                labels: table.pairs(types::Pairs {
                    keys,
                    values,
                    count,
                }),
                ready: ready != 0,
            },
        )))
    }
}

/// A taint of a Node.
#[derive(Debug)]
#[non_exhaustive]
pub struct Taint {
    /// Its key.
    pub key: &'static str,
    /// Empty if it has none.
    pub value: &'static str,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: &'static str,
    /// When it was added, if Kubernetes recorded that.
    pub added_at: Option<Timestamp>,
}

/// A condition of a Node.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Condition {
    /// Its type, such as `Ready`.
    pub kind: &'static str,
    /// `True`, `False` or `Unknown`.
    pub status: &'static str,
    /// Why it has that status.
    pub reason: &'static str,
    /// When the status last changed.
    pub since: Option<Timestamp>,
}

/// A VM or a scale-set instance. A string is empty where Azure does not say.
#[derive(Debug)]
#[non_exhaustive]
pub struct Machine {
    /// `uniform-scale-set`, `flexible-scale-set`, `availability-set` or `standalone`.
    pub kind: &'static str,
    /// The name of its scale set or availability set.
    pub vm_set: &'static str,
    /// Its resource group.
    pub resource_group: &'static str,
    /// Its availability zone, such as `1`.
    pub zone: &'static str,
    /// Such as `Standard_D4s_v5`.
    pub size: &'static str,
    /// `linux` or `windows`.
    pub os: &'static str,
    /// Whether Azure may evict it.
    pub spot: bool,
    /// Such as `running`, `stopped` or `deallocated`.
    pub power: &'static str,
    /// `succeeded`, `creating`, `updating`, `deleting` or `failed`.
    pub provisioning: &'static str,
    /// The IP families of its primary NIC.
    pub families: Texts,
    /// The load balancers that hold its NICs, by their full names.
    pub load_balancers: Texts,
    /// Facts that a newer controller adds.
    pub extensions: Labels,
}

impl Node {
    /// Its position in [`Selection::nodes`](crate::Selection::nodes), for tables of your own.
    pub fn index(&self) -> usize {
        self.index as usize
    }

    /// Its conditions.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> + use<> {
        let mut texts = self.condition_texts.iter();
        self.condition_times.iter().map_while(move |since| {
            let since = Some(*since).filter(|since| *since != 0);
            Some(Condition {
                kind: texts.next()?,
                status: texts.next()?,
                reason: texts.next()?,
                since,
            })
        })
    }

    /// The condition of this type.
    pub fn condition(&self, kind: &str) -> Option<Condition> {
        self.conditions().find(|condition| condition.kind == kind)
    }

    /// Whether its `Ready` condition is `True`.
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")
            .is_some_and(|ready| ready.status == "True")
    }

    /// Whether `machine` is `None` only because Azure has not answered, as when a read fails after a restart. A
    /// policy that decides by the machine should [`keep`](crate::Pool::keep) such a node.
    pub fn is_machine_unread(&self) -> bool {
        self.extensions.get("machine") == Some("unread")
    }

    /// The first taint with this key.
    pub fn taint(&self, key: &str) -> Option<&'static Taint> {
        self.taints.iter().find(|taint| taint.key == key)
    }

    pub(crate) fn read_all(input: &'static types::SelectInput, table: Table) -> &'static [Self] {
        let taints = leak(input.taints.iter().map(|taint| Taint {
            key: table.text(taint.key),
            value: table.text(taint.value),
            effect: table.text(taint.effect),
            added_at: taint.added_at,
        }));
        let machines = leak(
            input
                .machines
                .iter()
                .map(|machine| Machine::read(machine, table)),
        );
        leak(input.nodes.iter().enumerate().map(|(index, node)| Self {
            name: table.text(node.name),
            labels: table.pairs(node.labels),
            annotations: table.pairs(node.annotations),
            taints: part(taints, node.taints),
            condition_texts: table.texts(types::Span {
                start: node.conditions.texts,
                count: 3 * node.conditions.count,
            }),
            condition_times: part(
                &input.times,
                types::Span {
                    start: node.conditions.times,
                    count: node.conditions.count,
                },
            ),
            addresses: table.pairs(node.addresses),
            cordoned: node.cordoned,
            deleting: node.deleting,
            created_at: node.created_at,
            machine: node.machine.map(|machine| &machines[machine as usize]),
            extensions: table.pairs(node.extensions),
            index: index as u32,
        }))
    }
}

impl Machine {
    fn read(machine: &types::Machine, table: Table) -> Self {
        Self {
            kind: table.text(machine.kind),
            vm_set: table.text(machine.vm_set),
            resource_group: table.text(machine.resource_group),
            zone: table.text(machine.zone),
            size: table.text(machine.size),
            os: table.text(machine.os),
            spot: machine.spot,
            power: table.text(machine.power),
            provisioning: table.text(machine.provisioning),
            families: table.texts(machine.families),
            load_balancers: table.texts(machine.load_balancers),
            extensions: table.pairs(machine.extensions),
        }
    }
}
