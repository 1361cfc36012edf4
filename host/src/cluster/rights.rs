//! The RBAC rights that the controller uses, and which of them an account lacks. The checks are access reviews, so they
//! change nothing in the cluster.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview,
    authorization::v1::{
        ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview, SubjectAccessReviewSpec,
    },
    core::v1 as core,
};
use kube::{Api, Client, api::PostParams};

use super::{
    api::{plain_error, within},
    leader::Election,
};
use crate::model::Settings;

const TIMEOUT: Duration = Duration::from_secs(20);
const USER_PREFIX: &str = "system:serviceaccount:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// One of the enabled controllers cannot work without the right.
    Required,
    /// Without the right, only the named feature is missing.
    OnlyFor(&'static str),
}

#[derive(Clone, Debug)]
pub struct Right {
    pub need: Need,
    verb: &'static str,
    /// As kubectl writes it: `resource[.group][/subresource]`.
    resource: &'static str,
    namespace: Option<String>,
    name: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Rights(pub Vec<Right>);

impl Rights {
    /// The rights that the controller uses in shadow mode.
    pub fn to_read(settings: &Settings) -> Self {
        let mut rights = Self::default();
        rights.add(Need::Required, &["list", "watch"], "nodes");
        rights.add(Need::Required, &["list", "watch"], "services");
        if settings.controllers.services {
            let mut namespaces = Need::OnlyFor("policies and proof of ownership");
            if settings.has_namespace_selectors() {
                namespaces = Need::Required;
            }
            let mut endpoints = Need::OnlyFor("policies and Local Services");
            if !settings.load_balancer_profiles.is_empty() {
                endpoints = Need::Required;
            }
            let policies = Need::OnlyFor("PoolPolicies");
            let list_and_watch = &["list", "watch"];
            rights.add(namespaces, list_and_watch, "namespaces");
            rights.add(endpoints, list_and_watch, "endpointslices.discovery.k8s.io");
            rights.add(policies, list_and_watch, "poolpolicies.poolkeeper.io");
            rights.add(policies, &["get"], "poolpolicyparts.poolkeeper.io");
        }
        let server = Need::OnlyFor("/metrics");
        rights.add(server, &["create"], "tokenreviews.authentication.k8s.io");
        rights.add(
            server,
            &["create"],
            "subjectaccessreviews.authorization.k8s.io",
        );
        rights
    }

    pub fn to_control(settings: &Settings, election: Option<&Election>) -> Self {
        let (mut rights, on) = (Self::to_read(settings), settings.controllers);
        let patches_nodes = on.node_initialisation || on.node_lifecycle || on.pod_ranges;
        let policies = Need::OnlyFor("PoolPolicies");
        rights.add(Need::OnlyFor("events"), &["create", "patch"], "events");
        let snapshot_requests = Need::OnlyFor("answering explain and plan");
        rights.add(
            snapshot_requests,
            &["list", "watch", "delete"],
            "snapshotrequests.poolkeeper.io",
        );
        rights.add(
            snapshot_requests,
            &["patch"],
            "snapshotrequests.poolkeeper.io/status",
        );
        if on.services {
            rights.add(Need::Required, &["patch"], "services");
            rights.add(Need::Required, &["patch"], "services/status");
            rights.add(policies, &["patch"], "poolpolicies.poolkeeper.io/status");
            rights.add(
                policies,
                &["create", "deletecollection"],
                "poolpolicyparts.poolkeeper.io",
            );
        }
        if patches_nodes || on.routes {
            rights.add(Need::Required, &["get"], "nodes");
        }
        if patches_nodes {
            rights.add(Need::Required, &["patch"], "nodes");
        }
        if on.node_initialisation || on.routes {
            rights.add(Need::Required, &["patch"], "nodes/status");
        } else if on.services {
            rights.add(Need::OnlyFor("drains"), &["patch"], "nodes/status");
        }
        if on.node_lifecycle {
            rights.add(Need::Required, &["delete"], "nodes");
        }
        if let Some(Election {
            namespace, name, ..
        }) = election
        {
            // Kubernetes cannot limit `create` to a name.
            for (verb, name) in [
                ("get", Some(name)),
                ("update", Some(name)),
                ("create", None),
            ] {
                let name = name.map(String::as_str);
                rights.require_in(namespace, verb, "leases.coordination.k8s.io", name);
            }
        }
        rights
    }

    fn add(&mut self, need: Need, verbs: &[&'static str], resource: &'static str) {
        for verb in verbs {
            self.0.push(Right {
                need,
                verb,
                resource,
                namespace: None,
                name: None,
            });
        }
    }

    pub fn require_in(
        &mut self,
        namespace: &str,
        verb: &'static str,
        resource: &'static str,
        name: Option<&str>,
    ) {
        self.0.push(Right {
            need: Need::Required,
            verb,
            resource,
            namespace: Some(namespace.into()),
            name: name.map(Into::into),
        });
    }

    /// The rights that `account` lacks, or that the caller lacks if it is `None`. The required ones come first.
    pub async fn lacking(&self, client: &Client, account: Option<&ServiceAccount>) -> Result<Self> {
        let ask = |right| is_allowed(client, account, right);
        let answers = within(TIMEOUT, try_join_all(self.0.iter().map(ask)))
            .await
            .map_err(plain_error)?;
        let refused = self.0.iter().zip(answers).filter(|(_, allowed)| !allowed);
        let mut lacking: Vec<Right> = refused.map(|(right, _)| right.clone()).collect();
        lacking.sort_by_key(|right| right.need != Need::Required);
        Ok(Self(lacking))
    }

    pub fn has_required(&self) -> bool {
        self.0.iter().any(|right| right.need == Need::Required)
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(ToString::to_string).collect()
    }
}

async fn is_allowed(
    client: &Client,
    account: Option<&ServiceAccount>,
    right: &Right,
) -> kube::Result<bool> {
    let (client, parameters) = (client.clone(), PostParams::default());
    let status = match account {
        Some(account) => {
            let spec = SubjectAccessReviewSpec {
                user: Some(format!(
                    "{USER_PREFIX}{}:{}",
                    account.namespace, account.name
                )),
                groups: Some(vec![
                    "system:authenticated".into(),
                    "system:serviceaccounts".into(),
                    format!("system:serviceaccounts:{}", account.namespace),
                ]),
                resource_attributes: Some(right.attributes()),
                ..SubjectAccessReviewSpec::default()
            };
            let review = SubjectAccessReview {
                spec,
                ..SubjectAccessReview::default()
            };
            Api::all(client).create(&parameters, &review).await?.status
        }
        None => {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = Some(right.attributes());
            Api::all(client).create(&parameters, &review).await?.status
        }
    };
    Ok(status.is_some_and(|status| status.allowed))
}

impl Right {
    fn attributes(&self) -> ResourceAttributes {
        let (resource, part) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: Some(part.into()),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            ..ResourceAttributes::default()
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if let Some(name) = &self.name {
            write!(f, " {name}")?;
        }
        if let Some(namespace) = &self.namespace {
            write!(f, " in {namespace}")?;
        }
        match self.need {
            Need::Required => Ok(()),
            Need::OnlyFor(feature) => write!(f, " (only for {feature})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

impl ServiceAccount {
    /// `None` if the caller is a user, or the API server is too old to say.
    pub async fn of_caller(client: &Client) -> Option<Self> {
        let (api, question) = (Api::all(client.clone()), SelfSubjectReview::default());
        let answer = within(TIMEOUT, api.create(&PostParams::default(), &question)).await;
        let user = answer.ok()?.status?.user_info?.username?;
        let account = user.strip_prefix(USER_PREFIX)?.replace(':', "/");
        account.parse().ok()
    }

    /// Whether the account exists and the caller may read it.
    pub async fn is_found(&self, client: &Client) -> bool {
        let api = Api::<core::ServiceAccount>::namespaced(client.clone(), &self.namespace);
        within(TIMEOUT, api.get_metadata(&self.name)).await.is_ok()
    }
}

impl FromStr for ServiceAccount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
            !name.is_empty() && name.chars().all(is_allowed)
        };
        match text.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => Ok(Self {
                namespace: namespace.into(),
                name: name.into(),
            }),
            _ => Err("write it as NAMESPACE/NAME, such as kube-system/cloud-controller-manager"),
        }
    }
}

impl fmt::Display for ServiceAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
