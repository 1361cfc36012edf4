//! A Service's finalizer and status. The finalizer comes before any write to Azure, and goes after the last.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Scene, mark_unfinished};
use crate::model::{ClusterChange, ClusterEdit, Kind, Plan, ResourceId, Service};

pub fn add_finalizers(scene: &Scene, plan: &mut Plan) {
    let finalizer = scene.settings.finalizer();
    for service in scene
        .topology
        .services
        .iter()
        .filter(|service| !service.has_finalizer(&finalizer))
    {
        let edit = ClusterEdit::AddFinalizer(finalizer.clone());
        change(
            plan,
            service,
            edit,
            "so that Azure is cleaned up before the Service goes",
        );
    }
}

/// Publishes the addresses that work. Runs before the planners whose work does not affect traffic.
pub fn publish(scene: &Scene, plan: &mut Plan) {
    mark_writes_in_flight(scene, plan, |id| {
        matches!(id.kind(), Kind::LoadBalancer | Kind::SecurityGroup)
    });
    for goal in scene.goals() {
        let service = goal.service;
        let Some(mut addresses) = goal
            .fronts
            .iter()
            .map(|front| front.ip)
            .collect::<Option<Vec<IpAddr>>>()
        else {
            plan.unfinished.insert(service.key.clone());
            continue;
        };
        for additional in &service.options.additional_ips {
            if !addresses.contains(additional) {
                addresses.push(*additional);
            }
        }
        let published: BTreeSet<IpAddr> = service.ingress().collect();
        if !plan.unfinished.contains(&service.key)
            && published != addresses.iter().copied().collect()
        {
            change(
                plan,
                service,
                ClusterEdit::SetIngress(addresses),
                "its load balancer is ready",
            );
        }
    }
}

pub fn release(scene: &Scene, plan: &mut Plan) {
    mark_writes_in_flight(scene, plan, |_| true);
    for service in &scene.owners.leaving {
        if !plan.unfinished.contains(&service.key) {
            change(
                plan,
                service,
                ClusterEdit::Release(scene.settings.finalizer()),
                "Azure is cleaned up",
            );
        }
    }
}

fn mark_writes_in_flight(scene: &Scene, plan: &mut Plan, counts: impl Fn(&ResourceId) -> bool) {
    for (_, subjects) in scene
        .snapshot
        .activity
        .writing
        .iter()
        .filter(|(id, _)| counts(id))
    {
        subjects
            .iter()
            .for_each(|subject| mark_unfinished(plan, subject));
    }
}

fn change(plan: &mut Plan, service: &Service, edit: ClusterEdit, reason: &str) {
    plan.unfinished.insert(service.key.clone());
    let uid = service.metadata.uid.clone();
    plan.cluster_changes.push(ClusterChange {
        subject: service.subject(),
        uid,
        edit,
        reason: reason.into(),
    });
}
