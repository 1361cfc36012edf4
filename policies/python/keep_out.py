"""A policy in Python: it keeps out the nodes that have a label. docs/policy-reference.md says how to build it."""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import types

SCHEMA = {"type": "object", "properties": {"label": {"type": "string"}}, "additionalProperties": False}


def label_of(settings: str) -> str:
    """Reads the settings, which have one key."""
    given = json.loads(settings)
    label = given.pop("label", "example.com/keep-out")
    if given:
        raise Err(f"unknown key `{next(iter(given))}`; the only one is `label`")
    if not isinstance(label, str):
        raise Err("label: expected a string")
    return label


def text(table: types.Table, position: int) -> str:
    """Looks up a string. Position 0 is the empty one."""
    return table.bytes[table.ends[position - 1] : table.ends[position]].decode() if position else ""


def keys(table: types.Table, pairs: types.Pairs) -> list[int]:
    """The positions of the keys."""
    return table.items[pairs.keys : pairs.keys + pairs.count]


class Hooks(exports.Hooks):
    """The interface that the world `policy` exports."""

    def describe(self) -> types.Description:
        return types.Description("keep-out", "0.1.0", json.dumps(SCHEMA), [])

    def validate(self, settings: str) -> None:
        label_of(settings)

    def place(self, settings: str, input: types.PlaceInput) -> types.PlaceOutput:
        return types.PlaceOutput([], [])

    def select(self, settings: str, input: types.SelectInput) -> types.SelectOutput:
        label, table = label_of(settings), input.facts.table
        # Nodes share their keys, so each is decoded once.
        used = set().union(*(keys(table, node.labels) for node in input.nodes))
        wanted = {key for key in used if text(table, key) == label}
        labelled = [at for at, node in enumerate(input.nodes) if not wanted.isdisjoint(keys(table, node.labels))]
        leavers = [types.NodeVerdict(node=at, verdict=0) for at in labelled]
        return types.SelectOutput(
            verdicts=[types.Verdict(types.Membership.LEAVE, f"it is labelled {label}")],
            pools=[types.PoolVerdicts(pool=at, nodes=leavers, rest=None) for at in range(len(input.pools))],
            ask_again_at=None,
            extensions=[],
        )
