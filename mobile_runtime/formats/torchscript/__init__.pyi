# The door: what `bundler` may import from here.
from .info import FLATBUFFER, TORCHSCRIPT, ScriptInfo
from .numbering import MANGLE, renumbered
from .pickles import GETS, MARKED, PUTS, TAKEN, TUPLES, instructions, plain_value, take
from .plain_operators import plain_copy
from .source import (
    DEFINITION,
    METHOD,
    QUALIFIED_NAME,
    STRING,
    method_spans,
    result_types,
    type_resolver,
)
from .versions import NEWEST_ZIP, SAMPLES, oldest_release, release_text
from .zip_end import MAX_16, MAX_32, ZIP64_VERSION, ZipEnd
from .zipped import DEBUG_RECORD, ZipContainer

__all__ = [
    "DEBUG_RECORD",
    "DEFINITION",
    "FLATBUFFER",
    "GETS",
    "MANGLE",
    "MARKED",
    "MAX_16",
    "MAX_32",
    "METHOD",
    "NEWEST_ZIP",
    "PUTS",
    "QUALIFIED_NAME",
    "SAMPLES",
    "STRING",
    "TAKEN",
    "TORCHSCRIPT",
    "TUPLES",
    "ZIP64_VERSION",
    "ScriptInfo",
    "ZipContainer",
    "ZipEnd",
    "instructions",
    "method_spans",
    "oldest_release",
    "plain_copy",
    "plain_value",
    "release_text",
    "renumbered",
    "result_types",
    "take",
    "type_resolver",
]
