"""Several files as one input of a fuzzer, without the checksums that would stop any mutation.

libFuzzer keeps only the seeds that cover new code. So each seed has all of its files: seeds that
each replaced one file with its own content would all count as the same.
"""

from tests.support.archives import rezipped

_SEPARATOR = b"\n#=#\n"


def joined(contents):
    return _SEPARATOR.join(contents)


def split(names, data):
    """Return the content of each name. Those beyond the end of `data` are empty."""
    return dict.fromkeys(names, b"") | dict(zip(names, data.split(_SEPARATOR), strict=False))


def code_of(records):
    """Return an archive's source and pickles."""
    return {name: data for name, data in records.items() if name.endswith((".pkl", ".py"))}


def with_code(records, data):
    """Return a zip of the records, whose source and pickles are those joined in `data`."""
    return rezipped(records | split(code_of(records), data))
