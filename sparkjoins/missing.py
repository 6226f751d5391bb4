"""The sentinel for the absent side of an outer join."""

from __future__ import annotations


class _Missing:
    """Falsy, and the same object after pickling, so `w is sj.MISSING` holds everywhere."""

    # Saved layouts refer to it by its public name, which never moves.
    __module__ = "sparkjoins"

    def __reduce__(self) -> str:
        return "MISSING"

    def __repr__(self) -> str:
        return "MISSING"

    def __hash__(self) -> int:
        return 0x5A15_51B6  # the default is an address, which differs between workers

    def __bool__(self) -> bool:
        return False


MISSING = _Missing()
