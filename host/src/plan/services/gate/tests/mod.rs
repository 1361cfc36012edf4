//! The invariants against brute force, over every small world and every step.
//!
//! A state of Azure is a set of bits. A world says which bits are sure and which are possible, and a step sets some and
//! clears others. [`SmallCluster::harms`] judges one concrete state by following packets, and shares nothing with the gate.

mod worlds;

use std::{net::IpAddr, sync::Arc};

use itertools::iproduct;
use rustc_hash::FxHashMap;

use super::{Proposal, closed, served};
use crate::{
    model::{
        AZURE_LOAD_BALANCER, Family, Intent, Kind, POOLS, ResourceId, RuleProtocol, SecurityFilter,
        Settings, Sources, VIRTUAL_NETWORK,
    },
    plan::services::{
        desired::{Fate, Terms},
        observe::{Backend, Bounds, Contents, Effect, Flow, MemberSet, PacketTarget, Traffic},
        step::Step,
    },
};

type State = u32;

const fn runs(node: usize) -> State {
    1 << node
}

const fn member(pool: usize, node: usize) -> State {
    1 << (2 + pool * 2 + node)
}

/// Rule 2 is rule 0 with the other pool.
const fn rule(flow: usize) -> State {
    1 << (6 + flow)
}

/// Destinations 0 and 1 are the nodes.
const fn filter(destination: usize, kind: usize) -> State {
    1 << (9 + destination * 4 + kind)
}

/// By admin state, in pool 0.
const fn down(node: usize) -> State {
    1 << (21 + node)
}

const FRONTEND: usize = 2;
const FILTERS: State = down(0) - filter(0, 0);

/// Each kind of filter but the last allows one source on the port of rule 0.
const OFFICE: usize = 0;
const STRANGER: usize = 1;
const PROBE: usize = 2;
const DENY_ALL: usize = 3;
/// The source that only Azure's default rules admit.
const NETWORK: usize = 3;
const SOURCES: [&str; 4] = [
    "198.51.100.0/24",
    "203.0.113.0/24",
    AZURE_LOAD_BALANCER,
    VIRTUAL_NETWORK,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exposure {
    Public,
    Internal,
    OnNodes,
}

#[derive(Clone, Copy, Debug)]
struct Rule {
    pool: usize,
    port: u16,
    exposure: Exposure,
    is_wanted: bool,
    /// Of a Local Service.
    endpoint: Option<usize>,
    permits_network: bool,
}

const PLAIN: Rule = Rule {
    pool: 0,
    port: 80,
    exposure: Exposure::Public,
    is_wanted: true,
    endpoint: None,
    permits_network: false,
};

impl Rule {
    fn permits(&self, source: usize) -> bool {
        match source {
            OFFICE => true,
            PROBE => self.exposure == Exposure::OnNodes,
            NETWORK => self.permits_network,
            _ => false,
        }
    }

    fn admits(&self, state: State, destination: usize, source: usize) -> bool {
        let has = |kind| state & filter(destination, kind) != 0;
        let by_default = match source {
            NETWORK => self.exposure != Exposure::Public,
            PROBE => self.exposure == Exposure::OnNodes,
            _ => false,
        };
        (source != NETWORK && self.port == 80 && has(source)) || (by_default && !has(DENY_ALL))
    }

    fn destination(&self, node: usize) -> usize {
        match self.exposure {
            Exposure::OnNodes => node,
            _ => FRONTEND,
        }
    }

    fn leads_to(&self, state: State, destination: usize) -> bool {
        match self.exposure {
            Exposure::OnNodes => destination < 2 && state & member(self.pool, destination) != 0,
            _ => destination == FRONTEND,
        }
    }

    /// Whether a running member answers. With a source, one that admits it.
    fn is_answered(&self, state: State, only: Option<usize>, source: Option<usize>) -> bool {
        (0..2).any(|node| {
            let needed = runs(node) | member(self.pool, node);
            state & needed == needed
                && (self.pool != 0 || state & down(node) == 0)
                && only.is_none_or(|only| only == node)
                && source.is_none_or(|source| self.admits(state, self.destination(node), source))
        })
    }
}

struct SmallCluster {
    rules: [Rule; 3],
    filters: [Arc<SecurityFilter>; 4],
    pools: [ResourceId; 2],
    step: Step,
}

impl SmallCluster {
    fn new(first: Rule, second: Rule) -> Self {
        let load_balancer = ResourceId::new("s", "g", Kind::LoadBalancer, "lb");
        let settings = Settings::default();
        let allow = |source: usize| {
            let (sources, ports) = ([SOURCES[source].into()], ["80".into()]);
            SecurityFilter::new(
                &settings,
                Family::IPv4,
                true,
                RuleProtocol::All,
                sources.into(),
                ports.into(),
            )
        };
        let deny_all = SecurityFilter::deny_all(&settings, Family::IPv4);
        Self {
            rules: [
                first,
                Rule {
                    port: 443,
                    ..second
                },
                Rule { pool: 1, ..first },
            ],
            filters: [allow(OFFICE), allow(STRANGER), allow(PROBE), deny_all].map(Arc::new),
            pools: ["one", "two"].map(|name| load_balancer.child(POOLS, name)),
            step: Step::new(None, Intent::Loosen, &load_balancer),
        }
    }

    fn rule_at(&self, state: State, port: u16) -> Option<&Rule> {
        let found = (0..3).find(|flow| state & rule(*flow) != 0 && self.rules[*flow].port == port);
        found.map(|flow| &self.rules[flow])
    }

    fn harms(&self, before: State, after: State) -> bool {
        [80, 443].into_iter().any(|port| {
            let (old, new) = (self.rule_at(before, port), self.rule_at(after, port));
            new.is_some_and(|new| opens(old, before, new, after))
                || old.is_some_and(|old| {
                    old.is_wanted && new.is_none_or(|new| darkens(old, before, new, after))
                })
        })
    }

    fn flow(&self, position: usize, is_sure: bool) -> Flow {
        let rule = &self.rules[position];
        Flow {
            owner: rule.port.to_string().into(),
            load_balancer: self.step.resource.clone(),
            name: position.to_string().into(),
            frontend: "frontend".into(),
            address: Some(address(FRONTEND)),
            internal: rule.exposure == Exposure::Internal,
            family: Family::IPv4,
            protocol: RuleProtocol::Tcp,
            port: rule.port,
            pool: self.pools[rule.pool].clone(),
            target: match rule.exposure {
                Exposure::OnNodes => PacketTarget::NodePort(rule.port),
                _ => PacketTarget::Frontend,
            },
            has_probe: true,
            exists: Contents {
                sure: is_sure,
                possible: true,
                planned: true,
            },
        }
    }

    fn terms(&self, position: usize) -> Terms {
        let rule = &self.rules[position];
        let permitted = (0..4).filter(|source| rule.permits(*source));
        Terms {
            fate: if rule.is_wanted {
                Fate::Wanted
            } else {
                Fate::Withdrawn
            },
            permitted: Some(Sources::parse(
                Family::IPv4,
                permitted.map(|source| SOURCES[source]),
            )),
            is_restricted: true,
            has_own_pool: false,
            endpoints: rule.endpoint.map(|node| vec![node]),
        }
    }

    /// What making these bits true, or else false, does to traffic.
    fn effects(&self, bits: State, is_added: bool, flows: &[usize]) -> Vec<Effect> {
        let mut effects = Vec::new();
        for flow in (0..3).filter(|flow| bits & rule(*flow) != 0) {
            effects.push(match is_added {
                true => Effect::AddFlow(self.flow(flow, false)),
                false => Effect::RemoveFlow(flows.binary_search(&flow).unwrap()),
            });
        }
        for (pool, node) in iproduct!(0..2, 0..2).filter(|(p, n)| bits & member(*p, *n) != 0) {
            let effect = if is_added {
                Effect::Join
            } else {
                Effect::Leave
            };
            effects.push(effect(self.pools[pool].clone(), node));
        }
        for node in (0..2).filter(|node| bits & down(*node) != 0) {
            let effect = if is_added {
                Effect::SetDown
            } else {
                Effect::ClearAdminState
            };
            effects.push(effect(self.pools[0].clone(), node));
        }
        for (at, kind) in iproduct!(0..3, 0..4).filter(|(at, kind)| bits & filter(*at, *kind) != 0)
        {
            let effect = if is_added {
                Effect::AddFilter
            } else {
                Effect::RemoveFilter
            };
            effects.push(effect(self.filters[kind].clone(), vec![address(at)]));
        }
        effects
    }

    fn traffic(&self, world: &Bounds<State>, flows: &[usize]) -> Traffic {
        let mut traffic = Traffic::default();
        for node in 0..2 {
            let backend = Backend {
                addresses: smallvec::smallvec![address(node)],
                is_node: true,
            };
            let (sure, possible) = (
                world.sure & runs(node) != 0,
                world.possible & runs(node) != 0,
            );
            traffic.add_backend(backend, Bounds { sure, possible });
        }
        for (position, pool) in self.pools.iter().enumerate() {
            let members = (0..2).filter(|node| world.sure & member(position, *node) != 0);
            traffic.pools.entry(pool.clone()).or_default().members =
                Contents::exactly(members.collect::<MemberSet>());
        }
        let sure_down = (0..2).filter(|node| world.sure & down(*node) != 0);
        traffic.pools.get_mut(&self.pools[0]).unwrap().down =
            Contents::exactly(sure_down.collect());
        for (at, kind) in
            iproduct!(0..3, 0..4).filter(|(at, kind)| world.sure & filter(*at, *kind) != 0)
        {
            traffic.security.insert(&self.filters[kind], address(at));
        }
        for flow in flows {
            traffic.add_flow(self.flow(*flow, world.sure & rule(*flow) != 0));
        }
        let in_doubt = world.possible & !world.sure & !(rule(0) | rule(1));
        traffic.assume_started(self.effects(in_doubt, true, flows));
        traffic
    }

    /// Judges every step that changes one of `changing`, or moves rule 0 to the other pool. Counts admitted and held ones.
    fn check(&self, world: &Bounds<State>, changing: &[State], counts: &mut [usize; 2]) {
        let flows = Vec::from_iter((0..2).filter(|flow| world.possible & rule(*flow) != 0));
        let traffic = self.traffic(world, &flows);
        let terms = Vec::from_iter(flows.iter().map(|flow| self.terms(*flow)));
        let in_doubt = world.possible & !world.sure;
        let steps = changing
            .iter()
            // A security group with a write in flight takes no other step.
            .filter(|bit| **bit & FILTERS == 0 || in_doubt & FILTERS == 0)
            .map(|bit| {
                if world.possible & bit == 0 {
                    (*bit, 0)
                } else {
                    (0, *bit)
                }
            })
            .chain(
                (world.possible & rule(0) != 0 && self.rules[0].is_wanted)
                    .then_some((rule(2), rule(0))),
            );
        for (added, removed) in steps {
            let effects = [
                self.effects(removed, false, &flows),
                self.effects(added, true, &flows),
            ]
            .concat();
            let terms_of = |flow: &Flow| self.terms(flow.name.parse().unwrap());
            let anyone = FxHashMap::default();
            let proposal = Proposal::new(&traffic, &terms, &anyone, &self.step, &effects, terms_of);
            let verdict = closed::check(&proposal).and_then(|()| served::check(&proposal));
            let harmed = subsets(in_doubt)
                .map(|subset| world.sure | subset)
                .find(|state| self.harms(*state, state & !removed | added));
            let is_right = match verdict {
                Ok(()) => harmed.is_none(),
                Err(_) => harmed.is_some() || in_doubt != 0,
            };
            assert!(
                is_right,
                "+{added:b} -{removed:b} gives {verdict:?} on sure {:b}, in doubt {in_doubt:b}; it harms {harmed:?}\n{:#?}",
                world.sure, self.rules
            );
            counts[usize::from(verdict.is_err())] += 1;
        }
    }
}

fn address(destination: usize) -> IpAddr {
    [10, 0, 0, destination as u8 + 4].into()
}

/// Whether a source that is not permitted gains a way in.
fn opens(old: Option<&Rule>, before: State, new: &Rule, after: State) -> bool {
    let old = old.filter(|old| old.pool == new.pool || old.exposure != Exposure::OnNodes);
    iproduct!(0..3, 0..4).any(|(at, source)| {
        let is_open =
            |rule: &Rule, state| rule.leads_to(state, at) && rule.admits(state, at, source);
        !new.permits(source) && is_open(new, after) && !old.is_some_and(|old| is_open(old, before))
    })
}

/// Whether clients lose their last member, or a permitted source is turned away where it was not before.
fn darkens(old: &Rule, before: State, new: &Rule, after: State) -> bool {
    let permitted = || (0..4).filter(|source| old.permits(*source));
    let loses_member = iproduct!([None, old.endpoint], permitted().map(Some).chain([None])).any(
        |(only, source)| {
            old.is_answered(before, only, source) && !new.is_answered(after, only, source)
        },
    );
    loses_member
        || iproduct!(0..3, permitted()).any(|(at, source)| {
            let is_in_use = new.leads_to(after, at) && (at == FRONTEND || after & runs(at) != 0);
            let was_admitted = match old.pool == new.pool {
                true => old.admits(before, at, source),
                false => {
                    (0..3).any(|at| old.leads_to(before, at) && old.admits(before, at, source))
                }
            };
            is_in_use && was_admitted && !new.admits(after, at, source)
        })
}

fn subsets(bits: State) -> impl Iterator<Item = State> {
    std::iter::successors(Some(bits), move |subset| {
        subset.checked_sub(1).map(|next| next & bits)
    })
}
