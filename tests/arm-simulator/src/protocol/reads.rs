//! GET: single resources and paged lists.

use serde_json::{Value, json};

use super::{
    Answer,
    route::{Route, Target},
};
use crate::{
    Cloud, Kind, Refusal, Settings, Simulator,
    cloud::{
        Entry,
        id::{key, name_of, owner_of, parent_of},
    },
    json::Json,
    refusal::{ArmResult, require},
    resources::compute::is_flexible,
};

const SKIP_TOKEN: &str = "$skiptoken";
/// Marks a skip token whose empty page has been served.
const AFTER_EMPTY_PAGE: char = '!';

impl Simulator {
    pub(super) fn read(&self, route: &Route) -> ArmResult<Answer> {
        let lag = match route.target {
            Target::Operation { number, url } => return self.poll(number, url),
            Target::List { .. }
            | Target::Children { .. }
            | Target::ScaleSetNics { name: None, .. } => self.settings.list_lag,
            _ => self.settings.get_lag,
        };
        let reader = Reader {
            cloud: self.past_states.state(lag).unwrap_or(&self.cloud),
            settings: &self.settings,
            origin: &self.origin,
        };
        reader.read(route)
    }
}

/// Answers reads from one state of the cloud.
struct Reader<'a> {
    cloud: &'a Cloud,
    settings: &'a Settings,
    origin: &'a str,
}

impl Reader<'_> {
    fn read(&self, route: &Route) -> ArmResult<Answer> {
        match &route.target {
            Target::Provider => Ok(Answer::ok(self.provider(route))),
            Target::List { kind, prefix } => self.list(route, *kind, prefix),
            Target::Resource { id, .. } => {
                let entry = self.cloud.existing(id)?;
                let mut body = self
                    .cloud
                    .find(id)
                    .ok_or_else(|| Refusal::missing_child(id))?;
                if wants_instance_view(route) {
                    *body.prop_mut("instanceView") = self.cloud.instance_view(entry);
                }
                Ok(Answer::ok(body).with_header("etag", entry.etag()))
            }
            Target::Children { parent, list } => Ok(Answer::ok(
                json!({"value": self.cloud.render(self.cloud.existing(parent)?).prop(list)}),
            )),
            Target::InstanceView { id } => Ok(Answer::ok(
                self.cloud.instance_view(self.cloud.existing(id)?),
            )),
            Target::ScaleSetNics { id, name } => self.scale_set_nics(route, id, name.as_deref()),
            Target::Action { .. } | Target::Operation { .. } => Err(Refusal::new(
                405,
                "MethodNotAllowed",
                "An action needs POST.",
            )),
        }
    }

    fn provider(&self, route: &Route) -> Value {
        let site = &self.cloud.site;
        let display_name = if site.location == "westeurope" {
            "West Europe"
        } else {
            &site.location
        };
        let mut mappings = vec![json!({"location": "Elsewhere 2", "zones": ["1"]})];
        if !site.zones.is_empty() {
            mappings.push(json!({"location": display_name, "zones": site.zones}));
        }
        json!({"id": route.path, "namespace": route.provider, "registrationState": "Registered", "resourceTypes": [
            {"resourceType": "availabilitySets"},
            {"resourceType": "virtualMachines", "zoneMappings": mappings},
        ]})
    }

    fn list(&self, route: &Route, kind: Kind, prefix: &str) -> ArmResult<Answer> {
        if kind == Kind::Instance {
            let id = prefix.rsplitn(3, '/').last().unwrap_or_default();
            if is_flexible(&self.cloud.entry(id).ok_or_else(|| missing_parent(id))?.body) {
                return Ok(self.flexible_members(route, id));
            }
        }
        let filter = route.parameter("$filter").filter(|_| kind == Kind::Vm);
        let scale_set = filter.and_then(|filter| filter.trim_end_matches('\'').rsplit('\'').next());
        let expand = wants_instance_view(route);
        require!(
            !expand || kind != Kind::Vm || scale_set.is_some(),
            "BadRequest",
            "$expand=instanceView is supported only with a $filter on virtualMachineScaleSet/id."
        );
        let status_only = route.group.is_none()
            && route
                .parameter("statusOnly")
                .is_some_and(|on| key(on) == "true");
        let wanted = |entry: &&Entry| {
            scale_set.is_none_or(|id| entry.body.prop("virtualMachineScaleSet")["id"].is(id))
        };
        let entries = self
            .cloud
            .with_prefix(kind, prefix, last_of_previous_page(route))
            .filter(wanted);
        Ok(self.page(route, entries, |entry| {
            let mut body = self.cloud.render(entry);
            if status_only {
                body["properties"] = json!({});
            }
            if expand || status_only {
                *body.prop_mut("instanceView") = self.cloud.instance_view(entry);
            }
            vec![body]
        }))
    }

    /// A flexible set lists its VMs by name alone.
    fn flexible_members(&self, route: &Route, set: &str) -> Answer {
        let members = self
            .cloud
            .links
            .users(set)
            .filter(|vm| last_of_previous_page(route).is_none_or(|after| *vm > after));
        self.page(route, members.filter_map(|vm| self.cloud.entry(vm)), |vm| {
            let name = name_of(vm.id());
            let id = format!("{set}/virtualMachines/{name}");
            vec![json!({"id": id, "name": name, "instanceId": name, "location": vm.body["location"]})]
        })
    }

    fn scale_set_nics(&self, route: &Route, id: &str, name: Option<&str>) -> ArmResult<Answer> {
        let entry = self.cloud.entry(id).map_or_else(
            || self.cloud.existing(&format!("{id}/virtualMachines/0")),
            Ok,
        )?;
        if is_flexible(&entry.body) {
            return Err(Refusal::missing_child(&route.path));
        }
        if entry.kind == Kind::ScaleSet {
            let instances = self.cloud.with_prefix(
                Kind::Instance,
                &format!("{id}/"),
                last_of_previous_page(route),
            );
            return Ok(self.page(route, instances, |instance| {
                self.cloud.instance_nics(instance)
            }));
        }
        let nics = self.cloud.instance_nics(entry);
        let Some(name) = name else {
            return Ok(Answer::ok(json!({"value": nics})));
        };
        let nic = nics.into_iter().find(|nic| nic["name"].is(name));
        nic.map(Answer::ok)
            .ok_or_else(|| Refusal::missing_child(&route.path))
    }

    fn page<'a>(
        &self,
        route: &Route,
        entries: impl Iterator<Item = &'a Entry>,
        render: impl Fn(&Entry) -> Vec<Value>,
    ) -> Answer {
        let token = route.parameter(SKIP_TOKEN).unwrap_or_default();
        let (mut items, mut next) = (Vec::new(), None);
        if self.settings.empty_pages && !token.starts_with(AFTER_EMPTY_PAGE) {
            next = Some(format!("{AFTER_EMPTY_PAGE}{token}"));
        } else {
            let mut entries = entries.peekable();
            let page: Vec<&Entry> = entries
                .by_ref()
                .take(self.settings.page_size.max(1))
                .collect();
            if entries.peek().is_some() {
                next = page.last().map(|last| last.id().to_owned());
            }
            items = page.into_iter().flat_map(render).collect();
        }
        let mut body = json!({});
        body["value"] = Value::Array(items);
        if let Some(next) = next {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            query
                .extend_pairs(route.query.iter().filter(|(name, _)| *name != SKIP_TOKEN))
                .append_pair(SKIP_TOKEN, &next);
            body["nextLink"] = format!("{}{}?{}", self.origin, route.path, query.finish()).into();
        }
        Answer::ok(body)
    }
}

impl Cloud {
    /// The resource that `id` names or lies within.
    pub(super) fn existing(&self, id: &str) -> ArmResult<&Entry> {
        let owner = owner_of(id);
        self.entry(id).ok_or_else(|| match Kind::of(id) {
            Some(Kind::Instance) if self.scale_set_of(id).is_none() => {
                missing_parent(parent_of(owner))
            }
            Some(Kind::Instance) => Refusal::missing_child(owner),
            _ => Refusal::missing(owner),
        })
    }
}

/// The id of the last resource on the previous page.
fn last_of_previous_page(route: &Route) -> Option<&str> {
    route
        .parameter(SKIP_TOKEN)
        .map(|token| token.trim_start_matches(AFTER_EMPTY_PAGE))
        .filter(|id| !id.is_empty())
}

fn wants_instance_view(route: &Route) -> bool {
    route
        .parameter("$expand")
        .is_some_and(|what| key(what) == "instanceview")
}

fn missing_parent(id: &str) -> Refusal {
    let message = format!(
        "Can not perform requested operation. Parent resource '{}' not found.",
        name_of(id)
    );
    Refusal::new(404, "ParentResourceNotFound", message)
}
