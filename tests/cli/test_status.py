from support.canned_server import canned_server
from support.logs import command


def test_a_key_that_sees_no_bandit_is_not_told_that_all_is_well():
    with canned_server(lambda *_: (200, b'{"bandits": []}')) as url:
        text = command("status", "--url", url).stdout
    assert "No bandit on this server matches the key" in text and "No findings" not in text
