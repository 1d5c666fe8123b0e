"""Writes a report as JUnit XML: a suite for each model, and a test for each thing checked."""

import collections
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from bundler.reports.layout import Case, View
from bundler.support.text import printable
from mobile_runtime.verdicts import Outcome, worst

_TAGS: dict[Outcome, str] = {"error": "error", "failed": "failure", "partial": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error"}


def as_junit(view: View) -> str:
    """Return the XML. Control characters are escaped, as XML cannot hold most of them."""
    root = Element("testsuites", name="model-bundler")
    root.extend(_suite(model) for model in view.models)
    _count(root, _COUNTS)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}'


def _suite(view: View) -> Element:
    suite, by_name = Element("testsuite", name=printable(view.title)), collections.defaultdict(list)
    for case in view.cases:
        by_name[case.name].append(case)
    for name, cases in by_name.items():
        test = SubElement(suite, "testcase", classname=printable(view.title), name=printable(name))
        _describe(test, cases)
    if view.remarks:
        SubElement(suite, "system-out").text = "\n".join(map(printable, view.remarks))
    _count(suite, _COUNTS | {"skipped": "skipped"})
    return suite


def _describe(test: Element, cases: Sequence[Case]) -> None:
    outcome = worst(case.outcome for case in cases)
    lines = [
        printable(": ".join(filter(None, [case.kind, case.message])))
        for case in sorted(cases, key=lambda case: case.outcome != outcome)
    ]
    if outcome in _TAGS:
        SubElement(test, _TAGS[outcome], message=lines[0]).text = "\n".join(lines)
    elif any(lines):
        SubElement(test, "system-out").text = "\n".join(lines)


def _count(parent: Element, tags: dict[str, str]) -> None:
    for attribute, tag in tags.items():
        parent.set(attribute, str(len(parent.findall(f".//{tag}"))))
