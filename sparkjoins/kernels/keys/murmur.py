"""MurmurHash3 over key hashes, from the executor's mmh3 or else the copy that was shipped."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import module_from_spec, spec_from_file_location
from itertools import chain, repeat
from pathlib import Path
from struct import Struct
from types import ModuleType

from sparkjoins.errors import JoinError

# Under its own name the shipped file would shadow a working install with a foreign build.
SHIPPED_STEM = "sparkjoins_mmh3"
DIGEST_BYTES = 16

_pack = Struct("<q").pack


@lru_cache(maxsize=1)
def load_mmh3() -> ModuleType:
    try:
        import mmh3
    except ImportError:
        return _shipped_mmh3()
    return mmh3


def _shipped_mmh3() -> ModuleType:
    problem = "the driver's build is for another platform"
    for path in chain.from_iterable(Path(it).glob(f"{SHIPPED_STEM}*") for it in sys.path):
        is_ours = "".join(path.suffixes) in EXTENSION_SUFFIXES
        spec = spec_from_file_location("mmh3", path) if is_ours else None
        if spec and spec.loader:
            try:
                module = module_from_spec(spec)
                spec.loader.exec_module(module)
                return module
            except ImportError as error:
                problem = f"the driver's build does not load here ({error})"
    raise JoinError(
        f"This executor's Python lacks mmh3, and {problem}. "
        f"Install it on every executor: {sys.executable} -m pip install mmh3"
    )


def digests(hashes: Iterable[int], seed: int = 0) -> bytes:
    """DIGEST_BYTES well-mixed bytes for each hash, end to end."""
    return b"".join(map(load_mmh3().hash_bytes, map(_pack, hashes), repeat(seed)))
