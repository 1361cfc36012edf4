//! The running controller, and what it says of the object that is explained.

use serde::Serialize;

use super::RelatedObjects;
use crate::{
    cli::{
        page::{Page, mode_suffix},
        survey::Survey,
    },
    snapshot_file::{ControllerState, PolicyInUse, StatusMessage},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ControllerFacts {
    #[serde(flatten)]
    pub state: ControllerState,
    cluster_name: String,
    load_balancer_class: Option<String>,
}

impl ControllerFacts {
    pub fn new(survey: &Survey, related: &RelatedObjects) -> Option<Self> {
        let mut state = survey.controller.clone()?;
        for remarks in [&mut state.writing, &mut state.waiting, &mut state.refused] {
            remarks.retain(|remark| match (&remark.subject, &remark.resource) {
                (Some(subject), _) => related.subjects.contains(subject),
                (None, Some(resource)) => related.resources.contains(&resource.lock()),
                (None, None) => false,
            });
        }
        let settings = &survey.snapshot.settings;
        Some(Self {
            state,
            cluster_name: settings.cluster_name.clone(),
            load_balancer_class: settings.load_balancer_class.clone(),
        })
    }

    pub fn show_remarks(&self, page: &mut Page, related: &RelatedObjects) {
        let line = |remark: &StatusMessage| match &remark.subject {
            Some(subject) if related.subjects.len() > 1 => format!("{subject}: {remark}"),
            _ => remark.to_string(),
        };
        for (heading, remarks) in [
            ("The controller is writing", &self.state.writing),
            ("The controller is waiting", &self.state.waiting),
            ("The controller's writes fail", &self.state.refused),
        ] {
            page.list(heading, remarks.iter().map(line));
        }
    }

    pub fn show(&self, page: &mut Page) {
        let ControllerState { host, version, .. } = &self.state;
        page.heading(format_args!("Controller {version} on {host}"));
        page.field("cluster name", &self.cluster_name);
        if let Some(class) = &self.load_balancer_class {
            page.field("class", class);
        }
        for PolicyInUse { name, mode, digest } in &self.state.policies {
            let mode = mode_suffix(*mode);
            let digest = digest.as_deref().unwrap_or("not loaded");
            page.field(&format!("policy {name}"), format_args!("{digest}{mode}"));
        }
    }
}
