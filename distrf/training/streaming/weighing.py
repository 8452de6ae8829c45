"""Settle how often trees count each row, from totals that take a few passes over the pieces."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distrf.table.rates import Balance, Measure, Settling, settle_counts, settle_rates
from distrf.table.rows import group_size
from distrf.training.plan import Plan
from distrf.training.streaming import actions
from distrf.training.streaming.crown import Crown
from distrf.training.streaming.holders import Holders
from distrf.training.streaming.share import Group


def settle_group(holders: Holders, plan: Plan, number: int) -> Group:
    """Find a row group's Scaling. Without weights that takes no pass."""

    def weigh(measures: dict[int, Measure]) -> list[list[Any]]:
        found = holders.ask(actions.weigh, Group(number, None), measures[0])
        return [[result] for own in found for result in own]

    n_rows = group_size(plan.n_rows, plan.n_groups, number)
    return Group(number, *_settle([settle_rates(n_rows, plan.weighted, plan.sampling)], weigh))


def balance(holders: Holders, plan: Plan, group: Group, crowns: Sequence[Crown]) -> None:
    """Give each crown the Balance of its first draw that is not empty."""
    balances: dict[Crown, Balance] = {}
    while waiting := [crown for crown in crowns if crown not in balances]:
        keys = [crown.draw_key for crown in waiting]
        totals = functools.reduce(np.add, holders.ask(actions.count_classes, group, keys))
        for crown, own in zip(waiting, totals, strict=True):
            if own.any():
                balances[crown] = Balance.of(np.split(own, np.cumsum(plan.rules.n_classes)[:-1]))
            else:
                crown.redraws += 1

    def weigh(measures: dict[int, Measure]) -> list[list[Any]]:
        draws = [(crowns[at].draw_key, balances[crowns[at]], own) for at, own in measures.items()]
        return [found for own in holders.ask(actions.weigh_draws, group, draws) for found in own]

    n_rows = group_size(plan.n_rows, plan.n_groups, group.number)
    powers = _settle([settle_counts(n_rows) for _ in crowns], weigh)
    for crown, power in zip(crowns, powers, strict=True):
        crown.balance = replace(balances[crown], power=power)


def _settle(
    settlings: Sequence[Settling], weigh: Callable[[dict[int, Measure]], list[list[Any]]]
) -> list[Any]:
    """Run settlings in step. `weigh` makes one pass, and gives each piece's results in order."""
    settled: dict[int, Any] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(settlings)))
    while True:
        measures = {}
        for at, answer in answers.items():
            try:
                measures[at] = settlings[at].send(answer)
            except StopIteration as ended:
                settled[at] = ended.value
        if not measures:
            return [settled[at] for at in range(len(settlings))]
        answers = dict(zip(measures, zip(*weigh(measures), strict=True), strict=True))
