"""`banditd arms` on the files that shops and ad teams have."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from banditd.offline.catalogue.base import Flags
from banditd.offline.catalogue.reader import read_catalogue
from banditd.records.errors import Invalid
from banditd.records.limits import Limits
from support.calls import ok
from support.logs import command
from support.service import ListeningService

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_service(module_location):
    with ListeningService(module_location) as running:
        yield running


@pytest.fixture
def load(bandit, tmp_path):
    """Syncs a text, and gives the warnings."""

    def warnings_of(text, *flags):
        (tmp_path / "arms").write_text(text, "utf-8")
        result = command("arms", bandit.name, tmp_path / "arms", "--url", bandit.server.url, "--sync", *flags)
        return [line for line in result.stderr.splitlines() if line.startswith("Warning")]

    return warnings_of


def listed(bandit, field="features"):
    return {arm["id"]: arm.get(field) for arm in ok(bandit.server.http.get(f"{bandit.path}/arms"))["arms"]}


def offered(bandit, context=None, **fields):
    bandit.server.learn()
    return sorted(bandit.decide(context, explain=True, **fields)["probabilities"])


def test_a_feed_keeps_its_quotes_and_its_prices(bandit, load):
    feed = 'id\ttitle\tprice\na\t"Go on\t3.00 EUR\nb\t"Red" cap\t4.50 EUR\nc\tTV 40"\t199.00 EUR\n'
    assert not load(feed)
    assert listed(bandit) == {
        "a": {"title": '"Go on', "price": 3},
        "b": {"title": '"Red" cap', "price": 4.5},
        "c": {"title": 'TV 40"', "price": 199},
    }
    assert offered(bandit, where={"price": {"max": 5}}) == ["a", "b"]


@pytest.mark.parametrize(
    "text",
    [
        'id,title,size\na,"Go on,1\nb,Cap,2\nc,TV 40",3\n',
        'id,title,size\na, "Go on, 1\nb, Cap, 2\nc, TV 40", 3\n',
        'title,id\n"Go on,a\nCap,b\nTV 40",c\n',
    ],
)
def test_a_sync_removes_nothing_if_a_quote_has_swallowed_an_arm(bandit, load, text):
    load("id\na\nb\nc\n")
    with pytest.raises(Invalid, match=r"line 2: a quote here closes only after .* Nothing was changed"):
        load(text)
    assert list(listed(bandit)) == ["a", "b", "c"]


def test_a_sync_takes_a_cell_whose_lines_only_look_like_rows(bandit, load):
    load("id\na\nb\n")
    load('id,sizes\na,"S,M\nL,XL"\n')
    assert listed(bandit) == {"a": {"sizes": "S,M\nL,XL"}}


@pytest.mark.parametrize(
    ("cell", "flags"),
    [
        ('"[""sun"",""sea""]"', ()),
        ("\"['sun', 'sea']\"", ()),
        ("sun|sea", ("--list", "Tags")),
        ('"sun, sea"', ("--list", "tags")),
    ],
)
def test_where_finds_an_item_of_a_list(bandit, load, cell, flags):
    assert not load(f"id,tags\na,{cell}\nb,\n", *flags)
    assert offered(bandit, where={"tags": ["sea"]}) == ["a"]


def test_a_product_with_variants_and_images_is_one_arm(bandit, load):
    export = (
        "Handle,Title,Body (HTML),Option1 Value,Variant Price,Image Src,Status\n"
        'sock,Sock,"<p>Warm, soft</p>\n<p>Wool</p>",One size,6.00,a.jpg,active\n'
        "sock,,,38,7.00,,\nsock,,,40,7.00,,\nsock,,,,,b.jpg,\n"
        "belt,Belt,,Long,20.00,c.jpg,active\n"
    )
    assert not load(export, "--id", "handle", "--ignore", "image*,status")
    assert listed(bandit) == {
        "sock": {
            "Title": "Sock",
            "Body (HTML)": "<p>Warm, soft</p>\n<p>Wool</p>",
            "Option1 Value": "One size",
            "Variant Price": 6,
        },
        "belt": {"Title": "Belt", "Option1 Value": "Long", "Variant Price": 20},
    }


def test_a_cost_beyond_any_reward_brings_a_warning(bandit, load):
    (warning,) = load("id,Cost\nbag,7\npin,0.2\n")
    assert "'cost' is beyond any reward in 1 of the arms, such as 'bag'" in warning
    assert not load("id,value,cost\nbag,30,7\n")
    assert not load("id,cost\nbag,8\n")
    assert not load("id,cost\nnew,8\n", "--numeric", "cost")
    assert (listed(bandit), listed(bandit, "cost")) == ({"new": {"cost": 8}}, {"new": None})
    bandit.put(reward_range=[0, 10])
    assert not load("id,cost\nbag,7\n")


@pytest.mark.parametrize(
    ("name", "cell", "rule"),
    [
        ("when_city", "Lyon", "when.city"),
        ("End Date", "2021-05-01", "ends"),
        ("expiresAt", "2021-05-01", "ends"),
        ("valid_from", "2021-05-01", "starts"),
        ("daily_budget", "50", "budget"),
        ("budjet", "50", "budget"),
        ("Status", "draft", "enabled"),
        ("availability", "out_of_stock", "enabled"),
    ],
)
def test_a_column_that_looks_like_a_rule_brings_a_warning(tmp_path, name, cell, rule):
    def warnings_of(text, **flags):
        (tmp_path / "arms").write_text(text)
        notes = read_catalogue(tmp_path / "arms", Flags(**flags), Limits()).source.notes()
        return [note for note in notes if note.startswith("Warning")]

    table = f"id,stars,{name}\nad,4,{cell}\n"
    for text in table, f'{{"id": "ad", "{name}": "{cell}"}}':
        (warning,) = warnings_of(text)
        assert f"'{name}' looks like a rule" in warning and f"name it '{rule}'" in warning
    assert not warnings_of(table, categorical=[name])


def test_a_condition_matches_what_a_spreadsheet_made_of_a_number_or_a_truth(bandit, load):
    load("id,when.floor,when.vip,when.app\nall,,,\nlow,3.0,,\nvip,,TRUE|FALSE,\nnew,,,1.10\n")
    for context, arms in [
        ({"floor": 3}, ["low"]),
        ({"floor": "3.0"}, ["low"]),
        ({"floor": 4}, []),
        ({"vip": False}, ["vip"]),
        ({"app": "1.10"}, ["new"]),
        ({"app": "1.1"}, []),
    ]:
        assert offered(bandit, context) == ["all", *arms]


def test_a_condition_takes_the_lists_that_a_feature_does(bandit, load):
    load("id,when.land,when.os\nad,\"['FR' 'BE']\",\"ios, web\"\n", "--list", "when.os")
    assert listed(bandit, "when") == {"ad": {"land": ["FR", "BE"], "os": ["ios", "web"]}}


def test_an_end_takes_the_times_that_events_do(bandit, load):
    ends = {"a": "30/01/2099", "b": "31 Jan 2099 00:00", "c": "2099-01-30 18:00:00 -0500", "d": "4073497200"}
    load("id,ends\n" + "".join(f"{arm},{time}\n" for arm, time in ends.items()), "--timezone", "Europe/Paris")
    moments = set(map(datetime.fromisoformat, listed(bandit, "ends").values()))
    assert moments == {datetime(2099, 1, 31, tzinfo=ZoneInfo("Europe/Paris"))}
