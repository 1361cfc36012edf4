//! Makes a public IP, or brings its tags, DNS label and IP tags in line with the Services that use it.

use serde_json::{Value, json};

use super::ownership::{is_managed, is_stamped, stamp};
use crate::{
    model::{
        Action, ArmJson, Change, Document, Family, Kind, Part, Plan, ResourceId, Service, Sku,
        Subject, names,
        service::{ANNOTATION_PREFIX, Pin},
    },
    plan::{
        knowledge::{Blocked, is_at_rest, needs_repair},
        services::{
            Scene,
            goals::{Goal, add_zones},
            hold, mark_unfinished,
            owners::Standing,
            warn_kept,
        },
        tags::{self, Tags},
    },
};

pub fn create(scene: &Scene, plan: &mut Plan, id: &ResourceId, goal: &Goal, family: Family) {
    let service = goal.service;
    plan.unfinished.insert(service.key.clone());
    if scene.is_left_out(id, &service.subject()) || !is_at_rest(scene.snapshot, plan, id) {
        return;
    }
    let mut body = scene.new_resource();
    let dynamic = goal.sku == Sku::Basic && family == Family::IPv6;
    body["sku"] = json!({"name": goal.sku});
    body["properties"] = json!({
        "publicIPAddressVersion": family,
        "publicIPAllocationMethod": if dynamic { "Dynamic" } else { "Static" },
    });
    add_zones(scene, goal.sku, &mut body);
    if let (Some(Pin::Prefix(prefix)), Sku::Standard) = (service.pin(family), goal.sku) {
        body["properties"]["publicIPPrefix"] = json!({"id": prefix});
    }
    if let Some(wanted) = service
        .options
        .ip_tags
        .as_ref()
        .filter(|wanted| !wanted.is_empty())
    {
        body["properties"]["ipTags"] = ip_tags_json(wanted);
    }
    let mut tags = Tags::default();
    set_ownership(scene, &mut tags, &[service.key.as_str()], &[service]);
    stamp(scene.snapshot).inspect(|stamp| tags.set(names::CLUSTER_ID_TAG, stamp));
    if let Some(label) = service
        .options
        .dns_label
        .as_ref()
        .filter(|label| !label.is_empty())
    {
        body["properties"]["dnsSettings"] = json!({"domainNameLabel": label});
        tags.set(names::DNS_LABEL_TAG, &service.key);
    }
    tags.write_to(&mut body);
    let parts = vec![Part::new(
        Some(service.subject()),
        format!("the Service needs a public {family} address"),
    )];
    plan.changes.push(Change {
        target: id.clone(),
        action: Action::Create(body),
        etag: None,
        parts,
    });
}

fn set_ownership(scene: &Scene, tags: &mut Tags, keys: &[&str], users: &[&Service]) {
    tags.set(names::SERVICES_TAG, &keys.join(","));
    tags.set(names::CLUSTER_TAG, &scene.settings.cluster_name);
    let asked: Vec<_> = users
        .iter()
        .flat_map(|service| &service.options.public_ip_tags)
        .collect();
    tags.configure(scene.settings, &asked);
}

fn ip_tags_json(tags: &[(String, String)]) -> Value {
    tags.iter()
        .map(|(kind, tag)| json!({"ipTagType": kind, "tag": tag}))
        .collect()
}

struct Update<'s, 'a> {
    scene: &'s Scene<'a>,
    plan: &'s mut Plan,
    address: &'s Document,
    /// Oldest first.
    users: &'s [&'a Service],
    tags: Tags,
    /// The properties to set; a null one is removed.
    properties: Vec<(&'static str, Value)>,
    parts: Vec<Part>,
}

pub fn update<'a>(scene: &Scene<'a>, plan: &mut Plan, address: &Document, users: &[&'a Service]) {
    let tags = Tags::of(Some(address));
    let mut update = Update {
        scene,
        plan,
        address,
        users,
        tags,
        properties: Vec::new(),
        parts: Vec::new(),
    };
    let managed = is_managed(scene.snapshot, address);
    if managed {
        update.list_services();
        update.compare_ip_tags();
    }
    update.set_dns_label(managed);
    if needs_repair(scene.snapshot, address) {
        update.parts.push(Part::new(
            users.first().map(|service| service.subject()),
            "repair its Failed state",
        ));
    }
    update.write(managed);
}

impl Update<'_, '_> {
    /// Whether the Service that a tag names uses the address or may still.
    fn holds(&self, key: &str) -> bool {
        let scene = self.scene;
        match scene.snapshot.cluster.services.get(key) {
            _ if self
                .users
                .iter()
                .any(|user| user.key.eq_ignore_ascii_case(key)) =>
            {
                true
            }
            Some(service) => {
                service.wants_load_balancer() && !scene.goals.contains_key(&service.prefix)
            }
            None => !is_stamped(scene.snapshot, self.address),
        }
    }

    fn list_services(&mut self) {
        let (scene, listed) = (self.scene, tags::list(self.address, names::SERVICES_TAG));
        let (mut keys, former): (Vec<&str>, Vec<&str>) =
            listed.into_iter().partition(|key| self.holds(key));
        for user in self.users {
            if !keys.iter().any(|key| user.key.eq_ignore_ascii_case(key)) {
                keys.push(&user.key);
            }
        }
        set_ownership(scene, &mut self.tags, &keys, self.users);
        match tags::read(self.address, names::DNS_LABEL_TAG) {
            Some(holder) if self.holds(holder) => self.tags.set(names::DNS_LABEL_TAG, holder),
            _ => self.tags.remove(names::DNS_LABEL_TAG),
        }
        if self.tags.changed() {
            let leaving = former
                .iter()
                .filter_map(|key| scene.snapshot.cluster.services.get(*key));
            let leaving = leaving.filter(|service| {
                matches!(
                    scene.owners.standing(Some(&service.prefix)),
                    Standing::Leaving(_)
                )
            });
            self.parts.extend(leaving.map(|service| {
                Part::new(Some(service.subject()), "take the Service off its tags")
            }));
            self.parts.push(Part::new(
                self.users.first().map(|service| service.subject()),
                "set its tags",
            ));
        }
    }

    fn compare_ip_tags(&mut self) {
        let Some((service, wanted)) = self
            .users
            .iter()
            .find_map(|user| Some((user, user.options.ip_tags.as_ref()?)))
        else {
            return;
        };
        let present = self.address.property("ipTags").items().iter();
        let mut present: Vec<_> = present
            .map(|tag| {
                (
                    tag["ipTagType"].text().to_string(),
                    tag["tag"].text().to_string(),
                )
            })
            .collect();
        present.sort();
        if present == *wanted {
            return;
        }
        if self.scene.settings.mutate_ip_tags {
            self.properties.push(("ipTags", ip_tags_json(wanted)));
            self.parts
                .push(Part::new(Some(service.subject()), "set its IP tags"));
        } else {
            let message = format!(
                "{} has other IP tags than {ANNOTATION_PREFIX}azure-pip-ip-tags asks for, and replacing it would change \
                 the address; set enableIPTagMutationForExistingPublicIP, or create the Service anew",
                self.address.id.describe()
            );
            warn_kept(self.plan, &service.subject(), message);
        }
    }

    fn set_dns_label(&mut self, managed: bool) {
        let asking = || {
            self.users
                .iter()
                .filter_map(|user| Some((*user, user.options.dns_label.as_deref()?)))
        };
        let tagged =
            tags::read(self.address, names::DNS_LABEL_TAG).filter(|holder| self.holds(holder));
        let by_tag = asking()
            .find(|(user, _)| tagged.is_some_and(|holder| user.key.eq_ignore_ascii_case(holder)));
        let chosen = by_tag.or_else(|| asking().next().filter(|_| tagged.is_none()));
        let present = self.address.property("dnsSettings")["domainNameLabel"].text();
        let (holder, label) = chosen
            .map_or((tagged.unwrap_or_default(), present), |(user, label)| {
                (&user.key, label)
            });
        for (user, _) in asking().filter(|(_, asked)| !asked.eq_ignore_ascii_case(label)) {
            let name = self.address.id.describe();
            let cause = format!(
                "Service {holder} holds the DNS label of {name}; remove azure-dns-label-name from one of them"
            );
            hold(self.plan, user, &Blocked::By(cause));
        }
        let Some((user, _)) = chosen else { return };
        let retagged = managed && tagged.is_none() != label.is_empty();
        if !label.eq_ignore_ascii_case(present) {
            let mut settings = self.address.property("dnsSettings").clone();
            settings.remove("fqdn");
            *settings.entry("domainNameLabel") = label.into();
            self.properties.push((
                "dnsSettings",
                if label.is_empty() {
                    Value::Null
                } else {
                    settings
                },
            ));
        } else if !retagged {
            return;
        }
        match (managed, label.is_empty()) {
            (true, true) => self.tags.remove(names::DNS_LABEL_TAG),
            (true, false) => self.tags.set(names::DNS_LABEL_TAG, &user.key),
            (false, _) => {}
        }
        self.parts.push(Part::new(
            Some(user.subject()),
            format!("set its DNS label to {label:?}"),
        ));
    }

    fn write(mut self, managed: bool) {
        let (scene, id) = (self.scene, &self.address.id);
        let subjects = || self.parts.iter().filter_map(|part| part.subject.as_ref());
        subjects().for_each(|subject| mark_unfinished(self.plan, subject));
        let sits_out = subjects().any(|subject| scene.is_left_out(id, subject));
        let being_attached =
            subjects().any(|subject| is_in_load_balancer_write(scene, self.plan, subject));
        if self.parts.is_empty()
            || sits_out
            || being_attached
            || !is_at_rest(scene.snapshot, self.plan, id)
        {
            return;
        }
        let mut body = self.address.writable();
        for (name, value) in self.properties {
            body.entry("properties").remove(name);
            if !value.is_null() {
                *body.entry("properties").entry(name) = value;
            }
        }
        stamp(scene.snapshot)
            .filter(|_| managed)
            .inspect(|stamp| self.tags.set(names::CLUSTER_ID_TAG, stamp));
        self.tags.write_to(&mut body);
        let (target, etag) = (id.clone(), self.address.etag());
        self.plan.changes.push(Change {
            target,
            action: Action::Update(body),
            etag,
            parts: self.parts,
        });
    }
}

/// Such a write holds the public IPs that it attaches, and changes their ETags.
fn is_in_load_balancer_write(scene: &Scene, plan: &Plan, subject: &Subject) -> bool {
    let activity = &scene.snapshot.activity;
    let mut planned = plan
        .changes
        .iter()
        .filter(|change| change.target.kind() == Kind::LoadBalancer);
    let concerns = |change: &Change| {
        change
            .parts
            .iter()
            .any(|part| part.subject.as_ref() == Some(subject))
    };
    planned.any(|change| concerns(change) && !activity.failing.contains_key(&change.target))
        || activity.load_balancer_written_for(subject).is_some()
}
