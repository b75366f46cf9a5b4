"""The lists of error codes and finding codes agree with the code that gives them."""

import ast
from pathlib import Path

import pytest

import banditd
from banditd.api.error_codes import ERROR_CODES
from banditd.api.errors import http_status
from banditd.records import errors
from banditd.service.insight.finding_codes import FINDING_CODES
from banditd.service.insight.findings import Finding
from banditd.store.base import Full

PACKAGE = Path(banditd.__file__).parent
SERVER_SIDE = ("api", "server", "service", "engine", "store", "policies", "features", "records")
# Every use of the first two names a code of its own, and OFREP puts its own code in place of the third.
NEVER_SENT = {"error", "not_found", "targeting_key_missing"}


def nodes_in(*folders):
    for folder in folders:
        for path in (PACKAGE / folder).rglob("*.py"):
            yield from ast.walk(ast.parse(path.read_text("utf-8")))


def family_of(kind):
    return [kind, *(member for child in kind.__subclasses__() for member in family_of(child))]


@pytest.mark.slow
def test_every_error_that_the_server_makes_is_listed_with_its_status():
    kinds = {kind.__name__: kind for kind in family_of(errors.BanditdError)}
    made = {(kind.code, http_status(Exception.__new__(kind))) for kind in kinds.values()}
    assert (Full.code, 503) in made
    # A route turns this one into an `Invalid` of the same code.
    made = made - {(errors.NewerFormat.code, 500)}
    answered_directly = {"unknown_route"}
    for node in nodes_in(*SERVER_SIDE):
        match node:
            case ast.Call(func=ast.Name(id=name), args=[_, ast.Constant(value=str(code))]) if name in kinds:
                made.add((code, http_status(kinds[name]("", code))))
            case ast.Call(func=ast.Attribute(attr="_refuse"), args=[ast.Constant(status), ast.Constant(code), _]):
                made.add((code, status))
            case ast.Call(func=ast.Name(id="error_body"), args=[ast.Constant(value=code), _]):
                answered_directly.add(code)
    sent = {(code, status) for code, status in made if code not in NEVER_SENT}
    assert sent - {(code, error.status) for code, error in ERROR_CODES.items()} == set()
    assert {code for code, _ in sent} | answered_directly == ERROR_CODES.keys()


def test_the_listed_findings_are_those_that_can_show():
    given = set()
    for node in nodes_in("service/insight", "service/rollout"):
        match node:
            case ast.Yield(value=ast.Tuple(elts=[ast.Constant(value=str(code)), _])):
                given.add(code)
    assert given == FINDING_CODES.keys()
    with pytest.raises(ValueError, match="FINDING_CODES"):
        Finding(code="unlisted", message="")
