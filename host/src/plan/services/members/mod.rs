//! Makes each pool's members what the policy decided.

mod ip;
mod nic;
mod notices;
mod occupants;

pub use self::occupants::Occupants;
use super::{
    Scene,
    firewall::Firewall,
    pools::{Uses, is_marked},
};
use crate::{
    model::{
        Action, BackendPool, Change, Host, LoadBalancer, Membership, Movement, Part, Plan, Pool,
        PoolChoice, PoolDecision, PoolType, ResourceId, Sku, Subject, Why,
    },
    plan::knowledge::is_at_rest,
};

pub fn plan<'a>(scene: &Scene<'a>, firewall: &Firewall, uses: &Uses<'a>, plan: &mut Plan) {
    let mut nics = nic::Planner::new(scene, firewall);
    // A write in flight may be pointing a rule at the pool, on the word of an earlier placement.
    let is_unused = |pool: &ResourceId| {
        pool.parent()
            .is_none_or(|id| !scene.snapshot.activity.writing.contains_key(&id))
    };
    for (id, retiring) in uses.retiring.iter().filter(|(id, _)| is_unused(id)) {
        nics.empty(plan, id, &retiring.occupants, "no Service uses it any more");
        ip::retire(scene, plan, id, &retiring.occupants.addresses);
    }
    for decided in scene
        .decision
        .pools
        .values()
        .filter(|decided| !uses.retiring.contains_key(&decided.pool.id))
    {
        let pool = &decided.pool;
        let Some(load_balancer) = scene.snapshot.azure.load_balancers.get(&pool.load_balancer)
        else {
            continue;
        };
        let Some(listed) = load_balancer.pool(pool.id.name()) else {
            continue;
        };
        let preconfigured =
            scene.settings.is_preconfigured(pool.internal) && pool.choice == PoolChoice::Shared;
        if (preconfigured && !is_marked(load_balancer, &pool.id))
            || uses.doomed.contains(&pool.load_balancer)
        {
            continue;
        }
        let joining = fill(
            scene,
            firewall,
            plan,
            &mut nics,
            decided,
            load_balancer,
            listed,
        );
        if joining && pool.members.is_empty() {
            plan.unfinished.extend(pool.services.iter().cloned());
        }
    }
    nics.repair_failed_nics(plan);
    nics.write(plan);
    notices::report(scene, plan);
}

/// Returns whether a node is about to join.
fn fill<'a>(
    scene: &Scene<'a>,
    firewall: &Firewall,
    plan: &mut Plan,
    nics: &mut nic::Planner<'_, 'a>,
    decided: &PoolDecision,
    load_balancer: &LoadBalancer,
    listed: &BackendPool,
) -> bool {
    let pool = &decided.pool;
    // A pool changes its type only if it can be filled again afterwards.
    let can_refill = || {
        let mut hosts = scene.topology.hosts.iter().zip(0..);
        hosts.any(|(host, position)| {
            let fits = match pool.pool_type {
                PoolType::Nic => host
                    .holder
                    .is_some_and(|holder| holder.config_for(pool.family).is_some()),
                PoolType::Ip => host.node.internal_ip(pool.family).is_some(),
            };
            fits && decided.verdict(position).membership == Membership::Join
        })
    };
    if pool.pool_type == PoolType::Nic || pool.sku == Sku::Basic {
        if listed.ip_members.is_empty() {
            return nics.fill(plan, decided, listed);
        }
        if can_refill() {
            ip::clear(scene, plan, load_balancer, &pool.id);
        }
        return false;
    }
    if pool.choice == PoolChoice::PerService || !names_pool(scene, listed) {
        return ip::fill(scene, firewall, plan, decided, load_balancer, listed);
    }
    if !can_refill() {
        return false;
    }
    if scene.settings.use_pool_migration_api && !listed.nic_members.is_empty() {
        migrate(scene, plan, load_balancer, pool);
        return false;
    }
    let occupants = Occupants::of(scene, plan, listed, true);
    nics.empty(plan, &pool.id, &occupants, "the pool is becoming IP-based");
    let may_list = occupants.is_empty() || !listed.ip_members.is_empty();
    !may_list || ip::fill(scene, firewall, plan, decided, load_balancer, listed)
}

/// Whether a NIC, an instance or a model may still name the pool.
fn names_pool(scene: &Scene, listed: &BackendPool) -> bool {
    !listed.nic_members.is_empty()
        || scene
            .snapshot
            .azure
            .holders
            .values()
            .any(|holder| holder.is_in(&listed.id))
}

fn migrate(scene: &Scene, plan: &mut Plan, load_balancer: &LoadBalancer, pool: &Pool) {
    let id = load_balancer.id();
    if !is_at_rest(scene.snapshot, plan, id)
        || plan.changes.iter().any(|change| change.target == *id)
    {
        return;
    }
    plan.changes.push(Change {
        target: id.clone(),
        action: Action::MigratePools(vec![pool.id.name().into()]),
        etag: load_balancer.document.etag(),
        parts: vec![Part::new(
            None,
            format!("make {} IP-based", pool.id.describe()),
        )],
    });
}

fn movement_part(host: &Host, movement: Movement, pool: &Pool, why: &Why) -> Part {
    let verb = if movement == Movement::Joins {
        "joins"
    } else {
        "leaves"
    };
    let subject = Subject::Node(host.node.name().clone());
    let reason = format!(
        "{verb} {} (policy {}: {})",
        pool.id.describe(),
        why.policy,
        why.reason
    );
    Part {
        movement: Some(movement),
        ..Part::new(Some(subject), reason)
    }
}
