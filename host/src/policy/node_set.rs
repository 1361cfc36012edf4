//! A set of nodes, by their positions in `Topology::node_machines`.

use fixedbitset::FixedBitSet;

#[derive(Clone, Default)]
pub struct NodeSet(FixedBitSet);

impl NodeSet {
    pub fn of(nodes: &[u32]) -> Self {
        let length = nodes.iter().max().map_or(0, |last| *last as usize + 1);
        let mut set = FixedBitSet::with_capacity(length);
        set.extend(nodes.iter().map(|node| *node as usize));
        Self(set)
    }

    pub fn contains(&self, node: u32) -> bool {
        self.0.contains(node as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.0.clone();
        rest.difference_with(&other.0);
        Self(rest)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    /// Ascending.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.ones().map(|node| node as u32)
    }

    /// Ascending.
    pub fn to_vec(&self) -> Vec<u32> {
        self.iter().collect()
    }
}
