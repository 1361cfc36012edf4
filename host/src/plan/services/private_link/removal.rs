//! When a private link service goes. Its consumers are cut off only by deleting its Service.

use super::{connections, is_ours, owner};
use crate::{
    model::{Action, ArmJson, Change, Document, Part, Plan, Subject},
    plan::{
        knowledge::{Blocked, is_at_rest},
        services::{
            Scene, goals::Goal, index::linked_frontends, mark_unfinished, owners::Standing,
            pools::Uses, warn_kept,
        },
    },
};

/// Refuses a goal that would take away a frontend that private endpoints are connected to.
pub fn check_frontends_may_go(scene: &Scene, goal: &Goal) -> Result<(), Blocked> {
    let attached = scene.topology.attachments(&goal.service.prefix).iter();
    let given_up = attached.filter(|at| {
        at.frontend.owner.as_ref() == Some(&goal.service.prefix) && goal.front_on(at).is_none()
    });
    let seats =
        given_up.filter_map(|at| scene.index.seat(at.load_balancer.id(), &at.frontend.name));
    match seats
        .flat_map(|seat| &seat.private_links)
        .find(|link| !connections(link).is_empty())
    {
        Some(link) => Err(Blocked::By(format!(
            "this change needs a new frontend, which would cut the connections of {}; undo it, or remove them first",
            link.id.describe()
        ))),
        None => Ok(()),
    }
}

/// For one that no goal asks for.
pub fn retire(scene: &Scene, uses: &Uses, plan: &mut Plan, link: &Document) {
    let seat = linked_frontends(link)
        .find_map(|(load_balancer, frontend)| scene.index.seat(&load_balancer, &frontend));
    let Some(seat) = seat.filter(|_| is_ours(scene, link)) else {
        return;
    };
    let frontend_owner = seat.frontend.owner.as_ref();
    let frontend_goes = uses.is_vacant(scene, seat);
    let subject = match (owner(scene, link), frontend_owner) {
        (Some(service), _) if scene.goals.contains_key(&service.prefix) => service.subject(),
        (Some(service), _)
            if matches!(
                scene.owners.standing(Some(&service.prefix)),
                Standing::Leaving(_)
            ) =>
        {
            service.subject()
        }
        (None, Some(prefix)) if frontend_goes => scene.owners.subject(prefix),
        _ => return,
    };
    let is_deleted = owner(scene, link).is_some_and(|service| !service.wants_load_balancer())
        || matches!(scene.owners.standing(frontend_owner), Standing::Leaving(_));
    match connections(link).first() {
        None => delete(scene, plan, link, None, subject),
        Some(connection) if frontend_goes && is_deleted => {
            delete(scene, plan, link, Some(connection["name"].text()), subject)
        }
        // The rules go first; whether the frontend follows shows then.
        Some(_) if is_deleted && uses.is_given_up(scene, seat) => {}
        Some(_) => {
            let name = link.id.describe();
            warn_kept(
                plan,
                &subject,
                format!("{name} stays because endpoints are connected; remove them to let it go"),
            );
        }
    }
}

/// Azure refuses to delete one that has connections, so they go first, one at a time.
fn delete(
    scene: &Scene,
    plan: &mut Plan,
    link: &Document,
    connection: Option<&str>,
    subject: Subject,
) {
    mark_unfinished(plan, &subject);
    if scene.is_left_out(&link.id, &subject) || !is_at_rest(scene.snapshot, plan, &link.id) {
        return;
    }
    let (target, etag) = match connection {
        Some(name) => (link.id.child("privateEndpointConnections", name), None),
        None => (link.id.clone(), link.etag()),
    };
    let parts = vec![Part::new(
        Some(subject),
        "no Service asks for the private link any more",
    )];
    plan.changes.push(Change {
        target,
        action: Action::Delete,
        etag,
        parts,
    });
}
