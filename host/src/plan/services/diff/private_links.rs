//! The steps on private link services and their subnets.

use std::collections::BTreeSet;

use serde_json::Value;

use super::upkeep;
use crate::{
    model::{ArmJson, Document, Edit, Intent, Kind, PrivateLinkSpec, names},
    plan::{
        knowledge::needs_repair,
        services::{
            desired::{Desired, DesiredLink},
            observe::{World, connections, takes_private_links},
            step::Step,
        },
        tags::Tags,
    },
};

pub fn steps(world: &World, desired: &Desired, steps: &mut Vec<Step>) {
    for link in &desired.links {
        let mut tags = Tags::of(link.present);
        tags.set(names::CLUSTER_TAG, &world.settings.cluster_name);
        tags.set(names::PRIVATE_LINK_OWNER_TAG, &link.service.key);
        tags.configure(world.settings, &[]);
        let tags = tags.take_edit();
        let replaces_addresses = !link
            .present
            .is_some_and(|present| has_addresses(present.json(), link));
        let is_right =
            |present| has_settings(present, link) && !needs_repair(world.snapshot, present);
        if !replaces_addresses && tags.is_none() && link.present.is_some_and(is_right) {
            continue;
        }
        let new_step = |resource| Step::new(Some(link.service.subject()), Intent::Loosen, resource);
        if let Some(subnet) = world.snapshot.azure.documents.get(&link.subnet)
            && (!takes_private_links(subnet) || needs_repair(world.snapshot, subnet))
        {
            let reason = "turn off its network policies for private link services";
            steps.push(new_step(&link.subnet).with(Edit::DisableLinkPolicies, reason));
        }
        let spec = PrivateLinkSpec {
            frontend: link.frontend.clone(),
            subnet: link.subnet.clone(),
            asked: link.asked.clone(),
            replaces_addresses,
        };
        let mut step = new_step(&link.id).with(
            Edit::PutPrivateLink(spec.into()),
            "match the Service's azure-pls annotations",
        );
        step.extend_last_part(tags);
        steps.push(step);
    }
    for subnet in world.snapshot.azure.documents_of(Kind::Subnet) {
        if needs_repair(world.snapshot, subnet) && may_have_been_written(world, subnet) {
            steps.push(upkeep(world, subnet, false));
        }
    }
    for unused in &desired.unused_links {
        // Azure refuses to delete one that has connections, so they go first, one at a time.
        let id = &unused.present.id;
        let connection = connections(unused.present)
            .first()
            .map(|connection| id.child("privateEndpointConnections", connection["name"].text()));
        let step = Step::new(
            Some(unused.owner.clone()),
            Intent::Tighten,
            connection.as_ref().unwrap_or(id),
        );
        steps.push(step.with(
            Edit::Delete,
            "no Service asks for the private link any more",
        ));
    }
}

/// Azure refuses every write that refers to a Failed subnet, so the repair must outlive the link that the subnet was
/// written for. A subnet that shows no sign of such a write is left to its owner.
fn may_have_been_written(world: &World, subnet: &Document) -> bool {
    let failing = &world.snapshot.activity.failing;
    let id = subnet.id.as_str().to_lowercase();
    let is_named = |answer: &String| answer.to_lowercase().contains(&id);
    failing.contains_key(&subnet.id)
        || (takes_private_links(subnet) && failing.values().any(is_named))
}

fn has_settings(present: &Document, link: &DesiredLink) -> bool {
    let same_words = |present: &Value, wanted: &[String]| {
        let present: BTreeSet<_> = present
            .items()
            .iter()
            .map(|word| word.text().to_lowercase())
            .collect();
        present == wanted.iter().map(|word| word.to_lowercase()).collect()
    };
    let asked = link.asked;
    same_words(present.property("fqdns"), &asked.fqdns)
        && (present.property("enableProxyProtocol") == true) == asked.proxy_protocol
        && same_words(
            &present.property("visibility")["subscriptions"],
            &asked.visibility,
        )
        && same_words(
            &present.property("autoApproval")["subscriptions"],
            &asked.auto_approval,
        )
}

fn has_addresses(present: &Value, link: &DesiredLink) -> bool {
    let (configs, asked) = (present.property("ipConfigurations").items(), link.asked);
    let is_static = |config: &&Value| {
        config
            .property("privateIPAllocationMethod")
            .text()
            .eq_ignore_ascii_case("Static")
    };
    let address = |config: &Value| config.property("privateIPAddress").text().parse().ok();
    let fixed: BTreeSet<_> = configs
        .iter()
        .filter(is_static)
        .filter_map(address)
        .collect();
    let primary = configs
        .iter()
        .find(|config| config.property("primary") == true)
        .and_then(address);
    configs.len() == usize::from(asked.address_count.unwrap_or(1))
        && configs
            .iter()
            .all(|config| config.property("subnet").reference().as_ref() == Some(&link.subnet))
        && fixed == asked.static_addresses.iter().copied().collect()
        && asked
            .static_addresses
            .first()
            .is_none_or(|first| Some(*first) == primary)
}
