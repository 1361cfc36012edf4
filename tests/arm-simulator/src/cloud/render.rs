//! Resources as ARM returns them: with etags, back-references and instance views.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Cloud, Entry, child_list,
    id::{Kind, key, name_of, names_in, owner_of, parent_of, with_capital_group},
    links::{POOLS, nic_configurations},
};
use crate::{
    json::{Json, references},
    resources::{
        admin_state::NIC_ADMIN_STATES,
        load_balancer::{RULE_LISTS, is_standard, targets_of},
        security_group::default_rules,
    },
};

impl Cloud {
    /// A resource or child as ARM would return it.
    pub fn find(&self, path: &str) -> Option<Value> {
        let id = self.id(path);
        let entry = self.entry(&id)?;
        let whole = self.render(entry);
        if id.len() == owner_of(&id).len() {
            return Some(whole);
        }
        whole
            .child(child_list(entry.kind, &id)?, name_of(&id))
            .cloned()
    }

    /// Like [`Cloud::find`], for what must exist. Panics if it does not.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.find(path)
            .unwrap_or_else(|| panic!("{path} does not exist in Azure"))
    }

    /// Every resource of a kind as ARM would return it.
    pub fn all(&self, kind: Kind) -> Vec<Value> {
        self.entries(kind).map(|entry| self.render(entry)).collect()
    }

    pub(crate) fn render(&self, entry: &Entry) -> Value {
        let mut body = entry.body.clone();
        let id = entry.id();
        if let Some(etag) = entry.etag() {
            for list in entry.kind.children() {
                for child in body.list_mut(list) {
                    child["etag"] = etag.as_str().into();
                    *child.prop_mut("provisioningState") = entry.state().into();
                }
            }
            body["etag"] = etag.into();
        }
        let users = |kind| {
            self.links
                .users(id)
                .filter(move |user| Kind::of(user) == Some(kind))
        };
        match entry.kind {
            Kind::LoadBalancer => self.add_back_references(&mut body),
            Kind::PublicIp => {
                set_reference(&mut body, "ipConfiguration", self.links.users(id).next())
            }
            Kind::PublicIpPrefix => {
                set_references(&mut body, "publicIPAddresses", self.links.users(id))
            }
            Kind::SecurityGroup => {
                *body.prop_mut("defaultSecurityRules") = default_rules(id);
                set_references(&mut body, "subnets", users(Kind::VirtualNetwork));
                set_references(&mut body, "networkInterfaces", users(Kind::Nic));
            }
            Kind::RouteTable => set_references(&mut body, "subnets", self.links.users(id)),
            Kind::Nic => set_reference(&mut body, "virtualMachine", users(Kind::Vm).next()),
            Kind::AvailabilitySet => {
                *body.prop_mut("virtualMachines") =
                    references(users(Kind::Vm).map(|vm| self.compute_spelling(vm)));
            }
            Kind::Vm => {
                if let Some(set) = entry
                    .body
                    .link("availabilitySet")
                    .filter(|_| self.quirks.capitals_in_compute_ids)
                {
                    let (front, name) = set.split_at(set.len() - name_of(set).len());
                    set_reference(
                        &mut body,
                        "availabilitySet",
                        Some(&format!("{front}{}", name.to_ascii_uppercase())),
                    );
                }
            }
            Kind::Instance => {
                let nics = nic_configurations(entry.kind, &entry.body).iter();
                let ids = nics.map(|nic| format!("{id}/networkInterfaces/{}", nic["name"].text()));
                body.prop_mut("networkProfile")["networkInterfaces"] = references(ids);
            }
            Kind::VirtualNetwork | Kind::PrivateLinkService | Kind::ScaleSet => {}
        }
        if entry.kind.is_compute() {
            body["id"] = self.compute_spelling(id).into();
        }
        body
    }

    fn compute_spelling(&self, id: &str) -> String {
        if self.quirks.capitals_in_compute_ids {
            with_capital_group(id)
        } else {
            id.into()
        }
    }

    /// Makes each frontend, pool and probe list the rules that use it, and each pool its NIC members.
    fn add_back_references(&self, load_balancer: &mut Value) {
        let mut referrers: BTreeMap<String, Vec<(&str, String)>> = BTreeMap::new();
        for list in RULE_LISTS {
            for rule in load_balancer.list(list) {
                for target in targets_of(rule) {
                    referrers
                        .entry(target)
                        .or_default()
                        .push((list, rule["id"].text().to_owned()));
                }
            }
        }
        for list in ["frontendIPConfigurations", "backendAddressPools", "probes"] {
            for child in load_balancer.list_mut(list) {
                for (field, rule) in referrers
                    .remove(&key(child["id"].text()))
                    .unwrap_or_default()
                {
                    child.prop_mut(field).push(json!({"id": rule}));
                }
            }
        }
        let standard = is_standard(load_balancer);
        for pool in load_balancer.list_mut("backendAddressPools") {
            let id = pool["id"].text().to_owned();
            let states = pool.prop(NIC_ADMIN_STATES).clone();
            pool.unset(NIC_ADMIN_STATES);
            set_references(pool, "backendIPConfigurations", self.links.users(&id));
            for member in self.links.users(&id).filter(|_| standard) {
                let name = names_in(member).join("_");
                let mut address = json!({"name": name, "properties": {"networkInterfaceIPConfiguration": {"id": member}}});
                if let Some(state) = states.get(key(member)) {
                    *address.prop_mut("adminState") = state.clone();
                }
                pool.prop_mut("loadBalancerBackendAddresses").push(address);
            }
        }
    }

    pub(crate) fn instance_view(&self, entry: &Entry) -> Value {
        let power = format!("{:?}", entry.power).to_ascii_lowercase();
        let fault_domain = entry.id().bytes().last().unwrap_or_default() % 2;
        json!({
            "computerName": entry.body.prop("osProfile")["computerName"],
            "platformFaultDomain": fault_domain,
            "platformUpdateDomain": 0,
            "statuses": [
                {"code": format!("ProvisioningState/{}", key(entry.state())), "level": "Info"},
                {"code": format!("PowerState/{power}"), "level": "Info", "displayStatus": format!("VM {power}")},
            ],
        })
    }

    /// The NICs of a scale-set instance, which exist only as a view of its configuration.
    pub(crate) fn instance_nics(&self, instance: &Entry) -> Vec<Value> {
        let mut addresses = instance.addresses.iter();
        let render = |configured: &Value| {
            let mut nic = configured.clone();
            let id = format!("{}/networkInterfaces/{}", instance.id(), nic["name"].text());
            for configuration in nic.list_mut("ipConfigurations") {
                configuration["id"] =
                    format!("{id}/ipConfigurations/{}", configuration["name"].text()).into();
                *configuration.prop_mut("privateIPAddress") =
                    addresses.next().map(ToString::to_string).into();
                configuration.fill("privateIPAllocationMethod", "Dynamic");
                configuration.fill("provisioningState", "Succeeded");
                if configuration.list(POOLS).is_empty() {
                    configuration.unset(POOLS);
                }
            }
            nic["id"] = id.into();
            nic.fill("provisioningState", "Succeeded");
            set_reference(&mut nic, "virtualMachine", Some(instance.id()));
            nic
        };
        nic_configurations(Kind::Instance, &instance.body)
            .iter()
            .map(render)
            .collect()
    }

    pub(crate) fn instances<'a>(
        &'a self,
        scale_set: &str,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.with_prefix(Kind::Instance, &format!("{scale_set}/"), None)
    }

    pub(crate) fn instance_ids(&self, scale_set: &str) -> Vec<String> {
        self.instances(scale_set)
            .map(|instance| instance.id().to_owned())
            .collect()
    }

    pub(crate) fn scale_set_of(&self, instance: &str) -> Option<&Entry> {
        self.entry(parent_of(owner_of(instance)))
    }
}

fn set_reference(body: &mut Value, name: &str, id: Option<&str>) {
    if let Some(id) = id {
        *body.prop_mut(name) = json!({"id": id});
    }
}

fn set_references<'a>(body: &mut Value, name: &str, ids: impl Iterator<Item = &'a str>) {
    let ids = references(ids);
    if !ids.items().is_empty() {
        *body.prop_mut(name) = ids;
    }
}
