//! How the simulated Azure behaves. Every field may be changed while it runs.

use std::time::Duration;

/// The protocol's timing, paging, quota and access control.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a write takes to end.
    pub latency: Latency,
    /// A write reaches traffic only when its operation ends; see [`crate::Cloud::in_effect`]. Reads
    /// show it from its acceptance either way.
    pub land_at_end: bool,
    /// How old the state is that a list shows. Writes and polls always see the present.
    pub list_lag: Duration,
    /// The same for the GET of one resource.
    pub get_lag: Duration,
    pub polling: Polling,
    /// The `Retry-After`, in seconds, on accepted writes and unfinished polls.
    pub poll_hint: Option<u64>,
    pub page_size: usize,
    /// Puts an empty page before each page of a list.
    pub empty_pages: bool,
    pub throttling: Throttling,
    /// Refuses a write to a resource that is still changing (429 `RetryableError` from Network, 409 `Conflict` from
    /// Compute). Otherwise the later write cancels the earlier.
    pub refuse_overlapping_writes: bool,
    /// Answers 409 `Conflict` beyond this many running writes to the instances of one scale set.
    pub instance_writes_per_set: Option<usize>,
    /// The RBAC actions that the caller has; `*` is a wildcard. `None` allows everything.
    pub allowed_actions: Option<Vec<String>>,
    /// Keeps request bodies in the call log.
    pub log_bodies: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            latency: Latency::NONE,
            land_at_end: false,
            list_lag: Duration::ZERO,
            get_lag: Duration::ZERO,
            polling: Polling::AsyncOperation,
            poll_hint: None,
            page_size: 1000,
            empty_pages: false,
            throttling: Throttling::Off,
            refuse_overlapping_writes: false,
            instance_writes_per_set: None,
            allowed_actions: None,
            log_bodies: true,
        }
    }
}

impl Settings {
    pub fn longest_lag(&self) -> Duration {
        self.list_lag.max(self.get_lag)
    }
}

/// A range from which each operation's duration is drawn with the simulator's seed.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    pub shortest: Duration,
    pub longest: Duration,
}

impl Latency {
    pub const NONE: Self = Self::fixed(Duration::ZERO);

    pub const fn fixed(duration: Duration) -> Self {
        Self::between(duration, duration)
    }

    pub const fn between(shortest: Duration, longest: Duration) -> Self {
        Self { shortest, longest }
    }

    pub fn draw(self, random: &mut fastrand::Rng) -> Duration {
        let spread = self.longest.saturating_sub(self.shortest).as_millis() as u64;
        self.shortest + Duration::from_millis(random.u64(0..=spread))
    }
}

/// How a client learns that an operation has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Polling {
    AsyncOperation,
    Location,
    /// No header: only a GET of the resource tells. Deletions use `Location`.
    Resource,
    /// Any of the others, drawn with the seed.
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Throttling {
    Off,
    /// The public cloud's token buckets, and the providers' own limits.
    Public,
    /// The hourly limits of the other clouds, and the providers' own limits.
    Hourly,
}

/// Behaviour of Azure on which reports differ. A client should work either way.
#[derive(Clone, Debug)]
pub struct Quirks {
    /// Compute returns resource group and availability set names in capitals.
    pub capitals_in_compute_ids: bool,
    pub membership_changes_load_balancer_etag: bool,
    /// A load balancer PUT that sends back a pool's NIC members is `InvalidRequestFormat`.
    pub refuse_echoed_nic_members: bool,
    /// A load balancer PUT leaves the addresses in its pools as they are. Otherwise it sets or clears them.
    pub ignore_inline_ip_members: bool,
    /// A load balancer PUT clears the admin states of the NIC members that it leaves out.
    pub forget_nic_admin_states: bool,
    /// The subscription's quota of Basic public addresses is zero.
    pub refuse_new_basic_addresses: bool,
}

impl Default for Quirks {
    fn default() -> Self {
        Self {
            capitals_in_compute_ids: true,
            membership_changes_load_balancer_etag: true,
            refuse_echoed_nic_members: true,
            ignore_inline_ip_members: false,
            forget_nic_admin_states: false,
            refuse_new_basic_addresses: false,
        }
    }
}
