"""What the tests of `add` share."""

from tests.support.commands import run

NOISE = "randn:1x3x9x9"


def refused(*arguments):
    message = run(*arguments, status=2).stderr
    assert 1 <= message.count("\n") <= 3, message
    return message
