"""Cuts instructions into basic blocks, in an order that makes diverged threads meet again.

The scheduler always runs the earliest block at which any thread stands. Here a block comes after
every block that leads to it, and a whole loop comes before whatever follows it, so threads that
took different branches all arrive at the join before any of them goes on, as a warp's do.
"""

from dataclasses import dataclass
from itertools import pairwise

import networkx as nx

from warpup.simulator.ptx import Instruction


@dataclass
class BasicBlock:
    instructions: list[Instruction]  # only the last can branch, return or wait at a barrier
    following: int | None  # the block that threads fall into
    target: int | None  # the block that a branch goes to
    reaches: frozenset[int]  # for a block that ends in a barrier: all that can run after it


def is_barrier(instruction: Instruction) -> bool:
    return instruction.name in ("bar", "barrier") and "warp" not in instruction.flags


def is_exchange(instruction: Instruction) -> bool:
    """Whether a warp's lanes wait for each other here. It is a basic block by itself."""
    names = ("shfl", "vote", "match", "redux")
    flags = instruction.flags
    return "sync" in flags and (instruction.name in names or "warp" in flags)


def leaves_block(instruction: Instruction) -> bool:
    return instruction.name in ("bra", "ret", "exit")


def _ordered(graph: nx.DiGraph, nodes: set[int]) -> list[int]:
    loops = nx.condensation(graph.subgraph(nodes))
    members = nx.get_node_attributes(loops, "members")
    order: list[int] = []
    for loop in nx.lexicographical_topological_sort(loops, key=lambda n: min(members[n])):
        body = members[loop]
        head = min(n for n in body if n == 0 or not body.issuperset(graph.predecessors(n)))
        order.append(head)
        if len(body) > 1:
            order += _ordered(graph, body - {head})
    return order


def basic_blocks(instructions: list[Instruction]) -> list[BasicBlock]:
    """The reachable blocks, entry first."""
    starts = {0, len(instructions)}
    for position, instruction in enumerate(instructions):
        if leaves_block(instruction) or is_barrier(instruction):
            starts.add(position + 1)
        if is_exchange(instruction):
            starts |= {position, position + 1}
        if instruction.name == "bra":
            starts.add(instruction.operands[0].position)

    ends = dict(pairwise(sorted(starts)))
    following, target = {}, {}
    for start, end in ends.items():
        last = instructions[end - 1]
        if last.name == "bra":
            target[start] = last.operands[0].position
        if last.guard or not leaves_block(last):
            following[start] = end
    graph = nx.DiGraph([*following.items(), *target.items()])
    graph.add_node(0)

    order = _ordered(graph, nx.descendants(graph, 0) | {0})
    rank = {start: index for index, start in enumerate(order)}
    blocks = []
    for start in order:
        body = instructions[start : ends[start]]
        after = nx.descendants(graph, start) if is_barrier(body[-1]) else ()
        blocks.append(
            BasicBlock(
                body,
                rank.get(following.get(start, -1)),
                rank.get(target.get(start, -1)),
                frozenset(rank[node] for node in after),
            )
        )
    return blocks
