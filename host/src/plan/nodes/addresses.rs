//! A Node's addresses as Azure has them, and the reads that keep them known.

use std::{net::IpAddr, time::Duration};

use itertools::Itertools;

use super::{created, poll_interval};
use crate::model::{
    Freshness, Kind, Machine, NicAddress, Node, NodeAddress, Read, Snapshot, WantedReads,
};

/// The kubelet's `--node-ip`.
const PROVIDED_ADDRESSES: &str = "alpha.kubernetes.io/provided-node-ip";
const INTERNAL: &str = "InternalIP";
const EXTERNAL: &str = "ExternalIP";
const HOSTNAME: &str = "Hostname";
const FIRST_RETRY: Duration = Duration::from_secs(5);

pub enum Lookup<T> {
    Found(T),
    /// A read is on its way.
    Pending,
    Failed(String),
}

/// The primary NIC's address of each family. What the Node itself says is contradicted only by a read that is newer.
pub fn private_addresses(
    snapshot: &Snapshot,
    node: &Node,
    machine: &Machine,
    wants: &mut WantedReads,
) -> Lookup<Vec<NicAddress>> {
    let (azure, refresh) = (&snapshot.azure, snapshot.settings.nodes.address_refresh);
    let (periodic, direct) = match (machine.id.kind(), &machine.vm_set, &machine.profile) {
        (Kind::Instance, Some(set), _) => {
            (Read::Addresses(set.clone()), Read::Addresses(set.clone()))
        }
        (_, _, Some(nic)) => (Read::List(nic.collection()), Read::Get(nic.clone())),
        _ => return Lookup::Failed(format!("{} has no NIC", machine.id.describe())),
    };
    wants.add(periodic, Freshness::every(refresh));
    let found = azure.addresses(machine);
    if !found.is_empty()
        && found
            .iter()
            .all(|address| node.internal_ips().any(|own| own == address.private))
    {
        return Lookup::Found(found);
    }
    let arrived = snapshot.cluster.arrival(&node.subject());
    // A new machine's NIC may take a while to be listed.
    let every = found.is_empty().then(|| {
        poll_interval(
            arrived.max(created(node)),
            snapshot.now,
            FIRST_RETRY,
            refresh,
        )
    });
    wants.add(
        direct.clone(),
        Freshness {
            after: arrived,
            every,
        },
    );
    match (
        azure.answered(&direct) > Some(arrived),
        azure.error(&direct),
    ) {
        (true, _) if !found.is_empty() => Lookup::Found(found),
        (_, Some(error)) => Lookup::Failed(format!(
            "cannot read the addresses of {}: {error}",
            machine.id.describe()
        )),
        (true, None) => Lookup::Failed(format!(
            "Azure does not yet list an address for {}",
            machine.id.describe()
        )),
        (false, None) => Lookup::Pending,
    }
}

/// What the Node's `status.addresses` should become, or `None` if they are right. Order and names are left to
/// whoever wrote them, so that upstream's cloud-node-manager and this controller never undo each other's work.
pub fn correction(
    snapshot: &Snapshot,
    node: &Node,
    machine: &Machine,
    wants: &mut WantedReads,
) -> Lookup<Option<Vec<NodeAddress>>> {
    let found = match private_addresses(snapshot, node, machine, wants) {
        Lookup::Found(found) => found,
        Lookup::Pending => return Lookup::Pending,
        Lookup::Failed(cause) => return Lookup::Failed(cause),
    };
    let mut wanted: Vec<(&str, IpAddr)> = found
        .iter()
        .map(|address| (INTERNAL, address.private))
        .collect();
    match public_addresses(snapshot, node, machine, &found, wants) {
        Some(public) => wanted.extend(public.into_iter().map(|address| (EXTERNAL, address))),
        None => wanted.extend(listed_ips(node).filter(|(kind, _)| *kind == EXTERNAL)),
    }
    if let Err(cause) = prefer_provided(node, &mut wanted) {
        return Lookup::Failed(cause);
    }
    if listed_ips(node).count() == wanted.len()
        && listed_ips(node).all(|address| wanted.contains(&address))
    {
        return Lookup::Found(None);
    }
    let addresses = wanted.iter().map(|(kind, address)| NodeAddress {
        kind: (*kind).into(),
        address: address.to_string().into(),
    });
    let names = node
        .status
        .addresses
        .iter()
        .filter(|address| ![INTERNAL, EXTERNAL].contains(&address.kind.as_str()));
    let mut addresses: Vec<NodeAddress> = addresses.chain(names.cloned()).collect();
    if !addresses
        .iter()
        .any(|address| address.kind.as_str() == HOSTNAME)
    {
        addresses.push(NodeAddress {
            kind: HOSTNAME.into(),
            address: node.name().as_str().into(),
        });
    }
    Lookup::Found(Some(addresses))
}

fn listed_ips(node: &Node) -> impl Iterator<Item = (&str, IpAddr)> {
    let addresses = node
        .status
        .addresses
        .iter()
        .filter(|address| [INTERNAL, EXTERNAL].contains(&address.kind.as_str()));
    addresses.filter_map(|address| Some((address.kind.as_str(), address.address.parse().ok()?)))
}

/// `None` while they are not known well enough to contradict the Node.
fn public_addresses(
    snapshot: &Snapshot,
    node: &Node,
    machine: &Machine,
    found: &[NicAddress],
    wants: &mut WantedReads,
) -> Option<Vec<IpAddr>> {
    let (azure, refresh) = (&snapshot.azure, snapshot.settings.nodes.address_refresh);
    let public_ips = || {
        found
            .iter()
            .filter_map(|address| address.public_ip.as_ref())
    };
    let standalone = || public_ips().filter(|id| id.kind() == Kind::PublicIp);
    for id in standalone() {
        wants.add(Read::List(id.collection()), Freshness::every(refresh));
    }
    let known: Vec<IpAddr> = public_ips()
        .filter_map(|id| azure.public_address(machine, id))
        .collect();
    let own: Vec<IpAddr> = listed_ips(node)
        .filter(|(kind, _)| *kind == EXTERNAL)
        .map(|(_, address)| address)
        .collect();
    if known.len() == public_ips().count()
        && known.len() == own.len()
        && own.iter().all(|address| known.contains(address))
    {
        return Some(known);
    }
    let sources = match (machine.id.kind(), &machine.vm_set) {
        (Kind::Instance, Some(set)) => vec![Read::Addresses(set.clone())],
        _ => machine
            .profile
            .iter()
            .chain(standalone())
            .cloned()
            .map(Read::Get)
            .collect(),
    };
    let arrived = snapshot.cluster.arrival(&node.subject());
    let is_fresh = sources
        .iter()
        .all(|read| azure.answered(read) > Some(arrived));
    for read in sources {
        wants.add(read, Freshness::after(arrived));
    }
    is_fresh.then_some(known)
}

/// An address that the kubelet was given goes first, and is the only one of its type. `0.0.0.0` and `::` only put
/// their family first.
fn prefer_provided(node: &Node, wanted: &mut Vec<(&str, IpAddr)>) -> Result<(), String> {
    let Some(text) = node
        .metadata
        .annotations
        .get(PROVIDED_ADDRESSES)
        .filter(|text| !text.trim().is_empty())
    else {
        return Ok(());
    };
    let provided: Result<Vec<IpAddr>, _> = text
        .split(',')
        .map(|address| address.trim().parse())
        .collect();
    let provided = provided
        .map_err(|_| format!("the kubelet's --node-ip, {text:?}, is not a list of addresses"))?;
    if let [any] = provided[..]
        && any.is_unspecified()
    {
        wanted.sort_by_key(|(_, address)| address.is_ipv4() != any.is_ipv4());
        return Ok(());
    }
    let mut first = Vec::new();
    for address in provided {
        let Some(found) = wanted.iter().find(|(_, known)| *known == address) else {
            let known = wanted.iter().map(|(_, known)| known).join(", ");
            return Err(format!(
                "the kubelet's --node-ip is {address}, but must be among {known}"
            ));
        };
        first.push(*found);
    }
    wanted.retain(|(kind, _)| first.iter().all(|(taken, _)| taken != kind));
    wanted.splice(..0, first);
    Ok(())
}
