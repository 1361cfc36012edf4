//! The three steps of a write, and changes made from outside ARM's API.
//!
//! `admit` checks a body and fills in what Azure would. `commit` shows the result to reads, as `Updating` or
//! `Deleting`. `finish_write` ends the operation. A write that is refused stores nothing.

use serde_json::{Value, json};

use super::{
    Cloud, Entry, Power, child_list, guid,
    id::{Kind, key, name_of, owner_of, parent_of},
    links::computer_name_key,
};
use crate::{
    json::Json,
    refusal::{ArmResult, Refusal, require},
    resources,
};

/// A write that Azure has accepted but not yet made.
pub(crate) enum Change {
    Store(Kind, Value),
    Delete(String),
}

impl Cloud {
    /// Creates or replaces a resource or child as another client would, subject to Azure's refusals, and returns it.
    pub fn put(&mut self, path: &str, mut body: Value) -> Result<Value, Refusal> {
        let id = self.id(path);
        if id.len() == owner_of(&id).len() && body.is_object() && body["location"].is_null() {
            body["location"] = self.site.location.as_str().into();
        }
        let change = self.admit_put(&id, body)?;
        self.commit(change);
        self.finish_write(&id, "Succeeded");
        self.find(&id).ok_or_else(|| Refusal::missing(&id))
    }

    /// Reads a resource, changes it and puts it back, as a careful client would.
    pub fn rewrite(
        &mut self,
        path: &str,
        change: impl FnOnce(&mut Value),
    ) -> Result<Value, Refusal> {
        let id = self.id(path);
        let mut body = self.body(&id).ok_or_else(|| Refusal::missing(&id))?.clone();
        change(&mut body);
        self.put(&id, body)
    }

    /// Deletes a resource or child as another client would, subject to Azure's refusals.
    pub fn delete(&mut self, path: &str) -> Result<(), Refusal> {
        let id = self.id(path);
        let change = self.admit_delete(&id)?;
        self.commit(change);
        self.finish_write(&id, "Succeeded");
        Ok(())
    }

    /// Changes a resource with no checks at all. Panics if it does not exist.
    pub fn edit(&mut self, path: &str, change: impl FnOnce(&mut Value)) {
        let id = self.id(path);
        let mut entry = self
            .entry(&id)
            .unwrap_or_else(|| panic!("{id} does not exist"))
            .clone();
        match child_list(entry.kind, &id) {
            None => change(&mut entry.body),
            Some(list) => {
                let child = entry
                    .body
                    .list_mut(list)
                    .iter_mut()
                    .find(|child| child["name"].is(name_of(&id)));
                change(child.unwrap_or_else(|| panic!("{id} does not exist")));
            }
        }
        set_child_ids(entry.kind, &mut entry.body);
        self.store(entry);
        self.renew_etag(&id);
    }

    /// Makes a resource vanish with no checks at all.
    pub fn remove(&mut self, path: &str) {
        let id = self.id(path);
        resources::before_removal(self, &id);
        self.discard(&id);
    }

    /// Sets `provisioningState`, for example to `Failed` or `Deleting`.
    pub fn set_state(&mut self, path: &str, state: &str) {
        self.edit(path, |body| {
            *body.prop_mut("provisioningState") = state.into()
        });
    }

    /// The id of the VM or instance with that computer name. Panics if there is none.
    pub fn machine_id(&self, host: &str) -> String {
        self.links
            .users(&computer_name_key(host))
            .next()
            .unwrap_or_else(|| panic!("no machine is named {host}"))
            .to_owned()
    }

    pub fn has_machine(&self, host: &str) -> bool {
        self.links.count(&computer_name_key(host)) > 0
    }

    pub fn set_power(&mut self, host: &str, power: Power) {
        if let Some(entry) = self.entry_mut(&self.machine_id(host)) {
            entry.power = power;
        }
    }

    pub(crate) fn admit_put(&mut self, id: &str, mut body: Value) -> ArmResult<Change> {
        let kind = Kind::of(id).ok_or_else(|| Refusal::missing(id))?;
        require!(
            body.is_object() && is_well_formed(&body),
            "InvalidRequestFormat",
            "Cannot parse the request."
        );
        let Some(list) = child_list(kind, id) else {
            resources::prepare_whole(self, kind, id, &mut body)?;
            return self.admit(kind, id, body);
        };
        let mut parent = self
            .body(parent_of(id))
            .ok_or_else(|| Refusal::missing(parent_of(id)))?
            .clone();
        body["name"] = name_of(id).into();
        resources::prepare_child(self, kind, id, &mut body)?;
        match parent
            .list_mut(list)
            .iter_mut()
            .find(|child| child["name"].is(name_of(id)))
        {
            Some(child) => *child = body,
            None => parent.prop_mut(list).push(body),
        }
        self.admit(kind, parent_of(id), parent)
    }

    pub(crate) fn admit_delete(&mut self, id: &str) -> ArmResult<Change> {
        let entry = self.entry(id).ok_or_else(|| Refusal::missing(id))?;
        let Some(list) = child_list(entry.kind, id) else {
            resources::check_deletion(self, entry)?;
            return Ok(Change::Delete(id.into()));
        };
        let (kind, mut parent) = (entry.kind, entry.body.clone());
        if let Value::Array(children) = parent.prop_mut(list) {
            children.retain(|child| !child["name"].is(name_of(id)));
        }
        self.admit(kind, parent_of(id), parent)
    }

    /// Checks a whole resource and fills in what Azure would.
    pub(crate) fn admit(&mut self, kind: Kind, id: &str, mut body: Value) -> ArmResult<Change> {
        let old = self.body(id).cloned();
        if let Some(old) = &old {
            if old.prop("provisioningState").is("Deleting") {
                return Err(Refusal::being_deleted(id));
            }
            require!(
                same_location(old["location"].text(), body["location"].text())
                    || body["location"].is_null(),
                "InvalidResourceLocation",
                "The resource '{}' already exists in location {}.",
                name_of(id),
                old["location"]
            );
        }
        require!(
            body["location"].is_string(),
            "LocationRequired",
            "The location property is required."
        );
        body["id"] = old.as_ref().map_or(id, |old| old["id"].text()).into();
        body["name"] = old
            .as_ref()
            .map_or(name_of(id), |old| old["name"].text())
            .into();
        body["type"] = kind.type_name().into();
        if let Value::Object(fields) = &mut body {
            fields.remove("etag");
        }
        if !kind.is_compute() {
            resources::check_names(kind, &body)?;
            let known = old.as_ref().map(|old| old.prop("resourceGuid").clone());
            *body.prop_mut("resourceGuid") =
                known.unwrap_or_else(|| guid(self.next_serial()).into());
        }
        set_child_ids(kind, &mut body);
        resources::admit(self, kind, old.as_ref(), &mut body)?;
        if kind != Kind::AvailabilitySet {
            *body.prop_mut("provisioningState") = "Updating".into();
        }
        Ok(Change::Store(kind, body))
    }

    /// Makes an admitted write visible. The resource is `Updating` or `Deleting` until [`Cloud::finish_write`].
    pub(crate) fn commit(&mut self, change: Change) {
        let (kind, body) = match change {
            Change::Delete(id) => return self.set_state(&id, "Deleting"),
            Change::Store(kind, body) => (kind, body),
        };
        let id = body["id"].text().to_owned();
        let old = self.entry(&id).cloned();
        let entry = Entry {
            kind,
            body,
            revision: old.as_ref().map_or(0, |old| old.revision),
            power: old.as_ref().map_or(Power::Running, |old| old.power),
            addresses: old
                .as_ref()
                .map(|old| old.addresses.clone())
                .unwrap_or_default(),
        };
        let unchanged_model =
            kind == Kind::ScaleSet && old.as_ref().is_some_and(|old| same_model(old, &entry));
        self.store(entry);
        if !unchanged_model {
            self.renew_etag(&id);
        }
        resources::after_commit(self, kind, &id, old.as_ref().map(|old| &old.body));
    }

    /// Ends the operation on a resource, leaving it in `state`, or gone if it was being deleted.
    pub(crate) fn finish_write(&mut self, id: &str, state: &str) {
        let id = owner_of(id);
        self.land(id);
        let Some(entry) = self.entry_mut(id) else {
            return;
        };
        let kind = entry.kind;
        if entry.state() == "Deleting" && state == "Succeeded" {
            return self.remove(id);
        }
        if kind != Kind::AvailabilitySet {
            *entry.body.prop_mut("provisioningState") = state.into();
        }
        if kind != Kind::ScaleSet {
            self.renew_etag(id);
        }
        if kind == Kind::PublicIp && state == "Succeeded" {
            resources::public_ip::allocate_address(self, id);
        }
    }

    /// Refuses a reference to something that is absent or still changing.
    pub(crate) fn check_ready(&self, target: &str, from: &str) -> ArmResult {
        let entry = self.entry(target).filter(|_| self.body(target).is_some());
        let state = entry
            .ok_or_else(|| Refusal::bad_reference(target, from))?
            .state();
        let message = || {
            format!(
                "Cannot proceed with operation because resource {target} used by resource {from} is not in Succeeded \
                 state. Resource is in {state} state."
            )
        };
        match state {
            "Failed" => Err(Refusal::new(
                400,
                "ReferencedResourceNotProvisioned",
                message(),
            )),
            "Updating" | "Deleting" => Err(Refusal::new(429, "RetryableError", message())
                .detail("ReferencedResourceNotProvisioned")),
            _ => Ok(()),
        }
    }
}

fn same_location(one: &str, other: &str) -> bool {
    key(&one.replace(' ', "")) == key(&other.replace(' ', ""))
}

fn same_model(old: &Entry, new: &Entry) -> bool {
    let mut before = old.body.clone();
    *before.prop_mut("provisioningState") = new.state().into();
    before == new.body
}

/// Whether each field that the simulator indexes into holds an object, or a list of objects. Any other body would make
/// the simulator panic.
fn is_well_formed(value: &Value) -> bool {
    const OBJECTS: [&str; 6] = [
        "properties",
        "sku",
        "tags",
        "dnsSettings",
        "virtualMachineProfile",
        "networkProfile",
    ];
    match value {
        Value::Object(fields) => fields.iter().all(|(name, field)| {
            let objects_only = name.ends_with("onfigurations")
                || Kind::ALL.iter().any(|k| k.children().contains(&&**name));
            let shaped = if objects_only {
                field
                    .as_array()
                    .is_some_and(|items| items.iter().all(Value::is_object))
            } else {
                field.is_object() || !OBJECTS.contains(&name.as_str())
            };
            let opaque = matches!(name.as_str(), "tags" | "imageReference");
            field.is_null() || (shaped && (opaque || is_well_formed(field)))
        }),
        Value::Array(items) => items.iter().all(is_well_formed),
        _ => true,
    }
}

/// Gives each child its id and type, and drops the fields that replies derive.
fn set_child_ids(kind: Kind, body: &mut Value) {
    let id = body["id"].text().to_owned();
    for list in kind.children() {
        body.fill(list, json!([]));
        for child in body.list_mut(list) {
            child["id"] = format!("{id}/{list}/{}", child["name"].text()).into();
            child["type"] = format!("{}/{list}", kind.type_name()).into();
            if let Value::Object(fields) = child {
                fields.remove("etag");
                fields.entry("properties").or_insert_with(|| json!({}));
            }
            child.unset("provisioningState");
        }
    }
}
