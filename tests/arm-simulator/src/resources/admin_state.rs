//! The admin states of a backend pool's members.

use serde_json::{Map, Value};

use super::{load_balancer::is_standard, membership::ADDRESSES};
use crate::{
    cloud::{
        Cloud,
        id::{key, owner_of},
    },
    json::Json,
    refusal::{ArmResult, require},
};

/// Where a stored pool keeps the admin states of its NIC members, by id in lower case. ARM shows them in its addresses.
pub(crate) const NIC_ADMIN_STATES: &str = "nicAdminStates";

pub(super) fn set_nic_admin_states(pool: &mut Value, mut states: Map<String, Value>) {
    states.retain(|_, state| state.is("Up") || state.is("Down"));
    pool.unset(NIC_ADMIN_STATES);
    if !states.is_empty() {
        *pool.prop_mut(NIC_ADMIN_STATES) = states.into();
    }
}

/// A NIC that joins a pool starts without an admin state. One that is leaving keeps its own until it has left.
pub(crate) fn reset_admin_state(cloud: &mut Cloud, pool: &str, nic_or_instance: &str) {
    let Some(Value::Object(mut states)) = cloud
        .body(pool)
        .map(|pool| pool.prop(NIC_ADMIN_STATES).clone())
    else {
        return;
    };
    for joined in cloud
        .links
        .users(pool)
        .filter(|member| key(owner_of(member)) == key(nic_or_instance))
    {
        states.remove(&key(joined));
    }
    let pools = cloud
        .entry_mut(owner_of(pool))
        .into_iter()
        .flat_map(|entry| entry.body.list_mut("backendAddressPools"));
    if let Some(stored) = pools.into_iter().find(|stored| stored["id"].is(pool)) {
        set_nic_admin_states(stored, states);
    }
}

pub(super) fn check_admin_states(body: &Value, pool: &Value) -> ArmResult {
    let id = pool["id"].text();
    let mut is_used = !pool.prop(NIC_ADMIN_STATES).is_null();
    for state in pool
        .list(ADDRESSES)
        .iter()
        .map(|member| member.prop("adminState"))
    {
        let is_set = state.is("Up") || state.is("Down");
        require!(
            is_set || state.is_null() || state.is("None"),
            "InvalidRequestFormat",
            "{state} is not an admin state."
        );
        is_used |= is_set;
    }
    let mut nat_rules = body.list("inboundNatRules").iter();
    require!(
        !is_used
            || (is_standard(body)
                && !nat_rules.any(|rule| rule.prop("backendAddressPool")["id"].is(id))),
        "AdminStateNotSupported",
        "Pool {id} cannot have admin states, since it is Basic or has inbound NAT rules."
    );
    Ok(())
}
