//! How full each load balancer is, counting the Services placed so far in this call.

use poolkeeper_sdk::{Cluster, Service};

use crate::{is_on, same};

pub struct Usage {
    rules: Vec<RuleCount>,
    /// Addresses that new Services pin, with the load balancer that is about to get each.
    pins: Vec<(&'static str, &'static str)>,
}

struct RuleCount {
    load_balancer: &'static str,
    internal: bool,
    count: u32,
}

impl Usage {
    pub fn new(cluster: &Cluster) -> Self {
        let rules = cluster.load_balancers.iter().map(|found| RuleCount {
            load_balancer: found.name,
            internal: found.internal,
            count: found.rule_count,
        });
        Self {
            rules: rules.collect(),
            pins: Vec::new(),
        }
    }

    /// `None` if the load balancer neither exists nor is about to.
    pub fn rules(&self, load_balancer: &str, internal: bool) -> Option<u32> {
        self.position(load_balancer, internal)
            .map(|at| self.rules[at].count)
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
        if is_on(service, load_balancer) {
            return;
        }
        match self.position(load_balancer, service.internal) {
            Some(at) => self.rules[at].count += service.rule_count,
            None => self.rules.push(RuleCount {
                load_balancer,
                internal: service.internal,
                count: service.rule_count,
            }),
        }
        self.pins
            .extend(service.pins.iter().map(|pin| (pin, load_balancer)));
    }

    fn position(&self, load_balancer: &str, internal: bool) -> Option<usize> {
        self.rules.iter().position(|rules| {
            rules.internal == internal && same(rules.load_balancer, load_balancer)
        })
    }
}
