"""Saving a range layout, and loading it in a later application.

Each save writes its parts to a new subfolder, and then a manifest under a new name. Until that
rename nothing of an existing layout has changed, and no file is ever written twice.
"""

from __future__ import annotations

import json
import os
import pickle
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from pyspark import RDD, SparkContext

from sparkjoins.api.inputs import open_inputs
from sparkjoins.api.options import Options, public
from sparkjoins.errors import ArgumentError, LayoutError
from sparkjoins.execution.inputs import remember
from sparkjoins.execution.jobs import Jobs
from sparkjoins.execution.partitioners import partitioner_of
from sparkjoins.kernels.joins.mergejoin import sort_by_key
from sparkjoins.kernels.keys.ordering import needs_exact_rank
from sparkjoins.kernels.rows.batch import rebatched
from sparkjoins.kernels.rows.columns import collector_paused
from sparkjoins.kernels.rows.spill import Scratch
from sparkjoins.kernels.task import Side, as_run
from sparkjoins.layouts import ranges as layouts
from sparkjoins.layouts.format import Manifest, dumps, generations, loads, manifest_name
from sparkjoins.layouts.ranges import RangePartitioner
from sparkjoins.planning.properties import Partitioning, Properties, Ranges
from sparkjoins.planning.statistics import Statistics
from sparkjoins.spark import graph, internals
from sparkjoins.spark.filesystem import Folder
from sparkjoins.spark.probe import require_internals
from sparkjoins.spark.shipping import ship

_HEADER, _ROWS, _TRAILER = 0, 1, 2
_KEY_CLASS, _VALUE_CLASS = "org.apache.hadoop.io.IntWritable", "org.apache.hadoop.io.BytesWritable"
_KEYS_LOOKED_AT = 1000
_DATA_FOLDER = re.compile(r"data-[0-9a-f]{32}")


@public
def save(
    laid_out: RDD[Any],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    memory_limit: int | str | None = None,
) -> None:
    """Write a range-partitioned RDD to a folder. Runs one job; restores any lost order."""
    executor = open_inputs([laid_out], Options.of(locals()))
    # Where a join gave up its layout, laying the rows out again names the key that is to blame.
    ranges = executor.scans[0].properties.ranges or executor.scans[0].properties.former_ranges
    if ranges is None:
        raise ArgumentError(
            "sj.save needs an RDD in a range layout. Make one with "
            "sj.RangePartitioner.fit(rdd).partition(rdd); map and flatMap drop a layout."
        )
    folder = _folder(laid_out.context, path)
    before = list(folder.sizes())
    saved = generations(before)
    _require_free(folder, before, bool(saved), overwrite)

    data = f"data-{uuid.uuid4().hex}"
    blocks = layouts.laid_out(ranges, executor, partial(_pickled_rows, ranges), has_rows=False)
    try:
        with executor.jobs.job("save a layout"):
            _part_records(data, blocks).saveAsNewAPIHadoopFile(
                folder.url(data),
                "org.apache.hadoop.mapreduce.lib.output.SequenceFileOutputFormat",
                _KEY_CLASS,
                _VALUE_CLASS,
                conf={"mapreduce.output.fileoutputformat.compress": "false"},
            )
        parts = [part for part in folder.sizes(data).items() if part[0].startswith("part-")]
        parts.sort(key=lambda part: (len(part[0]), part[0]))
        if len(parts) != ranges.num_partitions:
            raise LayoutError(
                f"The driver sees {len(parts)} of {ranges.num_partitions} parts in "
                f"{folder.url(data)}. Save to a file system that the whole cluster shares."
            )
        folder.write(f"{data}/_manifest", Manifest(data, parts, ranges.bounds).to_bytes())
        is_first = folder.rename(f"{data}/_manifest", manifest_name(max(saved, default=0) + 1))
        if not is_first:
            raise LayoutError(f"Another save to {folder.url()} finished first.")
    except BaseException:
        # An interrupt can land just after the rename, and then these parts are the layout.
        if not _is_published(folder, data):
            folder.delete(data)
        raise
    for name in [*map(manifest_name, saved), *filter(_DATA_FOLDER.fullmatch, before)]:
        folder.delete(name)


def _folder(sc: SparkContext, path: str | os.PathLike[str]) -> Folder:
    folder = Folder(sc, os.fspath(path))
    if folder.has_colon:
        raise LayoutError(
            f"Hadoop cannot read files under a path with a colon in it, as in {folder.url()}. "
            "Use another name; a layout's folder may be moved or renamed."
        )
    return folder


def _is_published(folder: Folder, data: str) -> bool:
    manifests = map(manifest_name, generations(folder.sizes()))
    return any(data.encode() in folder.read(name) for name in manifests)


def _require_free(folder: Folder, names: Sequence[str], is_layout: bool, overwrite: bool) -> None:
    if is_layout and not overwrite:
        raise LayoutError(
            f"{folder.url()} already holds a layout. Pass overwrite=True to replace it."
        )
    if not is_layout and not all(map(_DATA_FOLDER.fullmatch, names)):
        raise LayoutError(
            f"{folder.url()} already exists and is not a saved layout, so it is left alone. "
            "Choose a new or empty folder."
        )


def _pickled_rows(
    ranges: Ranges, sides: Sequence[Side], role: None, scratch: Scratch
) -> Iterator[list[bytes]]:
    for batch in rebatched(
        sort_by_key(as_run(sides[0], scratch), scratch), scratch.chunk_bytes // 2
    ):
        for key in batch.keys[:1]:
            ranges(key)  # refuses keys that sort among themselves, but not with the bounds
        yield [dumps((batch.keys, batch.values))]


def _part_records(data: str, blocks: RDD[bytes]) -> RDD[tuple[int, bytes]]:
    """Spark takes the first record to learn its types, and kills any worker that it started.

    So the headers come from the JVM, and no worker starts until the parts are written.
    """
    headers = [pickle.dumps([_header(data, at)]) for at in range(blocks.getNumPartitions())]
    rest = internals.raw_output(blocks.mapPartitions(_rows_and_trailer))
    return internals.as_pickles(graph.zipped([graph.one_each(blocks.context, headers), rest]))


def _header(data: str, index: int) -> tuple[int, bytes]:
    return _HEADER, json.dumps({"data": data, "part": index}).encode()


def _rows_and_trailer(blocks: Iterable[bytes]) -> Iterator[bytes]:
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
        yield pickle.dumps([(_ROWS, block)])
    yield pickle.dumps([(_TRAILER, json.dumps({"crc32": checksum}).encode())])


def load(sc: SparkContext, path: str | os.PathLike[str]) -> RDD[Any]:
    """The saved pairs, in their layout. Loading unpickles: trust the source as you would code.

    Checks every part's length now, and its identity and checksum as it is read. Spark runs one
    small job here, to look at the first record.
    """
    if not isinstance(sc, SparkContext):
        raise ArgumentError(
            f"sj.load takes a SparkContext and a path, not a {type(sc).__name__}. From a "
            "SparkSession, pass spark.sparkContext."
        )
    require_internals(sc)
    ship(sc)
    folder = _folder(sc, path)
    manifest = _read_manifest(folder)
    urls = [folder.url(f"{manifest.data}/{name}") for name, _ in manifest.parts]
    found = folder.sizes(manifest.data)
    for url, (name, size) in zip(urls, manifest.parts):
        if name not in found:
            raise LayoutError(f"The layout's part {url} is missing.")
        if found[name] != size:
            raise LayoutError(
                f"The layout's part {url} is truncated or foreign: it has {found[name]} bytes, "
                f"and {size} were saved."
            )
    try:
        with Jobs(sc).job("open a layout"):
            records = _open_parts(sc, urls, folder.reading_settings)
    except Exception as error:
        raise LayoutError(f"The layout's part {urls[0]} cannot be read: {error}") from error
    graph.reading_missing_files_as_empty(records)
    read = partial(_read_part, manifest.data, urls)
    ranges = RangePartitioner(manifest.bounds)
    rows = graph.labelled(
        records, partitioner_of(Partitioning.by_ranges(ranges))
    ).mapPartitionsWithIndex(
        lambda index, part: chain.from_iterable(read(index, part)), preservesPartitioning=True
    )
    if not manifest.is_exact and _order_may_differ(manifest, rows):
        return ranges.partition(rows.map(tuple))
    size = sum(size for _, size in manifest.parts)
    return remember(rows, Properties(len(urls), saved_bytes=size), Statistics.of_stored(size))


def _order_may_differ(manifest: Manifest, rows: RDD[Any]) -> bool:
    """Release 0.1 left the order of keys to NumPy's rounding and to wall clocks."""
    with Jobs(rows.context).job("look at a layout's keys"):
        return any(map(needs_exact_rank, [*manifest.bounds, *rows.keys().take(_KEYS_LOOKED_AT)]))


def _read_manifest(folder: Folder) -> Manifest:
    saved = generations(folder.sizes())
    if not saved:
        raise LayoutError(
            f"{folder.url()} has no manifest-N.json: it is not a saved layout, or its save did "
            "not finish."
        )
    name = manifest_name(saved[-1])
    return Manifest.from_bytes(folder.read(name), folder.url(name))


def _open_parts(sc: SparkContext, urls: Sequence[str], settings: dict[str, str]) -> RDD[Any]:
    """One partition for each file, in this order."""
    # Hadoop reads each path as a glob, from a list that has escapes of its own.
    literals = [re.sub(r"([\\*?\[\]{}])", r"\\\1", url) for url in urls]
    listed = ",".join(re.sub(r"([\\,])", r"\\\1", literal) for literal in literals)
    option = "mapreduce.input.fileinputformat"
    return sc.newAPIHadoopRDD(
        "org.apache.hadoop.mapreduce.lib.input.SequenceFileInputFormat",
        _KEY_CLASS,
        _VALUE_CLASS,
        conf={
            **settings,
            f"{option}.inputdir": listed,
            f"{option}.split.minsize": str(1 << 62),
            f"{option}.list-status.num-threads": "1",
        },
        batchSize=1,
    )


def _read_part(
    data: str, urls: Sequence[str], index: int, records: Iterable[tuple[int, bytes]]
) -> Iterator[Iterable[tuple[Any, Any]]]:
    records = iter(records)
    header = next(records, None)
    if header is None:
        raise LayoutError(
            f"{urls[index]} is gone: the layout has been overwritten or removed since it was "
            "loaded. Call sj.load again."
        )
    if header != _header(data, index):
        raise LayoutError(
            f"{urls[index]} is foreign: it was not saved as this part of this layout."
        )
    checksum, saved = 0, None
    for kind, payload in records:
        if kind == _TRAILER:
            saved = json.loads(payload)["crc32"]
            continue
        checksum = zlib.crc32(payload, checksum)
        try:
            with collector_paused():
                keys, values = loads(payload)
        except Exception as error:
            raise LayoutError(f"The rows of {urls[index]} do not unpickle: {error!r}") from error
        yield zip(keys, values)
    if saved != checksum:
        raise LayoutError(f"The layout's part {urls[index]} is truncated or damaged.")
