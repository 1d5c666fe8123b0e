import re

import click
import pytest

from bundler.cli import main
from bundler.cli.option_groups import SHARED_GROUPS, grouped
from tests.support.commands import run

COMMANDS = {name: command for name, command in main.commands.items() if name != "runner"}
COMMANDS["runner build"] = main.commands["runner"].commands["build"]


def flags_of(command):
    return {flag for option in command.params for flag in option.opts if flag.startswith("--")}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_shown_once_in_a_group_and_the_common_ones_first(name):
    text = run(*name.split(), "--help").stdout
    titles = re.findall(r"^(\w.*):$", text, re.MULTILINE)
    assert titles[0] == "Common options"
    assert "Other options" not in titles
    shown = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text.partition(titles[0])[2], re.MULTILINE)
    assert sorted(shown) == sorted({"--help", *flags_of(COMMANDS[name])})


def test_groups_list_only_flags_that_exist():
    for command in COMMANDS.values():
        assert set(" ".join(command.groups.values()).split()) <= flags_of(command)
    every = {"--help"}.union(*map(flags_of, COMMANDS.values()))
    assert set(" ".join(SHARED_GROUPS.values()).split()) <= every


def test_an_option_that_no_group_lists_is_still_shown():
    new, known = click.Option(["--new"]), click.Option(["-o", "--output"])
    assert grouped([new, known], {"Mine": "--output"}) == {"Mine": [known], "Other options": [new]}


def test_commands_are_listed_in_the_order_of_the_work_each_with_a_whole_sentence():
    rows = run("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [row.split()[0] for row in rows[:5]] == ["export", "add", "convert", "inspect", "verify"]
    assert [row for row in rows if row.endswith("...")] == []
