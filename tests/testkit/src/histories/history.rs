//! Draws the steps of a history from a seed. All are drawn before any runs, so the controller cannot influence them.

use std::time::Duration;

use arm_simulator::{Effect, Kind, Refusal};
use fastrand::Rng;

use super::{
    outside_edits::Edit,
    pick,
    setup::{Consistency, Setup},
    spec::{Access, Feature, SpecChange},
};

/// The most Services at one time.
pub(super) const SLOTS: usize = 4;

#[derive(Clone, Debug)]
pub struct History {
    pub(super) seed: u64,
    pub(super) setup: Setup,
    pub(super) steps: Vec<Step>,
}

/// A number stands for a Service's slot, or for the nth of whatever the step is about.
#[derive(Clone, Debug)]
pub(super) enum Step {
    /// Creates the Service if its slot is free.
    Service(usize, Vec<SpecChange>),
    DeleteService(usize),
    /// Deletes it and takes its finalizer off, as an impatient admin does.
    ForceDelete(usize),
    /// Endpoints on the nodes whose bits are set.
    Endpoints(usize, u8),
    ScaleOut(usize),
    Node(usize, NodeEvent),
    Policies(Policies),
    Outside(usize, Edit),
    /// Before each of this many next writes of the controller, another writer changes the same resource.
    Race(usize),
    Fault {
        writes: bool,
        kind: Option<Kind>,
        effect: Effect,
        times: usize,
    },
    /// Azure refuses every write that names this Service.
    RefuseWritesNaming(usize),
    /// The nth Service is restricted, and must close although Azure refuses something else.
    RestrictDespite(usize, Refused),
    ExpireTokens,
    FailKubernetesWrites(usize),
    CrashAfter(usize),
    Restart,
    SwitchPoolType,
    Wait(Duration),
    /// Faults stop, and the controller settles.
    QuietPeriod,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Refused {
    /// The service tag that the Service is restricted to.
    OwnTag,
    AnothersTag,
    /// The load-balancing rules for the Service's new ports.
    OwnPorts,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum NodeEvent {
    ToggleExclusion,
    ToggleTier,
    ToggleCordon,
    ToggleReady,
    Deallocate,
    /// The Node goes and its machine stays.
    Unregister,
    /// A new Node of the same name.
    Register,
    /// The machine goes and its Node stays.
    LoseMachine,
    ScaleIn,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Policies {
    Default,
    OwnPools,
    FrontTier,
    Drain,
    DrainByAdminState,
    DrainAndWait,
    Spread,
    Unloadable,
}

impl History {
    /// The [plain](Self::plain) history of a seed, often with an Azure that lags or lands writes
    /// late, and with more episodes.
    pub fn from_seed(seed: u64) -> Self {
        let mut history = Self::plain(seed);
        // A stream of its own, so that a seed's plain history never changes.
        let random = &mut Rng::with_seed(seed).fork();
        history.setup.consistency = Consistency::random(random);
        if random.u8(..4) == 0 {
            let at = random.usize(1..=history.steps.len());
            history.steps.splice(at..at, access_episode(random));
        }
        if random.u8(..4) == 0 {
            add_drains(random, &mut history.steps);
        }
        history
    }

    /// A history on an Azure whose reads are current and whose writes land when they are accepted.
    pub fn plain(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let setup = Setup::random(random);
        let mut steps: Vec<Step> = (0..random.usize(1..3))
            .map(|slot| service(random, slot))
            .collect();
        for _ in 0..random.usize(6..20) {
            let seconds = pick(random, &[0, 0, 0, 1, 3, 3, 10, 10, 50]);
            if seconds > 0 {
                steps.push(Step::Wait(Duration::from_millis(
                    random.u64(..seconds * 1000),
                )));
            }
            if random.u8(..16) == 0 {
                steps.extend(episode(random))
            } else {
                steps.push(step(random))
            }
        }
        Self { seed, setup, steps }
    }
}

fn service(random: &mut Rng, slot: usize) -> Step {
    Step::Service(
        slot,
        (0..random.usize(1..4))
            .map(|_| SpecChange::random(random))
            .collect(),
    )
}

fn step(random: &mut Rng) -> Step {
    use NodeEvent::*;
    use Policies::*;
    let (slot, number) = (random.usize(..SLOTS), random.usize(..60));
    let changes = [
        ToggleExclusion,
        ToggleExclusion,
        ToggleTier,
        ToggleCordon,
        ToggleReady,
    ];
    match random.u8(..100) {
        0..26 => service(random, slot),
        26..32 => Step::DeleteService(slot),
        32 => Step::ForceDelete(slot),
        33..35 => Step::Endpoints(slot, random.u8(..)),
        35..40 => Step::ScaleOut(number),
        40..50 => Step::Node(number, pick(random, &changes)),
        50..55 => Step::Node(
            number,
            pick(
                random,
                &[Deallocate, Unregister, Register, LoseMachine, ScaleIn],
            ),
        ),
        55..61 => Step::Policies(pick(
            random,
            &[
                Default, OwnPools, OwnPools, FrontTier, Drain, Spread, Unloadable,
            ],
        )),
        61..69 => Step::Outside(number, pick(random, &Edit::ALL)),
        69..72 => Step::Race(random.usize(1..4)),
        72..83 => fault(random),
        83 => Step::RefuseWritesNaming(slot),
        84 => Step::ExpireTokens,
        85 => Step::FailKubernetesWrites(random.usize(1..4)),
        86..94 => Step::CrashAfter(random.usize(1..8)),
        94 => Step::SwitchPoolType,
        _ => Step::QuietPeriod,
    }
}

/// Steps that matter together, and that chance would seldom put in a row.
fn episode(random: &mut Rng) -> Vec<Step> {
    let wait = Step::Wait(Duration::from_millis(random.u64(..40_000)));
    let (slot, node) = (random.usize(..2), random.usize(..60));
    match random.u8(..4) {
        // Every member of the pool is replaced: at first only the third node is in the front tier.
        0 => {
            let swap = [0, 2].map(|node| Step::Node(node, NodeEvent::ToggleTier));
            [Step::Policies(Policies::FrontTier), wait]
                .into_iter()
                .chain(swap)
                .collect()
        }
        // A Service moves to another pool.
        1 => vec![
            Step::Service(slot, vec![SpecChange::Toggle(Feature::OwnPool)]),
            Step::QuietPeriod,
            Step::Policies(Policies::OwnPools),
        ],
        // A new controller meets a Node that is not Ready, and cannot read its machine.
        2 => {
            let effect = Effect::Refuse(Refusal::new(
                403,
                "AuthorizationFailed",
                "The role was taken away.",
            ));
            let kind = Some(pick(random, &[Kind::Vm, Kind::Instance, Kind::ScaleSet]));
            let failing_reads = Step::Fault {
                writes: false,
                kind,
                effect,
                times: 12,
            };
            vec![
                Step::Node(node, NodeEvent::ToggleReady),
                failing_reads,
                Step::Restart,
                wait,
            ]
        }
        // A working Service gets an invalid annotation.
        _ => vec![
            wait,
            Step::Service(slot, vec![SpecChange::Toggle(Feature::BadAnnotation)]),
        ],
    }
}

/// Episodes about stopped machines, deny rules and refused restrictions.
fn access_episode(random: &mut Rng) -> Vec<Step> {
    use Feature::*;
    let (slot, number) = (random.usize(..2), random.usize(..60));
    match random.u8(..6) {
        // The controller has time to see that one worker has stopped. Then the other two are excluded.
        0 => vec![
            Step::Node(number % 3, NodeEvent::Deallocate),
            Step::QuietPeriod,
            Step::Node((number + 1) % 3, NodeEvent::ToggleExclusion),
            Step::Node((number + 2) % 3, NodeEvent::ToggleExclusion),
            Step::QuietPeriod,
        ],
        // A node arrives while a Service whose rules name the nodes has an invalid annotation.
        1 => vec![
            Step::Service(slot, vec![SpecChange::Toggle(NoFloatingIp)]),
            Step::QuietPeriod,
            Step::Service(slot, vec![SpecChange::Toggle(BadAnnotation)]),
            Step::ScaleOut(number),
            Step::QuietPeriod,
        ],
        // Two Services share a private address. One denies the virtual network, and then changes.
        2 => {
            let shared = |access| {
                vec![
                    SpecChange::Toggle(Internal),
                    SpecChange::PinChosen(0),
                    SpecChange::Access(access),
                ]
            };
            let change = [
                Step::Service(2, vec![SpecChange::Toggle(BadAnnotation)]),
                Step::Service(2, vec![SpecChange::Access(Access::Open)]),
                Step::DeleteService(2),
            ];
            vec![
                Step::Service(2, shared(Access::OfficeAlone)),
                Step::Service(3, shared(Access::Open)),
                Step::QuietPeriod,
                pick(random, &change),
            ]
        }
        _ => {
            let refused = [Refused::OwnTag, Refused::AnothersTag, Refused::OwnPorts];
            vec![Step::RestrictDespite(number, pick(random, &refused))]
        }
    }
}

/// Turns on a drain policy, and scatters cordons and their ends over the steps that follow.
fn add_drains(random: &mut Rng, steps: &mut Vec<Step>) {
    use Policies::*;
    let start = random.usize(1..=steps.len().div_ceil(2));
    let policies = pick(
        random,
        &[Drain, DrainByAdminState, DrainByAdminState, DrainAndWait],
    );
    steps.insert(start, Step::Policies(policies));
    for _ in 0..random.usize(2..7) {
        let cordon = Step::Node(random.usize(..3), NodeEvent::ToggleCordon);
        let longest = pick(random, &[1_000, 10_000, 60_000]);
        let wait = Step::Wait(Duration::from_millis(random.u64(..longest)));
        let at = random.usize(start + 1..=steps.len());
        steps.splice(at..at, [cordon, wait]);
    }
}

fn fault(random: &mut Rng) -> Step {
    let error = || Refusal::new(500, "InternalServerError", "An error occurred.");
    let effects = [
        Effect::Refuse(error()),
        Effect::Refuse(Refusal::throttled(random.u64(1..20))),
        Effect::Refuse(Refusal::new(
            403,
            "AuthorizationFailed",
            "The role was taken away.",
        )),
        Effect::Hang,
        Effect::ResetBeforeApplying,
        // The first five effects suit reads too. The rest are for writes alone.
        Effect::Refuse(Refusal::busy(2)),
        Effect::Refuse(Refusal::new(400, "BadRequest", "The request is invalid.")),
        Effect::RefuseAfterApplying(Refusal::new(
            504,
            "GatewayTimeout",
            "The provider did not answer.",
        )),
        Effect::ResetAfterApplying,
        Effect::FailLate(error()),
        Effect::LeaveFailed(error()),
        Effect::Cancel,
        Effect::NeverEnd,
    ];
    let kinds = [
        Kind::LoadBalancer,
        Kind::PublicIp,
        Kind::SecurityGroup,
        Kind::Nic,
        Kind::ScaleSet,
        Kind::Instance,
    ];
    let writes = random.u8(..3) > 0;
    Step::Fault {
        writes,
        kind: random.bool().then(|| pick(random, &kinds)),
        effect: pick(random, if writes { &effects } else { &effects[..5] }),
        times: pick(random, &[1, 1, 2, 5, 12]),
    }
}
