"""The row types that a type checker sees for each `how`, written once for all the joins."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Literal, Union

Inner = Literal["inner"]
Left = Literal["left", "left_outer", "leftouter"]
Right = Literal["right", "right_outer", "rightouter"]
Full = Literal["full", "outer", "full_outer", "fullouter"]
Bare = Literal["semi", "anti", "left_semi", "left_anti", "leftsemi", "leftanti"]
How = Literal[Inner, Left, Right, Full, Bare]
Validate = Literal[
    "1:1", "m:1", "1:m", "m:m", "one_to_one", "many_to_one", "one_to_many", "many_to_many"
]
Where = Callable[[Any, Any], Any]
Size = Union[int, str]

if TYPE_CHECKING:
    from sparkjoins.api.overloads import with_row_types
else:

    def with_row_types(call):
        return call
