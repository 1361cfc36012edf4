//! A Service's finalizer and status. The finalizer comes before any write to Azure, and goes after the last.

use std::{collections::BTreeSet, net::IpAddr};

use super::{desired::Desired, gate::Gate, report::Report};
use crate::model::{ClusterEdit, Service, ServiceState, Topology};

pub fn add_finalizers(topology: &Topology, report: &mut Report) {
    let finalizer = topology.snapshot.settings.finalizer();
    for service in topology
        .services
        .iter()
        .filter(|service| !service.has_finalizer(&finalizer))
    {
        report.change(
            service,
            ClusterEdit::AddFinalizer(finalizer.clone()),
            "so that Azure is cleaned up before the Service goes",
        );
    }
}

pub fn publish(gate: &Gate, desired: &Desired, report: &mut Report) {
    for desired in &desired.services {
        let service = desired.service;
        let addresses = desired
            .frontends
            .iter()
            .map(|frontend| frontend.current.and(frontend.spec.ip));
        let Some(mut addresses) = addresses.collect::<Option<Vec<IpAddr>>>() else {
            report.mark_unfinished(&service.subject());
            if let Some(ServiceState::Programmed(_)) = report.plan.states.get(&service.key) {
                report.plan.states.remove(&service.key);
            }
            continue;
        };
        let mut wanted: BTreeSet<IpAddr> = addresses.iter().copied().collect();
        addresses.extend(
            desired
                .additional
                .iter()
                .filter(|address| wanted.insert(**address)),
        );
        if wanted == service.ingress().collect() {
            continue;
        }
        match gate.may_publish(desired, &addresses) {
            Ok(()) => report.change(
                service,
                ClusterEdit::SetIngress(addresses),
                "its load balancer is ready",
            ),
            Err(wait) => report.waits(service, "publish its address", wait),
        }
    }
}

pub fn release(gate: &Gate, leaving: &[&Service], finalizer: &str, report: &mut Report) {
    for service in leaving {
        if report.is_unfinished(service) {
            continue;
        }
        match gate.may_release(service) {
            Ok(()) => report.change(
                service,
                ClusterEdit::Release(finalizer.into()),
                "Azure is cleaned up",
            ),
            Err(wait) => report.waits(service, "remove the finalizer", wait),
        }
    }
}
