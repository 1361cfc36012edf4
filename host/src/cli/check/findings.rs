//! The findings of `check` that follow from a survey alone. They need no further read, so a snapshot file gives them
//! too.

use std::collections::{BTreeMap, BTreeSet};

use super::{Finding, Level};
use crate::{
    cli::{
        page::{count, some_of},
        plan::{
            report::{self, Verb},
            text,
        },
        run::configured_load_balancers,
        survey::{Survey, named_resources, why_no_machine},
    },
    model::{Decision, InternedStr, Membership, NetworkProfile, Read, ResourceId, Topology},
    plan::contradicted_name,
    policy::Evaluation,
};

pub(super) fn of(survey: &Survey) -> Vec<Finding> {
    let topology = Topology::new(&survey.snapshot);
    let evaluation = survey.chain.evaluate(&topology);
    vec![
        policies(&evaluation),
        Finding::ok("reads", "Azure answered every read").unless(
            survey.gaps(),
            Level::Failed,
            "the picture is incomplete",
        ),
        resources(survey),
        cluster_name(&topology, &evaluation.decision),
        machines(&topology),
        other_load_balancers(&topology, &evaluation.decision),
        events(survey),
        takeover(survey),
    ]
}

fn policies(evaluation: &Evaluation) -> Finding {
    let names: Vec<&InternedStr> = evaluation
        .reports
        .iter()
        .map(|report| &report.name)
        .collect();
    let errors = evaluation
        .reports
        .iter()
        .filter_map(|report| Some(format!("{}: {}", report.name, report.error.as_ref()?)));
    Finding::ok("policies", some_of(&names)).unless(
        errors.collect(),
        Level::Failed,
        "not every policy runs",
    )
}

fn resources(survey: &Survey) -> Finding {
    let azure = &survey.snapshot.azure;
    let mut faults = BTreeSet::new();
    let mut present = Vec::new();
    for (key, id) in named_resources(&survey.snapshot.settings) {
        if azure.contains(&id) {
            present.push(id.describe());
        } else {
            let state = if azure.answered(&Read::Get(id.clone())).is_some() {
                "does not exist"
            } else {
                "could not be read"
            };
            faults.insert(format!(
                "{} in resource group {} {state}; check {key}",
                id.describe(),
                id.group()
            ));
        }
    }
    for (read, _) in azure
        .readings
        .iter()
        .filter(|(_, reading)| reading.group_missing)
    {
        let group = match read {
            Read::Get(id) | Read::Direct(id) | Read::Addresses(id) => id.group(),
            Read::List(collection) => collection.group(),
            Read::Zones => continue,
        };
        let settings = &survey.snapshot.settings;
        // Other groups come from one Node or Service, which gets its own warning.
        if [&settings.resource_group, &settings.load_balancer_group]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(group))
        {
            faults.insert(format!("resource group {group} does not exist"));
        }
    }
    Finding::ok("resources", some_of(&present)).unless(
        faults.into_iter().collect(),
        Level::Failed,
        "some that the configuration names are missing",
    )
}

fn cluster_name(topology: &Topology, decision: &Decision) -> Finding {
    let name = &topology.snapshot.settings.cluster_name;
    let summary = format!("nothing in Azure contradicts the name {name}");
    Finding::ok("cluster-name", summary).unless(
        Vec::from_iter(contradicted_name(topology, decision)),
        Level::Failed,
        "the controller would write nothing to Azure",
    )
}

fn machines(topology: &Topology) -> Finding {
    let mut lacking = Vec::new();
    for node_machine in &topology.node_machines {
        if node_machine.machine.is_none() {
            let name = node_machine.node.name();
            lacking.push(format!("{name}: {}", why_no_machine(node_machine)));
        }
    }
    let summary = format!("{} without a machine", count(lacking.len(), "node"));
    Finding::ok(
        "machines",
        format!(
            "{}, each with its machine",
            count(topology.node_machines.len(), "node")
        ),
    )
    .unless(lacking, Level::Warning, summary)
}

/// A NIC can be behind only one public and one internal load balancer, so membership of someone else's pool may keep
/// it out of the cluster's.
fn other_load_balancers(topology: &Topology, decision: &Decision) -> Finding {
    let mut ours = BTreeSet::from_iter(configured_load_balancers(&topology.snapshot.settings));
    for decided in decision.pools.values() {
        ours.insert(decided.pool.load_balancer.clone());
    }
    let is_wanted = |position: u32| {
        let mut verdicts = decision.pools.values().map(|pool| pool.verdict(position));
        decision.pools.is_empty()
            || verdicts
                .any(|verdict| verdict.membership == Membership::Join || verdict.held.is_some())
    };
    let mut nodes_by_pool = BTreeMap::<&ResourceId, Vec<&InternedStr>>::new();
    for (node_machine, position) in topology.node_machines.iter().zip(0..) {
        for pool in node_machine
            .profile
            .into_iter()
            .flat_map(NetworkProfile::pools)
        {
            let is_foreign = pool.parent().is_none_or(|parent| !ours.contains(&parent));
            if is_foreign && is_wanted(position) {
                nodes_by_pool
                    .entry(pool)
                    .or_default()
                    .push(node_machine.node.name());
            }
        }
    }
    let details = nodes_by_pool.iter().map(|(pool, nodes)| {
        format!(
            "{} in resource group {} holds {}",
            pool.describe(),
            pool.group(),
            some_of(nodes)
        )
    });
    Finding::ok("nics", "no other load balancer holds a node that a pool wants").unless(
        details.collect(),
        Level::Warning,
        "other load balancers hold nodes, and a NIC can be behind only one public and one internal one",
    )
}

fn events(survey: &Survey) -> Finding {
    let warnings: Vec<String> = report::warnings(&survey.forecast)
        .iter()
        .map(text::warning_line)
        .collect();
    let summary = format!(
        "the controller would record {}",
        count(warnings.len(), "Warning event")
    );
    Finding::ok("events", "no Service or Node would get a Warning").unless(
        warnings,
        Level::Warning,
        summary,
    )
}

fn takeover(survey: &Survey) -> Finding {
    let mut writes = report::writes(&survey.forecast);
    let summary = format!(
        "{} `poolkeeper plan` gives the reasons.",
        text::total(&writes)
    );
    // What can do harm comes first, in case the list is cut.
    writes.sort_by_key(|write| write.action != Verb::Delete);
    let details = writes
        .iter()
        .map(|write| format!("{} {} {}", write.action.word(), write.kind, write.name));
    Finding::ok("takeover", "the controller would write nothing").unless(
        details.collect(),
        Level::Warning,
        summary,
    )
}
