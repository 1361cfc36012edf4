//! Creates, changes and deletes the Services of a history, and keeps the checker's record of each up to date.

use arm_simulator::{Call, Effect, Fault, Refusal};
use serde_json::{Value, json};

use super::{
    checker::ServiceRecord,
    driver::Driver,
    history::SLOTS,
    spec::{AllocatedAddress, Feature, Pin, Spec, SpecChange, service_name},
};

/// A Service that has not been deleted.
#[derive(Clone)]
pub struct LiveService {
    pub spec: Spec,
    /// Tells this Service from earlier ones in its slot.
    pub serial: usize,
    /// The start of its names in Azure, which is made from its UID.
    pub prefix: String,
}

impl Driver {
    /// Changes the Service in a slot. If the slot is free, creates one, unless the last one is still being deleted.
    pub fn change_service(&mut self, slot: usize, changes: &[SpecChange]) {
        let live = self.services.get(&slot).cloned();
        let mut spec = match &live {
            Some(live) => live.spec.clone(),
            None => Spec::new(slot),
        };
        for change in changes {
            spec.apply(change, &self.setup, |slot| {
                self.allocated_address(slot % SLOTS)
            });
        }
        if matches!(spec.pin, Pin::Chosen(_)) {
            self.slots_ever_pinned.insert(slot);
        }
        let name = service_name(slot);
        match live {
            Some(live) if live.spec != spec => self.update_service(slot, live, spec),
            None if self.rig.kubernetes(|store| store.service(&name).is_none()) => {
                self.serial += 1;
                self.create_service(slot, spec, self.serial);
            }
            _ => {}
        }
    }

    /// The first address of the Service in a slot, if a Service can pin it.
    fn allocated_address(&self, slot: usize) -> Option<AllocatedAddress> {
        let spec = &self.services.get(&slot)?.spec;
        if spec.has(Feature::SpareSubnet) {
            return None;
        }
        let address = self.ingress(slot).into_iter().next()?;
        // While a Service moves between public and internal, its status may still hold the old kind of address.
        let is_private = spec.has(Feature::Internal);
        let is_current = address.starts_with(if is_private { "10.224." } else { "198.18." });
        is_current.then_some(AllocatedAddress {
            address,
            is_private,
        })
    }

    /// The addresses in the status of the Service in a slot.
    pub fn ingress(&self, slot: usize) -> Vec<String> {
        self.rig
            .kubernetes(|store| store.ingress(&service_name(slot)))
    }

    fn update_service(&mut self, slot: usize, live: LiveService, spec: Spec) {
        let wanted = spec.manifest(live.serial, &self.setup);
        let annotations = wanted["metadata"]["annotations"].as_object().cloned();
        self.rig.kubernetes(|store| {
            store.edit_service(&service_name(slot), |service| {
                service["spec"] = wanted["spec"].clone();
                service["metadata"]["annotations"] = json!(annotations.unwrap_or_default());
            });
        });
        if let Some(record) = self.checker().services.get_mut(&live.prefix) {
            record.versions.push(spec.clone());
            // An invalid annotation must leave a Service as it was, so the checks for untouched Services go on.
            record.touched |= !live.spec.gains_only_a_bad_annotation(&spec);
        }
        self.services.insert(slot, LiveService { spec, ..live });
    }

    pub fn create_service(&mut self, slot: usize, spec: Spec, serial: usize) {
        let name = service_name(slot);
        let mut manifest = spec.manifest(serial, &self.setup);
        manifest["metadata"]["uid"] =
            format!("{serial:04}0000-0000-4000-8000-00000000000{slot}").into();
        let prefix = format!("a{serial:04}000000004000800000000000000");
        self.rig.kubernetes(|store| store.create_service(manifest));
        let record = ServiceRecord {
            name,
            versions: vec![spec.clone()],
            touched: false,
            published: Vec::new(),
        };
        self.checker().services.insert(prefix.clone(), record);
        self.services.insert(
            slot,
            LiveService {
                spec,
                serial,
                prefix,
            },
        );
    }

    pub fn delete_service(&mut self, slot: usize) {
        if let Some(live) = self.services.remove(&slot) {
            self.checker()
                .services
                .entry(live.prefix)
                .and_modify(|record| record.touched = true);
            self.rig
                .kubernetes(|store| store.delete_service(&service_name(slot)));
        }
    }

    /// Deletes a Service and removes its finalizer, unless its slot has ever pinned an address of the user's. Only the
    /// Service shows that a rule for such an address is the controller's, so that rule would rightly be left behind.
    pub fn force_delete_service(&mut self, slot: usize) {
        self.delete_service(slot);
        if !self.slots_ever_pinned.contains(&slot) {
            let release = |service: &mut Value| service["metadata"]["finalizers"] = json!([]);
            self.rig
                .kubernetes(|store| store.edit_service(&service_name(slot), release));
        }
    }

    /// Gives a Service endpoints on those of the first eight machines whose bits are set.
    pub fn set_endpoints(&self, slot: usize, bits: u8) {
        let mut nodes = Vec::new();
        for (bit, host) in self.hosts.iter().take(8).enumerate() {
            if bits & (1 << bit) != 0 {
                nodes.push(host.name.as_str());
            }
        }
        self.rig
            .kubernetes(|store| store.set_endpoints(&service_name(slot), &nodes));
    }

    /// Makes Azure refuse every write whose body names the Service, until faults are cleared.
    pub fn refuse_writes_naming(&self, slot: usize) {
        let Some(prefix) = self.services.get(&slot).map(|live| live.prefix.clone()) else {
            return;
        };
        let names_it = move |call: &Call| {
            call.body
                .as_ref()
                .is_some_and(|body| body.to_string().contains(&prefix))
        };
        let refusal = Refusal::new(
            400,
            "RequestDisallowedByPolicy",
            "A policy of the subscription forbids this.",
        );
        self.rig
            .azure(|azure| azure.inject(Fault::when(names_it, Effect::Refuse(refusal)).always()));
    }
}
