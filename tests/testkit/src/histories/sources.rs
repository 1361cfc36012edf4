//! The clients whose access is checked.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    #[default]
    Office,
    Partner,
    Stranger,
    /// Another machine in the virtual network.
    Neighbour,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Office, Self::Partner, Self::Stranger, Self::Neighbour];

    pub fn address(self, ipv6: bool) -> &'static str {
        let addresses = match self {
            Self::Office => ["203.0.113.9", "2001:db8:a::9"],
            Self::Partner => ["192.0.2.9", "2001:db8:b::9"],
            Self::Stranger => ["198.51.100.9", "2001:db8:c::9"],
            Self::Neighbour => ["10.226.0.9", "fd00:226::9"],
        };
        addresses[usize::from(ipv6)]
    }
}

/// A set of sources, indexed by [`Source`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Sources([bool; Source::ALL.len()]);

impl Sources {
    pub fn contains(self, source: Source) -> bool {
        self.0[source as usize]
    }

    pub fn iter(self) -> impl Iterator<Item = Source> {
        Source::ALL
            .into_iter()
            .filter(move |source| self.contains(*source))
    }
}

impl FromIterator<Source> for Sources {
    fn from_iter<I: IntoIterator<Item = Source>>(sources: I) -> Self {
        let mut set = Self::default();
        for source in sources {
            set.0[source as usize] = true;
        }
        set
    }
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
