"""The Pangeo Forge recipe that turns files into blocks.

Pangeo Forge's own `StoreToZarr` takes the packing and time units of the first file for all of
them, which silently corrupts the rest. So each file is decoded alone, and the sink is ours.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import xarray as xr
import zarr

from earthmark.recipes.blocks import Block
from earthmark.recipes.formats import AnyFormat
from earthmark.recipes.normalise import check_repeats, read_slabs
from earthmark.recipes.records import Part
from earthmark.recipes.sink import BlockWriter
from earthmark.store import Store

# The last release of pangeo-forge-recipes predates Zarr 3, and imports this one name from Zarr 2.
zarr.storage.FSStore = zarr.storage.FsspecStore  # type: ignore[attr-defined]
# On import Beam warns of absent BigQuery libraries, and later it logs each error that it raises.
logging.getLogger().addFilter(lambda record: "apache_beam" not in record.pathname)
logging.getLogger("apache_beam").setLevel(logging.CRITICAL)

import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import PipelineOptions  # noqa: E402
from apache_beam.runners.portability.fn_api_runner import FnApiRunner  # noqa: E402
from pangeo_forge_recipes.patterns import ConcatDim, FilePattern, Index  # noqa: E402
from pangeo_forge_recipes.transforms import OpenWithXarray  # noqa: E402

Feeds = dict[Part, str]  # the parts of one file, and the key of the block that each one feeds


def run_recipe(store: Store, blocks: Sequence[Block]) -> None:
    """Read the files of some blocks once, and write and finish every one of those blocks."""
    by_file: dict[str, Feeds] = defaultdict(dict)
    for block in blocks:
        check_repeats(block.record)
        for part in block.record.parts:
            by_file[part.url][part] = block.key
    urls = sorted(by_file, key=lambda url: min(part.slots[0] for part in by_file[url]))
    pattern = FilePattern(lambda file: file, ConcatDim("file", urls), file_type="unknown")
    # Beam's default runner would download a binary, and its default options parse sys.argv.
    with beam.Pipeline(runner=FnApiRunner(), options=PipelineOptions([])) as pipeline:
        _ = (
            pipeline
            | beam.Create(list(pattern.items()), reshuffle=False)
            | OpenWithXarray(
                pattern.file_type, xarray_open_kwargs={"engine": AnyFormat, "cache": False}
            )
            | beam.ParDo(WriteBlocks(store, blocks, [by_file[url] for url in urls]))
        )


class WriteBlocks(beam.DoFn):
    """The sink, which normalises each file as it writes it.

    Maps do not pass through Beam, which would pickle them to measure their size. A recipe is one
    bundle; if it were split, the writers would refuse to finish.
    """

    def __init__(self, store: Store, blocks: Sequence[Block], feeds: Sequence[Feeds]) -> None:
        self.store, self.blocks, self.feeds = store, blocks, feeds

    def start_bundle(self) -> None:
        self.writers = {block.key: BlockWriter(self.store, block) for block in self.blocks}

    def process(self, element: tuple[Index, xr.Dataset], *args: Any, **kwargs: Any) -> None:
        index, dataset = element
        (position,) = index.values()
        keys = self.feeds[position.value]
        with dataset:
            for part, slab, maps in read_slabs(dataset, list(keys)):
                self.writers[keys[part]].add(slab.slots, maps)

    def finish_bundle(self) -> None:
        for writer in self.writers.values():
            writer.finish()
