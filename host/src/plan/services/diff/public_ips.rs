//! The steps on public IPs. Services can share one, so each gets a step of its own.

use crate::{
    model::{Document, Edit, Intent, Service, names},
    plan::{
        knowledge::needs_repair,
        services::{
            desired::{Desired, DesiredPublicIp},
            observe::World,
            step::Step,
        },
        tags::Tags,
    },
};

pub fn steps(world: &World, desired: &Desired, steps: &mut Vec<Step>) {
    for public_ip in &desired.public_ips {
        match public_ip.present {
            Some(present) => updates(world, public_ip, present, steps),
            None => steps.push(creation(world, public_ip)),
        }
    }
    for unused in &desired.unused_public_ips {
        let step = Step::new(
            Some(unused.owner.clone()),
            Intent::Tighten,
            &unused.present.id,
        );
        steps.push(step.with(Edit::Delete, "no Service uses it any more"));
    }
}

fn step_of(service: &Service, public_ip: &DesiredPublicIp) -> Step {
    Step::new(Some(service.subject()), Intent::Loosen, &public_ip.id)
}

fn creation(world: &World, public_ip: &DesiredPublicIp) -> Step {
    let DesiredPublicIp {
        family,
        sku,
        prefix,
        ..
    } = *public_ip;
    let mut step = step_of(public_ip.users[0], public_ip);
    step.push(
        Edit::CreatePublicIp {
            family,
            sku,
            prefix: prefix.cloned(),
        },
        format!("the Service needs a public {family} address"),
    );
    let mut tags = Tags::default();
    tags.set(
        names::SERVICES_TAG,
        public_ip.listed.as_deref().unwrap_or_default(),
    );
    set_tags(world, public_ip, &mut tags);
    set_dns_label(public_ip, &mut tags, &mut step);
    step.extend_last_part(tags.take_edit());
    step.extend_last_part(
        public_ip
            .ip_tags
            .map(|(_, wanted)| Edit::SetIpTags(wanted.to_vec())),
    );
    step
}

fn updates(world: &World, public_ip: &DesiredPublicIp, present: &Document, steps: &mut Vec<Step>) {
    let first = public_ip.users[0];
    let mut tags = Tags::of(Some(present));
    if let Some(listed) = &public_ip.listed {
        tags.set(names::SERVICES_TAG, listed);
        tags.set_list(names::DNS_LABEL_TAG, public_ip.dns_label_owner);
        let is_leaving = |service: &&Service| world.is_leaving(service);
        let (step, reason) = match world.public_ips.listed(present).find(is_leaving) {
            Some(leaving) => (
                Step::new(Some(leaving.subject()), Intent::Tighten, &present.id),
                "take the Service off its tags",
            ),
            None => (
                Step::new(None, Intent::Loosen, &present.id),
                "list its Services in its tags",
            ),
        };
        steps.extend(tags.take_edit().map(|edit| step.with(edit, reason)));
        set_tags(world, public_ip, &mut tags);
        steps.extend(
            tags.take_edit()
                .map(|edit| step_of(first, public_ip).with(edit, "set its tags")),
        );
    }
    if let Some((service, _)) = public_ip.dns_label {
        let mut step = step_of(service, public_ip);
        set_dns_label(public_ip, &mut tags, &mut step);
        match tags.take_edit() {
            Some(edit) if step.parts.is_empty() => {
                step.push(edit, "record who holds its DNS label")
            }
            edit => step.extend_last_part(edit),
        }
        steps.push(step);
    }
    if let Some((service, wanted)) = public_ip.ip_tags {
        steps.push(
            step_of(service, public_ip).with(Edit::SetIpTags(wanted.to_vec()), "set its IP tags"),
        );
    }
    if needs_repair(world.snapshot, present) {
        steps.push(step_of(first, public_ip).with(Edit::Repair, "repair its Failed state"));
    }
}

fn set_tags(world: &World, public_ip: &DesiredPublicIp, tags: &mut Tags) {
    tags.set(names::CLUSTER_TAG, &world.settings.cluster_name);
    let asked: Vec<_> = public_ip
        .users
        .iter()
        .flat_map(|service| &service.options.public_ip_tags)
        .collect();
    tags.configure(world.settings, &asked);
}

fn set_dns_label(public_ip: &DesiredPublicIp, tags: &mut Tags, step: &mut Step) {
    let Some((service, label)) = public_ip.dns_label else {
        return;
    };
    if !label.eq_ignore_ascii_case(public_ip.present_dns_label()) {
        step.push(
            Edit::SetDnsLabel(label.into()),
            format!("set its DNS label to {label:?}"),
        );
    }
    if public_ip.listed.is_some() {
        tags.set_list(
            names::DNS_LABEL_TAG,
            (!label.is_empty()).then_some(service.key.as_str()),
        );
    }
}
