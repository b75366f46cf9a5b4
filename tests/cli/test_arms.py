"""`banditd arms`."""

import gzip
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from banditd.offline.catalogue.base import Flags
from banditd.offline.catalogue.reader import read_catalogue
from banditd.offline.catalogue.upload import Upload
from banditd.records.errors import BanditdError, Invalid, NotFound
from banditd.records.limits import Limits
from support.calls import ARMS, Bandit, ok
from support.examples import examples
from support.logs import command
from support.service import ListeningService


@pytest.fixture(scope="module")
def shared_service(module_location):
    with ListeningService(module_location) as running:
        yield running


@pytest.fixture
def file(tmp_path):
    def write(text):
        path = tmp_path / "arms"
        path.write_text(text, "utf-8")
        return path

    return write


@pytest.fixture
def small_calls(monkeypatch):
    monkeypatch.setenv("BANDITD_MAX_BATCH_ITEMS", "2")


def read(path, **flags):
    return [json.loads(item.encoded) for item in read_catalogue(path, Flags(**flags), Limits()).items.values()]


def load(bandit, path, *flags):
    return command("arms", bandit.name, path, "--url", bandit.server.url, *flags)


def listed(bandit):
    arms = ok(bandit.server.http.get(f"{bandit.path}/arms", params={"limit": 1000}))["arms"]
    for arm in arms:
        del arm["resting"]
    return {arm.pop("id"): {name: value for name, value in arm.items() if value is not None} for arm in arms}


def test_every_kind_of_file_gives_the_same_arms(file, tmp_path):
    ends = datetime(2099, 1, 31, 18, tzinfo=UTC)
    flat = {"id": "007", "title": "Boots", "price": 39.5, "value": 4, "enabled": False, "ends": ends.isoformat()}
    arm = {name: flat[name] for name in ("id", "value", "enabled", "ends")} | {
        "features": {"title": "Boots", "price": 39.5},
        "budget": {"limit": 100, "per": "day"},
        "when": {"country": ["FR", "BE"]},
    }
    flat |= {"budget": 100, "budget_per": "day", "when.country": "FR|BE"}
    saved = (
        "\ufeffOur items\r\n\r\nID;title;price;Value;Enabled;Ends;Budget limit;Budget per;when.country\r\n"
        "007;Boots;39,5;4;NO;2099-01-31 18:00Z;100;Day;FR | BE\r\n"
    )
    for text in json.dumps(arm), json.dumps(flat), ",".join(flat) + "\n" + ",".join(map(str, flat.values())), saved:
        assert read(file(text)) == [arm]
    path = tmp_path / "other"
    for row in flat, arm:
        pq.write_table(pa.Table.from_pylist([row | {"ends": ends}]), path)
        assert read(path) == [arm]
    path.write_bytes(gzip.compress(saved.encode()))
    assert read(path) == [arm]


def test_ids_stay_as_they_are_written(file):
    ids = ["007", "7", "7.0", "NA", "TRUE", "true", "null"]
    assert read(file("\n".join(["sku", *ids])), id="sku") == [{"id": each} for each in ids]


def test_flags_say_what_is_a_feature(file):
    path = file("id,zip,value,debug_a,size\na,01234,high,x,1.500\n")
    features = {"zip": "01234", "value": "high", "size": 1500}
    assert read(path, ignore=["debug_*"], categorical=["zip,value"], decimal=",") == [{"id": "a", "features": features}]
    path = file('{"sku": 7, "tags": ["x"], "debug_a": 1}')
    assert read(path, id="sku", ignore=["debug_*"]) == [{"id": 7, "features": {"tags": ["x"]}}]


def test_features_and_conditions_may_be_json_in_a_cell(file):
    path = file('id\tfeatures\twhen\na\t{"tags": ["x"]}\t{"age": [7]}\n')
    assert read(path) == [{"id": "a", "features": {"tags": ["x"]}, "when": {"age": [7]}}]


def test_a_day_is_included_whole_in_its_time_zone(file):
    (arm,) = read(file("id,starts,ends\na,2027-03-27,2027-03-28\n"), zone=ZoneInfo("Europe/Paris"))
    assert (arm["starts"], arm["ends"]) == ("2027-03-27T00:00:00+01:00", "2027-03-29T00:00:00+02:00")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,value\na,1\nb,$2\n", r"line 3, arm 'b': '\$2' in column 'value' is not a plain number"),
        ("id,min_share\na,20\n", "line 2, arm 'a': .*min_share"),
        ("id\na\nb\na\n", "line 4, arm 'a': line 2 has the same id"),
        ('{"id": 7}\n{"id": "7"}', "line 2, arm '7': line 1 has the same id"),
        ("id,value\n,1\n", "line 2: .* missing id"),
        ("id\n4.00638E+12\n", "line 2: .* a spreadsheet has rounded"),
        (f"id\n{'x' * 257}\n", "line 2, .*max_id_length"),
        ("id,ends\na,2027-01-31\n", "line 2, arm 'a': .* no time zone.*--timezone"),
        ("id,ends\na,01/02/2027\n", "line 2, arm 'a': '01/02/2027' in column 'ends' .* Pass --dates"),
        ("id,ends\na,soon\n", "line 2, arm 'a': 'soon' in column 'ends' is not a time"),
        ("id,title,price\na,Boot,1\na,Hat,\n", "line 3, arm 'a': line 2 has the same id"),
        ("id,title,value\na,Boot,1\na,,2\n", "line 3, arm 'a': line 2 has the same id"),
        ("id,enabled\na,maybe\n", "line 2, arm 'a': 'maybe' in 'enabled'"),
        ("id,when\na,FR\n", "line 2, arm 'a': 'FR' in 'when' is not JSON"),
        ('id,when.country\na,"FR,BE"\n', "line 2, arm 'a': .* one value or several"),
        ("id,when.country\na,NA\n", r"""line 2, arm 'a': .* Write \["NA"\]"""),
        *(
            (f"id,{rule}\na,#N/A\n", "line 2, arm 'a': .* a spreadsheet's error")
            for rule in ("enabled", "ends", "budget", "when.country")
        ),
        ("id,budget_per\na,day\n", "'budget_per' needs 'budget'"),
        ("id,cost,Cost\na,1,2\n", "'cost' and 'Cost' both give cost"),
        ("id,when,when.country\na,,FR\n", "both give when"),
        ("id,value\n", "no rows"),
        ("id,budget\na,1\nb,2\nTotal,3\n", "line 4, arm 'Total': .* row of totals"),
        ('# Our items\n{"id": "a"}', "line 1: not one whole JSON object"),
        ('{"id": "a", "features": {}, "vlaue": 2}', "line 1, arm 'a': Unknown field 'vlaue'"),
        ('{"id": "a"}\n{"id": "b"', "line 2: not one whole JSON object"),
        ('{"sku": "a"}', "line 1: no 'id' among 'sku'"),
        ('[{"id": "a"}]', "one JSON list"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(file, text, message):
    with pytest.raises(Invalid, match=message):
        read(file(text))


def test_the_documented_files_load(bandit, file):
    (table,), (lines,) = (examples("files.md", kind, bandit.server) for kind in ("csv", "json"))
    result = load(bandit, file(table), "--sync")
    assert result.stdout == f"{bandit.name}: 2 added, 0 changed, 3 removed, 2 in all.\n"
    assert "Rules: 'value', 'min_share', 'budget', 'budget_per', 'ends', 'when.country'\n" in result.stderr
    boots = listed(bandit)["007"]
    assert (boots["features"], boots["when"]) == ({"title": "Rain boots", "price": 39.5}, {"country": ["FR", "BE"]})
    assert (boots["value"], boots["min_share"], boots["budget"]["limit"]) == (4, 0.2, 10000)
    load(bandit, file(lines))
    assert listed(bandit)["008"]["value"] == 2


def test_an_empty_cell_clears_its_rule_and_the_rest_is_left_alone(bandit, file):
    load(bandit, file("id,size,value,cost,budget,budget_per,when.country\na,3,4,0.5,10,day,FR\n"))
    load(bandit, file("id,cost,budget,budget_per,when.country\na,,,day,\n"))
    arms = listed(bandit)
    assert (arms["a"], sorted(arms)) == ({"features": {"size": 3}, "value": 4}, sorted(["a", *ARMS]))


def test_a_condition_from_a_cell_matches_numbers_and_booleans(bandit, file):
    load(bandit, file("id,when.tier,when.member\nspecial,1|2,TRUE\nplain,,\n"), "--sync")
    bandit.server.learn()
    for tier, offered in (2, ["plain", "special"]), (3, ["plain"]):
        assert sorted(bandit.decide({"tier": tier, "member": True}, explain=True)["probabilities"]) == offered


def test_what_the_server_lists_loads_back(bandit, file):
    load(bandit, file("id,size,value,budget,budget_per\na,3,4,10,day\n"))
    lines = map(json.dumps, ok(bandit.server.http.get(f"{bandit.path}/arms"))["arms"])
    copy = Bandit(bandit.server).put(arms=[])
    load(copy, file("\n".join(lines)))
    assert listed(copy) == listed(bandit)


def test_a_sync_takes_many_calls_and_pages(bandit, file):
    load(bandit, file("id\n" + "\n".join(f"a&{number}" for number in range(2500))))
    result = load(bandit, file("id\na&7\nnew\n"), "--sync")
    assert "1 added" in result.stdout
    assert "2,502 removed, 2 in all" in result.stdout
    assert list(listed(bandit)) == ["a&7", "new"]


def test_a_sync_keeps_what_another_adds_meanwhile(bandit, file, monkeypatch):
    send = Upload.send

    def send_after_another(*arguments):
        ok(bandit.server.http.patch(f"{bandit.path}/arms", json={"upsert": ["theirs"]}))
        return send(*arguments)

    monkeypatch.setattr(Upload, "send", send_after_another)
    load(bandit, file("id\nours\n"), "--sync")
    assert list(listed(bandit)) == ["ours", "theirs"]


def test_a_sync_knows_a_numeric_id_by_its_text(bandit, file):
    load(bandit.put(arms=[7, 8]), file("id,value\n7,2\n"), "--sync")
    assert [(str(key), arm["value"]) for key, arm in listed(bandit).items()] == [("7", 2)]


def test_a_minimum_share_moves_between_arms_that_are_far_apart_in_the_file(bandit, file, small_calls):
    load(bandit, file("id,min_share\nold,0.8\n"))
    load(bandit, file("id,min_share\nnew,0.8\na,\nb,\nc,\n"), "--sync")
    assert listed(bandit) == {"a": {}, "b": {}, "c": {}, "new": {"min_share": 0.8}}


def test_a_refusal_by_the_server_names_the_line_and_changes_nothing(bandit, file, small_calls):
    load(bandit, file("id,starts\nlate,2099-01-01T00:00Z\n"))
    before = listed(bandit)
    with pytest.raises(BanditdError, match=r"line 5: .*'late'.* Nothing was changed"):
        load(bandit, file("id,ends\na,\nb,\nc,\nlate,2098-01-01T00:00Z\n"), "--sync")
    assert listed(bandit) == before


def test_a_dry_run_counts_and_changes_nothing(bandit, file):
    result = load(bandit, file("id,value\nred,2\nnew,1\n"), "--sync", "--dry-run")
    assert result.stdout == f"{bandit.name} would have 1 added, 1 changed, 2 removed.\n"
    assert listed(bandit) == {arm: {} for arm in ARMS}


def test_an_unknown_bandit_or_time_zone_is_explained(service, file):
    with pytest.raises(NotFound, match="Create it first"):
        load(Bandit(service), file("id\na\n"))
    with pytest.raises(Invalid, match="--timezone takes"):
        load(Bandit(service), file("id\na\n"), "--timezone", "Paris")


def test_an_empty_part_of_a_budget_is_cleared_and_one_with_no_column_is_kept(bandit, file):
    load(bandit, file("id,budget,budget_per,budget_of\na,500,day,spend\nb,500,day,spend\n"))
    load(bandit, file("id,budget,budget_per,budget_of\na,900,,\n"))
    load(bandit, file("id,budget\nb,900\n"))
    assert [listed(bandit)[id]["budget"] for id in "ab"] == [
        {"limit": 900, "per": "total", "of": "impressions"},
        {"limit": 900, "per": "day", "of": "spend"},
    ]


def test_a_campaign_is_a_rule_as_written_and_a_feature_too(bandit, file):
    rows = read(file("id,Campaign\na,007\nb,\n"), categorical=["Campaign"])
    assert [(row["campaign"], row["features"]) for row in rows] == [("007", {"Campaign": "007"}), (None, None)]
    assert read(file('{"id": "a", "campaign": 7.0}')) == [{"id": "a", "campaign": 7, "features": {"campaign": 7}}]
    assert read(file('{"id": "a", "campaign": ["x"]}')) == [{"id": "a", "features": {"campaign": ["x"]}}]
    assert read(file('{"id": "a", "campaign": "x", "features": {}}')) == [{"id": "a", "campaign": "x", "features": {}}]
    load(bandit, file("id,campaign,price\na,spring,1\nb,autumn,2\n"), "--sync")
    assert listed(bandit)["a"]["campaign"] == "spring"
    bandit.server.until(lambda: bandit.server.http.post("/decide", json=only_autumn(bandit)).json().get("arm") == "b")


def test_a_campaign_that_pandas_wrote_as_a_float_still_matches(file):
    assert [row["campaign"] for row in read(file("id,campaign\na,1042.0\nb,\nc,1.5\n"))] == ["1042", None, "1.5"]
    assert read(file("id\n1042.0\n007\n"), campaigns=True) == [{"id": "1042"}, {"id": "007"}]


def only_autumn(bandit):
    return {"bandit": bandit.name, "where": {"campaign": ["autumn"]}}


def test_a_file_paces_a_budget_up_to_the_end_that_the_server_holds_and_corrects_its_spend(bandit, file):
    paced = "id,budget,budget_of,budget_pace,set_spent\na,100,showings,yes,12\n"
    with pytest.raises(BanditdError, match=r'line 2.*give it "ends"'):
        load(bandit, file(paced))
    load(bandit, file("id,ends\na,2099-01-01T00:00:00Z\n"))
    load(bandit, file(paced))
    assert listed(bandit)["a"]["budget"].items() >= {"limit": 100, "of": "showings", "pace": True}.items()
    bandit.server.until(lambda: listed(bandit)["a"]["spent"] == 12)


def test_campaigns_load_sync_and_load_back(bandit, file, small_calls):
    def campaigns():
        return ok(bandit.server.http.get(f"{bandit.path}/campaigns"))["campaigns"]

    table = "id;Budget;Budget per;budget_of;Set spent\nspring;99,5;Month;usd;1,25\n007;3;;;\nold;;;;\n"
    load(bandit, file(table), "--campaigns")
    bandit.server.until(lambda: [each["spent"] for each in campaigns()] == [0, None, 1.25])
    kept = [each for each in campaigns() if each["id"] != "old"]
    assert kept[1]["budget"] == {"limit": 99.5, "per": "month", "of": "usd"}
    load(bandit, file("\n".join(map(json.dumps, kept))), "--campaigns", "--sync")
    assert (campaigns(), set(listed(bandit))) == (kept, set(ARMS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,budjet\na,1\n", "'budjet' is not a field of a campaign"),
        ('{"id": "a", "value": 1}', "line 1, campaign 'a': 'value' is not a field of a campaign"),
        ("id,budget,budget_pace\na,1,even\n", "line 2, campaign 'a': 'even' in 'budget_pace' is not true"),
    ],
)
def test_a_bad_file_of_campaigns_is_refused(file, text, message):
    with pytest.raises(Invalid, match=message):
        read(file(text), campaigns=True)
