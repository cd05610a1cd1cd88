"""Keeping the blocks of a NetCDF rollout that has grown since they were ingested.

A file has one signature, which changes when a step is added, and also when one is corrected. So a
block's steps are read again, and it is kept only if each has the checksum that was noted. That
saves writing it, and every statistic and score that was made from it.
"""

from collections.abc import Sequence

import numpy as np

from earthmark.recipes.blocks import IDENTICAL, Block
from earthmark.recipes.survey import checksums, read_again
from earthmark.store import Store


def note_lineage(store: Store, block: Block, sums: np.ndarray | None) -> None:
    """Note which values a block has, if its files may grow."""
    if block.lineage:
        store.finish(block.lineage, block=block.key, checksums=sums)


def adopt(store: Store, blocks: Sequence[Block]) -> list[Block]:
    """Mark the blocks that the store has under an earlier key, and return the others."""
    lineages = {block: store.mark(block.lineage) or {} for block in blocks if block.lineage}
    earlier = {
        block: noted["block"]
        for block, noted in lineages.items()
        if "checksums" in noted and "vitals" in (store.mark(noted["block"]) or {})
    }
    expected = {block: np.array(lineages[block]["checksums"]) for block in earlier}
    for block, slots, maps in read_again(list(earlier)):
        noted = expected[block][np.searchsorted(block.record.slots, slots)]
        if block in earlier and checksums(maps) != noted.tolist():
            del earlier[block]
        if not earlier:
            break
    for block, key in earlier.items():
        store.finish(block.key, **{IDENTICAL: key})
    return [block for block in blocks if block not in earlier]
