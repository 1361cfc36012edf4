//! The write to a public IP.

use serde_json::{Value, json};

use super::{ResourceBody, add_zones, set_properties};
use crate::{
    model::{ArmJson, Document, Edit, Family, Sku, names},
    plan::services::observe::{World, cluster_id_tag},
};

pub fn apply(world: &World, present: Option<&Document>, write: &mut ResourceBody, edits: &[&Edit]) {
    let body = &mut write.body;
    for edit in edits {
        let properties = match edit {
            Edit::CreatePublicIp {
                family,
                sku,
                prefix,
            } => {
                body["sku"] = json!({"name": sku});
                add_zones(world, *sku, body);
                let is_dynamic = *sku == Sku::Basic && *family == Family::IPv6;
                json!({
                    "publicIPAddressVersion": family,
                    "publicIPAllocationMethod": if is_dynamic { "Dynamic" } else { "Static" },
                    "publicIPPrefix": prefix.as_ref().map(|id| json!({"id": id})),
                })
            }
            Edit::SetDnsLabel(label) => {
                let mut settings = body.property("dnsSettings").clone();
                settings.remove("fqdn");
                *settings.entry("domainNameLabel") = label.as_str().into();
                json!({"dnsSettings": (!label.is_empty()).then_some(settings)})
            }
            Edit::SetIpTags(tags) => {
                let tags: Value = tags
                    .iter()
                    .map(|(kind, tag)| json!({"ipTagType": kind, "tag": tag}))
                    .collect();
                json!({"ipTags": tags})
            }
            _ => continue,
        };
        set_properties(body, properties);
    }
    let is_managed = present.is_none_or(|present| world.public_ips.is_managed(present));
    if let Some(id) = cluster_id_tag(world.snapshot).filter(|_| is_managed) {
        write.tags.set_if_room(names::CLUSTER_ID_TAG, Some(&id));
    }
}
