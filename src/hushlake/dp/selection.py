"""Private partition selection, which does not reveal a partition that only one person contributes to."""

import math
from dataclasses import dataclass

import polars as pl

from hushlake.dp.blocks import UNIT, Block, ContributionLimit, ContributionSource
from hushlake.dp.noise import Floats, Noise, NoiseBudget
from hushlake.dp.sums import BlockSums, SumReader

DEFAULT_MAX_PARTITIONS = 64
"""The number of partitions that a person votes for if the query sets no limit."""
ROUND_SHARES = {"laplace": (1.0,), "gaussian": (0.15, 0.85)}
"""Each round's share of the budget. The first finds large partitions, so the second can skip them."""


@dataclass(frozen=True)
class SelectionThreshold:
    """A partition is released if its true weight is above `floor` and its noisy weight reaches `level`."""

    noise: Noise
    floor: float
    level: float

    @classmethod
    def from_block(cls, block: Block, noise: Noise, delta: float, min_people: int) -> SelectionThreshold:
        """Calibrate the threshold for `block`.

        With probability at least 1 - `delta`, no partition passes that is above `floor` only because of one
        person.
        """
        limit, draw_count = block.limit, len(block.slots)
        assert limit.partitions
        if limit.rows == 1 and limit.norm == 1:  # A person's single vote is split among their partitions.
            counts = {*range(1, min(limit.partitions, DEFAULT_MAX_PARTITIONS) + 1)}
            single_person_bound = max(
                count ** (-1 / limit.power) + noise.get_tail_bound(delta / count, draw_count)
                for count in counts
            )
            if limit.partitions > DEFAULT_MAX_PARTITIONS:
                single_person_bound = max(
                    single_person_bound,
                    DEFAULT_MAX_PARTITIONS ** (-1 / limit.power)
                    + noise.get_tail_bound(delta / limit.partitions, draw_count),
                )
        else:
            single_person_bound = limit.max_per_partition + noise.get_tail_bound(
                delta / limit.partitions, draw_count
            )
        # A small floor avoids drawing noise for the many partitions that are very unlikely to pass.
        floor = (
            max(min_people - 1, math.floor(single_person_bound / 30 / limit.max_per_partition))
            * limit.max_per_partition
        )
        return cls(noise, floor, floor + single_person_bound + 2 / UNIT)

    def apply(self, sums: BlockSums) -> tuple[pl.DataFrame, Floats]:
        """The partitions that pass, sorted, and their noisy slots."""
        candidates = sums.find_keys_above(math.ceil(self.floor * UNIT))
        noisy = self.noise.add(sums.to_dense(candidates))
        passed = noisy.sum(axis=1) >= self.level
        return candidates.filter(passed), noisy[passed]


def plan_selection_rounds(
    noise_budget: NoiseBudget, delta: float, max_partitions: int | None, min_people: int
) -> list[tuple[Block, SelectionThreshold]]:
    """Return each selection round's block and threshold. A person votes in at most `max_partitions`."""
    max_partitions, power = max_partitions or DEFAULT_MAX_PARTITIONS, noise_budget.power

    def build_round(limit: ContributionLimit, share: float) -> tuple[Block, SelectionThreshold]:
        block = Block("count", ContributionSource("partitions"), limit)
        noise = noise_budget.take_share(share).calibrate_noise(limit.get_sensitivity(power))
        return block, SelectionThreshold.from_block(block, noise, delta * share, min_people)

    split_vote_rounds = [
        build_round(ContributionLimit(max_partitions, 1, 1, power), share)
        for share in ROUND_SHARES[noise_budget.kind]
    ]
    # A full vote per partition needs fewer people if the noise is small relative to `min_people`.
    full_vote_round = build_round(ContributionLimit(max_partitions, 1), 1)
    return (
        [full_vote_round]
        if full_vote_round[1].level
        <= 0.9 * min(max_partitions, 4) ** (1 / power) * split_vote_rounds[-1][1].level
        or max_partitions == 1
        else split_vote_rounds
    )


def select_partitions(
    reader: SumReader, rounds: list[tuple[Block, SelectionThreshold]]
) -> tuple[pl.DataFrame, BlockSums]:
    """Return the selected partitions, and the true votes of the first round, which cover all partitions."""
    selected: pl.DataFrame | None = None
    votes = []
    for block, threshold in rounds:
        votes += reader.sum_blocks([block], None, excluded_keys=selected)
        newly_selected, _ = threshold.apply(votes[-1])
        selected = newly_selected if selected is None else pl.concat([selected, newly_selected])
    assert selected is not None
    return selected.sort(reader.keys, nulls_last=True), votes[0]
