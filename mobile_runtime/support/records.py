"""The base of every result."""

import msgspec

from inflaters.errors import InvalidValueError


class Record(msgspec.Struct, frozen=True, kw_only=True):
    def to_json(self) -> str:
        try:
            return msgspec.json.format(msgspec.json.encode(self)).decode()
        except UnicodeEncodeError as error:
            raise InvalidValueError(
                f"JSON cannot hold the name {error.object!a}, as it is not Unicode. Rename it."
            ) from error
