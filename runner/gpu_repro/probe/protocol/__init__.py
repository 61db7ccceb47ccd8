"""Everything that the host and the probe exchange. It is the only part of the probe that the host imports.

`settings` goes from the host to the probe. `record` and `events` are what the probe writes back.
"""

import enum


class StrEnum(str, enum.Enum):
    """An enum whose members are strings, in text and in JSON. Python 3.10 has no `enum.StrEnum`."""

    def __str__(self) -> str:
        return str(self.value)
