//! A policy that misbehaves on request. It uses the raw interface, since the SDK cannot give a malformed answer.

use std::hint::black_box;

use poolkeeper_sdk::{
    Settings, log,
    wire::{Guest, log_panics, types::*},
};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Faulty {
    fault: Fault,
    /// Behave until some node has a label with this key.
    when_label: Option<String>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Fault {
    Loop,
    Allocate,
    Overflow,
    Panic,
    Flood,
    UnknownNode,
    HugeAnswer,
    ExcludeEveryone,
    /// Takes the first member out of each pool that an outbound rule uses.
    CutEgress,
    /// Moves every Service to a load balancer named `elsewhere`.
    Move,
}

impl Guest for Faulty {
    fn describe() -> Description {
        let (name, version) = (
            env!("CARGO_PKG_NAME").into(),
            env!("CARGO_PKG_VERSION").into(),
        );
        Description {
            name,
            version,
            settings_schema: Self::schema(),
            extensions: Vec::new(),
        }
    }

    fn validate(settings: String) -> Result<(), String> {
        Self::parse(&settings).map(drop)
    }

    fn place(settings: String, input: PlaceInput) -> Result<PlaceOutput, String> {
        let target = Target {
            load_balancer: "elsewhere".into(),
            pool_kind: "shared".into(),
            pool_name: String::new(),
        };
        let moved = |old: Placement| Placement {
            target: Some(target.clone()),
            reason: "as asked".into(),
            ..old
        };
        let moves = Self::parse(&settings)?.fault == Fault::Move;
        let placements = input
            .proposed
            .into_iter()
            .filter(|_| moves)
            .map(moved)
            .collect();
        Ok(PlaceOutput {
            placements,
            extensions: Vec::new(),
        })
    }

    fn select(settings: String, input: SelectInput) -> Result<SelectOutput, String> {
        log_panics();
        let Self { fault, when_label } = Self::parse(&settings)?;
        let is_due = when_label.is_none_or(|key| has_label(&input, &key));
        let pools = if is_due {
            misbehave(&fault, &input)
        } else {
            Vec::new()
        };
        let verdicts = vec![Verdict {
            membership: Membership::Leave,
            reason: "as asked".into(),
        }];
        Ok(SelectOutput {
            verdicts,
            pools,
            ask_again_at: None,
            extensions: Vec::new(),
        })
    }
}

fn misbehave(fault: &Fault, input: &SelectInput) -> Vec<PoolVerdicts> {
    let leave = |pool, nodes: &[u32]| PoolVerdicts {
        pool,
        nodes: nodes
            .iter()
            .map(|node| NodeVerdict {
                node: *node,
                verdict: 0,
            })
            .collect(),
        rest: None,
    };
    let pools = input.pools.iter().zip(0..);
    match fault {
        Fault::Loop => loop {
            black_box(());
        },
        Fault::Allocate => loop {
            std::mem::forget(black_box(Vec::<u8>::with_capacity(1 << 20)));
        },
        Fault::Flood => loop {
            log("another line");
        },
        Fault::Overflow => vec![leave(descend(), &[])],
        Fault::Panic => panic!("as asked"),
        Fault::UnknownNode => vec![leave(0, &[input.nodes.len() as u32])],
        Fault::HugeAnswer => {
            vec![PoolVerdicts {
                nodes: vec![
                    NodeVerdict {
                        node: 0,
                        verdict: 0
                    };
                    3 << 20
                ],
                ..leave(0, &[])
            }]
        }
        Fault::ExcludeEveryone => pools
            .map(|(_, pool)| PoolVerdicts {
                rest: Some(0),
                ..leave(pool, &[])
            })
            .collect(),
        Fault::CutEgress => {
            let outbound = pools.filter(|(pool, _)| pool.outbound);
            outbound
                .filter_map(|(pool, at)| Some(leave(at, pool.members.get(..1)?)))
                .collect()
        }
        Fault::Move => Vec::new(),
    }
}

fn descend() -> u32 {
    if black_box(true) {
        black_box(descend())
    } else {
        0
    }
}

fn has_label(input: &SelectInput, key: &str) -> bool {
    let Table { bytes, ends, items } = &input.facts.table;
    let is_key = |text: &u32| {
        *text > 0
            && bytes[ends[*text as usize - 1] as usize..ends[*text as usize] as usize]
                == *key.as_bytes()
    };
    input
        .nodes
        .iter()
        .flat_map(|node| &items[node.labels.keys as usize..][..node.labels.count as usize])
        .any(is_key)
}

poolkeeper_sdk::export_hooks!(Faulty);
