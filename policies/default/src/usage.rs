//! How full each load balancer is, counting the Services placed so far in this call.

use poolkeeper_sdk::{Cluster, Service};

use crate::{current, same};

pub struct Usage {
    rules: Vec<(&'static str, bool, u32)>,
    /// Addresses that new Services pin, with the load balancer that is about to get each.
    pins: Vec<(&'static str, &'static str)>,
}

impl Usage {
    pub fn new(cluster: &Cluster) -> Self {
        let rules = cluster
            .load_balancers
            .iter()
            .map(|found| (found.name, found.internal, found.rule_count));
        Self {
            rules: rules.collect(),
            pins: Vec::new(),
        }
    }

    /// `None` if the load balancer neither exists nor is about to.
    pub fn rules(&self, load_balancer: &str, internal: bool) -> Option<u32> {
        self.position(load_balancer, internal)
            .map(|at| self.rules[at].2)
    }

    /// The load balancer that has, or is about to have, an address that the Service pins.
    pub fn pinned(&self, service: &Service) -> Option<&'static str> {
        let planned = || {
            self.pins
                .iter()
                .find(|(pin, _)| service.pins.contains(pin))
                .map(|(_, name)| *name)
        };
        if service.pins.is_empty() {
            None
        } else {
            service.pinned_load_balancer.or_else(planned)
        }
    }

    pub fn add(&mut self, service: &'static Service, load_balancer: &'static str) {
        if current(service).is_some_and(|name| same(name, load_balancer)) {
            return;
        }
        match self.position(load_balancer, service.internal) {
            Some(at) => self.rules[at].2 += service.rule_count,
            None => self
                .rules
                .push((load_balancer, service.internal, service.rule_count)),
        }
        self.pins
            .extend(service.pins.iter().map(|pin| (pin, load_balancer)));
    }

    fn position(&self, load_balancer: &str, internal: bool) -> Option<usize> {
        self.rules.iter().position(|(name, is_internal, _)| {
            *is_internal == internal && same(name, load_balancer)
        })
    }
}
