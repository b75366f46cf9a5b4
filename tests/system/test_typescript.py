"""The TypeScript client, packed and installed, against a real server: in Node, in Chromium, and from the docs."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from banditd import Client
from loadtest.load.ports import free_port
from support.browser import offline_page
from support.calls import ARMS, Bandit
from support.canned_server import canned_server, serving
from support.examples import ADMIN_KEY, API_KEY, KEYS, examples, keyed_server, run_shell
from support.lossy_proxy import lossy_proxy
from support.programs import require
from support.servers import clean_environment, eventually, paused

pytestmark = pytest.mark.slow
SOURCE = Path(__file__).parents[2] / "clients" / "typescript"
PROGRAMS = Path(__file__).parent / "programs"
INSTALL = ["install", "--no-audit", "--no-fund", "--prefer-offline"]
PRELUDE = """
import { Client, ServiceError, Unreachable } from "banditd-client";
const [url, settings] = JSON.parse(process.argv[1]);
const client = new Client(url, settings);
const failure = (call) => call.then(() => null, (error) => [error.name, error.code ?? error.message]);
"""
IMPORT_MAP = """<script type="importmap">{"imports": {
  "banditd-client": "/node_modules/banditd-client/dist/index.js",
  "banditd-client/browser": "/node_modules/banditd-client/dist/browser.js"}}</script>"""


def run(folder, program, *arguments):
    command = [require(program, "install Node 20 or later, with npm"), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's folder, with the packed client installed."""
    build, folder = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("project")
    shutil.copytree(SOURCE, build, ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz"), dirs_exist_ok=True)
    run(build, "npm", *INSTALL)
    run(build, "npm", "pack")
    (folder / "package.json").write_text('{"type": "module"}')
    run(folder, "npm", *INSTALL, *build.glob("*.tgz"))
    assert [package.name for package in folder.glob("node_modules/[!.]*")] == ["banditd-client"]
    return folder


@pytest.fixture(scope="module")
def shop(project):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project))) as origin:
        yield origin


@pytest.fixture(scope="module")
def server(tmp_path_factory, shop):
    with keyed_server(tmp_path_factory.mktemp("server"), "--cors-origins", shop) as running:
        running.http.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        yield running


@pytest.fixture
def bandit(server):
    return Bandit(server).put(policy={"name": "uniform"}, feedback={"aggregate": "sum"}, public_reward=1)


@pytest.fixture
def home(server):
    server.http.delete("/bandits/home")
    run_shell(examples("recipes/banner.md", "bash", server)[0])
    return Bandit(server, "home")


@pytest.fixture
def proxy(server):
    with lossy_proxy(server) as running:
        yield running


@pytest.fixture
def node(project, server, bandit):
    """Runs the body of a function that has a `client`, and gives what it returns."""

    def call(body, url=server.url, **settings):
        script = f"{PRELUDE} console.log(JSON.stringify(await (async () => {{ {body} }})() ?? null));"
        settings = {"apiKey": API_KEY, "bandit": bandit.name, "timeoutMs": 60_000} | settings
        ending = "await client.close();"
        return json.loads(
            run(project, "node", "--input-type=module", "-e", script + ending, json.dumps([url, settings]))
        )

    return call


def paths(proxy):
    return [path for path, _, _ in proxy.seen]


def test_every_field_reaches_the_service(node, proxy, bandit):
    row, statuses = node(
        """
        const arms = ["a", "b", "c", 7].map((id) => ({ id, features: { kind: id === "a" ? "old" : "new" } }));
        const context = { tags: new Set(["y", "x"]), vector: Float32Array.of(0.5), nested: new Map([["os", "ios"]]) };
        const row = await client.decide(context, {
          arms, where: { kind: { all: ["new"] } }, maxPer: { kind: 2 }, without: ["b"], slots: 2, exclude: [["c"], []],
          slotNames: ["top", "side"], unit: "user-17", rolloutKey: 3, baseline: [7, "c"], explain: true,
          deferred: true });
        const elsewhere = new Client(url, { ...settings, bandit: "default" });
        return [row, [
          await elsewhere.activate(row.id, { slots: [0] }),
          await client.reward(JSON.parse(JSON.stringify(row)), 1, { slot: "top" }),
          await client.reward({ unit: "user-17" }, { revenue: 59 }, { arm: "c", rewardId: 1 }),
          await client.reward({ unit: "user-17" }, { revenue: 59 }, { arm: "c", rewardId: 1 }),
          await client.reward({ unit: "nobody" }, 1),
          await client.void(await client.decide()),
        ]];
        """,
        proxy.url,
    )
    assert proxy.seen[0][1]["context"] == {"tags": ["x", "y"], "vector": [0.5], "nested": {"os": "ios"}}
    assert proxy.seen[0][1]["max_per"] == {"kind": 2}
    assert [slot["arm"] for slot in row["slate"]] == [7, "c"]
    assert (row["arm"], row["logged"], row["isFallback"], row["probabilities"]["7"]) == (7, True, False, 1)
    assert statuses == ["accepted", "accepted", "accepted", "duplicate", "unmatched", "accepted"]
    assert bandit.stats()["rewards"] == 2


def test_a_purchase_after_login_goes_to_what_the_cookie_clicked(node, bandit):
    clicked, answers = node(
        """
        const [unit, clicked] = ["ann/é?#%2F @example.com", await client.decide({}, { unit: 17 })];
        await client.decide({}, { unit: 17 });
        await client.reward(clicked, { click: 1 });
        return [clicked.id, [
          await client.merge(unit, 17),
          await client.merge(unit, 17),
          await client.reward({ unit }, { revenue: 59 }, { after: "click" }),
        ]];
        """
    )
    assert answers == [1, 0, "accepted"]
    held = bandit.server.http.get(f"/decisions/{clicked}").json()["feedback"]
    assert [each["metric"] for each in held] == ["click", "revenue"]


def test_events_count_once_and_explain_a_row(node, proxy, bandit):
    bandit.patch(history=True)
    proxy.faults["/events"], proxy.faults["/events/batch"] = ["lost"], ["502"]
    single, many, mistake = node(
        """
        const pairs = Array.from({ length: 1002 }, (_, at) => ({ unit: at >> 1, arm: at % 2 ? "red" : "green" }));
        const many = await client.recordMany([...pairs, { unit: 1, arm: "blue", rewrad: 1 }]);
        const order = { eventId: 1, time: new Date(Date.now() - 1000), context: { country: "FR" } };
        return [
          [await client.record("ann", "red"), await client.record("ann", "blue", { sale: 1 }, order),
           await client.record("ann", "blue", { sale: 1 }, order)],
          many.map((each) => (each instanceof ServiceError ? each.code : each)),
          await failure(client.record("ann", "red", 1, { time: new Date("never") })),
        ];
        """,
        proxy.url,
    )
    assert single == ["duplicate", "accepted", "duplicate"] and mistake[0] == "TypeError"
    assert many == ["duplicate"] * 1000 + ["accepted", "accepted", "invalid_request"]
    eventually(lambda: bandit.stats()["events"] == 1004 and bandit.preview(similar_to=["red"]).get("because"))
    row = node("return client.decide({}, { similarTo: ['red'], slots: 2, explain: true });")
    assert row["because"]["green"] == ["red"]


def test_events_are_sent_again_after_an_outage(node):
    results = [{"status": "accepted"}, {"error": {"code": "store_unavailable", "message": "Down."}}]
    with canned_server(lambda *_: (200, json.dumps({"results": [results.pop()]}).encode())) as url:
        assert node("return client.recordMany([{ unit: 1, arm: 2 }]);", url) == ["accepted"]


def test_a_mistake_throws_in_spite_of_a_fallback(node):
    calls = {
        "client.decide({}, { fallback: 'a', bandit: 'absent' })": "unknown_bandit",
        "client.decide({}, { fallback: 'a', slot: 2 })": "invalid_request",
        "new Client(url, { timeoutMs: 60000 }).decide({}, { fallback: 'a' })": "unauthorized",
        "client.decide({ age: NaN }, { fallback: 'a' })": '"age" is NaN',
        "client.decide({}, { fallback: [] })": "at least one arm",
        "client.decide({}, { fallback: { name: 'a' } })": 'no "id"',
        "client.decide({}, { public: true, decisionId: 'mine' })": "Leave out decisionId",
        "client.merge(undefined, 'cookie')": "both units",
        "client.merge('..', 'cookie')": "part of a URL",
        "client.reward(undefined, 1)": "needs a Decision",
        "new Client('127.0.0.1:8000')": "must be an address",
        "new Client('http://me:pass/word@127.0.0.1')": "must be an address",
        "new Client(url, { timeout: 1 })": "not an option",
        "new Client(url, { timeoutMs: 0 })": "above 0",
        "new Client(url, { apiKey: 'a\\nb' })": "printable",
    }
    failures = node(f"return Promise.all([{', '.join(f'failure((async () => {call})())' for call in calls)}]);")
    for (_, told), expected in zip(failures, calls.values(), strict=True):
        assert expected in told


def test_an_id_past_a_numbers_range_comes_back_exactly_and_is_the_same_id(node, bandit):
    big, next_to_it, safe = 1234567890123456789, 1234567890123456790, 2**53 - 1
    text = 'a\\" 1234567890123456789'
    arms = [{"id": arm, "features": {"sku": str(arm)}} for arm in (big, next_to_it, -big, safe, text)]
    bandit.patch(arms=arms, sticky_seconds=600)
    sticky = bandit.decide(unit=big)
    row, rest, status, again, found = node(
        f"""
        const row = await client.decide({{ nanoseconds: 1.7e18 }}, {{ slots: 5, explain: true }});
        const rest = await client.decide({{}}, {{ slots: 5, without: ["{big}"] }});
        const found = await client.decide({{}}, {{ slots: 5, where: {{ sku: ["{big}"] }} }});
        const again = await client.decide({{}}, {{ unit: "{big}" }});
        return [row, rest, await client.reward(row, 1, {{ arm: "{big}" }}), again, found];
        """
    )
    others = {str(next_to_it), str(-big), safe, text}
    assert [{slot["arm"] for slot in each["slate"]} for each in (row, rest)] == [others | {str(big)}, others]
    assert [slot["arm"] for slot in found["slate"]] == [str(big)]
    assert (row["arm"], status, again["id"]) == (row["slate"][0]["arm"], "accepted", sticky["decision_id"])
    assert sum(row["probabilities"].values()) == pytest.approx(1)


def test_an_id_that_a_number_has_rounded_is_never_sent(node, proxy):
    options = ["arms: [big]", "arms: [{ id: big }]", "arms: new Set([big])", "fallback: big", "fallback: [{ id: big }]"]
    options += ["exclude: [[big]]", "baseline: -big", "rolloutKey: big", "unit: big", "without: new Set([big])"]
    options += ["similarTo: Float64Array.of(big)", "where: { sku: [big] }", "where: { sku: { all: [big] } }"]
    calls = [f"decide({{}}, {{ fallback: 'a', {each} }})" for each in options]
    calls += ["reward('id', 1, { arm: big })", "reward('id', 1, { rewardId: big })", "reward({ unit: big }, 1)"]
    calls += ["record(big, 1)", "record(1, big)", "record(1, 1, 1, { eventId: big })", "merge(big, 1)", "merge(1, big)"]
    calls += ["recordMany([{ unit: 1, arm: big }])"]
    each = ", ".join(f"failure(client.{call})" for call in calls)
    failures = node(f"const big = 1234567890123456789; return Promise.all([{each}]);", proxy.url)
    assert all(name == "TypeError" and "as a string" in told for name, told in failures)
    assert proxy.seen == []


@pytest.mark.parametrize("takes_the_option", [True, False])
def test_no_call_is_cached_and_a_runtime_without_the_option_still_works(node, takes_the_option):
    body = f"""
        const [modes, RealRequest, realFetch] = [[], Request, fetch];
        const check = (options) => {{
          if (options.cache && !{json.dumps(takes_the_option)}) throw new Error("Not implemented.");
          return options;
        }};
        globalThis.Request = function (at, options) {{ return new RealRequest(at, check(options)); }};
        globalThis.fetch = (at, options) => (modes.push(options.cache), realFetch(at, check(options)));
        const fresh = new Client(url, settings);
        return [await fresh.reward(await fresh.decide(), 1), await fresh.merge("ann", "never-seen"), modes];
    """
    assert node(body) == ["accepted", 0, ["no-store" if takes_the_option else None] * 3]


def test_a_frameworks_signal_to_stop_prerendering_is_not_taken_for_an_outage(node):
    body = """
        globalThis.fetch = async () => { throw Object.assign(new Error(), { digest: "DYNAMIC_SERVER_USAGE" }); };
        return client.decide({}, { fallback: "a" }).catch((error) => error.digest);
    """
    assert node(body) == "DYNAMIC_SERVER_USAGE"


def test_retries_count_nothing_twice(node, proxy, bandit):
    proxy.faults.update({"/decide": ["lost", "502"], "/reward": ["502", "lost"]})
    assert node("return client.reward(await client.decide(), 1);", proxy.url) == "duplicate"
    assert paths(proxy) == ["/decide"] * 3 + ["/reward"] * 3
    assert (bandit.stats()["decisions"], bandit.stats()["rewards"]) == (1, 1)


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ("fallback: 'a'", ["/decide"] * 3 + ["/void"]),
        ("", ["/decide"] * 3 + ["/void"]),
        ("decisionId: 'mine', fallback: 'a'", ["/decide"] * 3 + ["/void"]),
        ("decisionId: 'mine'", ["/decide"] * 3),
        ("public: true", ["/decide"]),
        ("public: true, deferred: true", ["/decide"] * 3),
    ],
)
def test_a_decision_whose_answer_is_lost_is_voided_where_that_is_safe(node, proxy, options, sent):
    proxy.faults["/decide"] = ["lost"] * 3
    failure = node(f"return failure(client.decide({{}}, {{ {options} }}));", proxy.url)
    assert failure == (None if "fallback" in options else ["Unreachable", "unreachable"])
    assert [(path, status) for path, _, status in proxy.seen] == [(path, 200) for path in sent]


def test_the_deadline_cuts_off_a_reply_that_drips(node, proxy):
    proxy.faults["/decide"] = ["dripped"]
    assert node("return failure(client.decide());", proxy.url, timeoutMs=300) == ["Unreachable", "timeout"]


def test_a_slate_falls_back_and_its_feedback_is_skipped(node):
    body = """
        const heard = [], onFallback = (error) => heard.push(error instanceof ServiceError && error.code);
        const listening = new Client(url, { ...settings, onFallback });
        const row = await listening.decide({}, { slots: 2, fallback: [0, { id: "b" }, "c"] });
        return [row.slate.map((slot) => slot.arm), row.isFallback, await client.reward(row.id, 1), ...heard];
    """
    assert node(body, f"http://127.0.0.1:{free_port()}") == [[0, "b"], True, "skipped", "unreachable"]
    with canned_server(lambda *_: (200, b'{"status": "accepted"}')) as url:
        assert node(body, url) == [[0, "b"], True, "skipped", "unexpected_reply"]


def refused(status, code):
    return status, json.dumps({"error": {"code": code, "message": ""}}).encode()


def test_an_unlogged_retry_is_disowned_and_a_void_that_overtakes_is_sent_again(node):
    unlogged = {"decision_id": "id", "arm": "a", "logged": False}
    replies = [refused(503, "store_unavailable"), (200, json.dumps(unlogged).encode())]
    replies += [refused(404, "unknown_decision"), (200, b'{"status": "accepted"}')]
    with canned_server(lambda *_: replies.pop(0)) as url:
        assert node("return client.reward(await client.decide(), 1);", url) == "skipped"
    assert replies == []


def test_an_overloaded_service_gets_no_void(node):
    asked = []
    with canned_server(lambda path, *_: asked.append(path) or refused(503, "overloaded")) as url:
        assert node("return failure(client.decide());", url) == ["Unreachable", "overloaded"]
    assert asked == ["/decide"] * 3


def test_the_manual_and_generated_types_compile(project, server, home, tmp_path):
    compiler = json.loads((SOURCE / "package.json").read_text())["devDependencies"]["typescript"]
    shutil.copytree(project, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("shop*"))
    run(tmp_path, "npm", *INSTALL, f"typescript@{compiler}", "openapi-typescript@7.13.0")
    (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    run(tmp_path, "node", "node_modules/.bin/openapi-typescript", "openapi.json", "-o", "api.d.ts")
    shutil.copy(PROGRAMS / "generated_types.mts", tmp_path)
    manual = "".join(examples("clients.md", "ts", server))
    manual = manual.replace("timeoutMs: 500", f'timeoutMs: 60000, apiKey: "{API_KEY}"')
    (tmp_path / "manual.ts").write_text(manual + 'export type { track } from "banditd-client/browser";')
    flags = ["--strict", "--module", "nodenext", "--skipDefaultLibCheck"]
    run(tmp_path, "node", "node_modules/.bin/tsc", *flags, "generated_types.mts", "manual.ts")
    run(tmp_path, "node", "manual.js")
    assert (home.stats()["decisions"], home.stats()["rewards"]) == (2, 2)


@pytest.fixture(scope="module")
def chromium(shop):
    with offline_page(shop) as (page, faults):
        # Intercepting requests would stand in for the browser's own CORS checks. No name resolves in any case.
        page.context.unroute_all()
        yield page, faults


@pytest.fixture
def show(chromium, project):
    """Opens a page of the shop."""
    page, faults = chromium

    def opened(body, script=""):
        name = f"page-{len(list(project.glob('page-*')))}.html"
        (project / name).write_text(f'{IMPORT_MAP}{body}<script type="module">{script}</script>')
        page.goto(f"/{name}")
        return page

    yield opened
    for tab in page.context.pages[1:]:
        tab.close()
    assert faults == []


@pytest.mark.parametrize("gesture", ["click", "middle-click", "Enter"])
def test_the_banners_page_activates_and_rewards_with_no_key(show, project, server, home, gesture):
    (decide,), (script,) = (
        examples("recipes/banner.md", language, server, "From the browser") for language in ("python", "js")
    )
    with Client(server.url, api_key=API_KEY, bandit="home", timeout=60) as client:
        exec(decide, names := {"client": client})
    decision = names["decision"]
    (project / decision.arm).mkdir(exist_ok=True)

    page = show(f'<div style="height: 300vh"></div>{names["banner"]}', script)
    with page.expect_response("**/activate") as activation:
        page.locator("#banner").scroll_into_view_if_needed()
    assert (activation.value.status, home.stats()["rewards"]) == (200, 0)
    if gesture == "Enter":
        page.press("#banner", "Enter")
    else:
        page.click("#banner", button="left" if gesture == "click" else "middle")
    if gesture != "middle-click":
        page.wait_for_url(f"**/{decision.arm}/")
    home.wait_for(decisions=1, rewards=1)


def test_the_helper_reports_only_the_slots_that_were_seen_or_clicked(show, server, bandit):
    row = bandit.decide(slots=3, deferred=True)["decision_id"]
    page = show(
        f"""<p data-decision="{row}" data-slot="0"><a href="#">right-clicked</a> <b>no link</b></p>
        <p data-decision="{row}" data-slot="1"><button onclick="event.stopPropagation()">pressed</button></p>
        <p data-decision="~none"><i>fallback</i></p>
        <p data-decision="{row}" data-slot="2" style="margin-top: 300vh">unseen</p>""",
        f"""import {{ track }} from "banditd-client/browser";
        const beacon = navigator.sendBeacon.bind(navigator);
        window.sent = [];
        navigator.sendBeacon = (url, body) => sent.push(JSON.parse(body)) && beacon(url, body);
        window.stops = [...document.querySelectorAll("p")].map((slot) => track(slot, "{server.url}/"));""",
    )
    page.wait_for_function("sent.length === 2")
    page.click("i")
    page.click("a", button="right")
    page.click("b", button="middle")
    with page.expect_response("**/reward") as reward:
        page.press("button", "Space")
    page.evaluate("stops.forEach((stop) => stop())")
    page.click("button")
    assert (reward.value.status, bandit.stats()["rewards"]) == (200, 1)
    sent = [(each.get("slots"), each.get("slot")) for each in page.evaluate("sent")]
    assert sent in ([([0], None), ([1], None), (None, 1)], [([1], None), ([0], None), (None, 1)])


def test_the_client_runs_in_a_browser(show, server, bandit):
    script = """async ([url, nowhere, apiKey, bandit]) => {
        const { Client } = await import("banditd-client");
        const [client, cutOff] = [url, nowhere].map((at) => new Client(at, { apiKey, bandit, timeoutMs: 60000 }));
        const decision = await client.decide({ country: "FR" });
        return [decision.arm, await client.reward(decision, 1), (await cutOff.decide({}, { fallback: "spare" })).arm];
    }"""
    arm, *rest = show("").evaluate(script, [server.url, f"http://127.0.0.1:{free_port()}", API_KEY, bandit.name])
    assert arm in ARMS
    assert rest == ["accepted", "spare"]


@contextmanager
def node_shop(project, program):
    (project / "shop.mjs").write_text(program)
    port = free_port()
    with (
        subprocess.Popen(
            ["node", "shop.mjs"], cwd=project, env=clean_environment(KEYS | {"PORT": str(port)})
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http,
    ):

        def listens():
            assert process.poll() is None
            with suppress(httpx.ConnectError):
                return http.get("/favicon.ico").status_code == 404

        try:
            eventually(listens)
            yield http
        finally:
            process.kill()


def test_the_banners_node_program_outlives_the_server(project, server, home):
    (program,) = examples("recipes/banner.md", "js", server, "In Node")
    assert len(program.splitlines()) < 20
    fallback = '<a href="/click?id=~none">sale</a>'

    with node_shop(project, program) as http:

        def click_a_decision():
            # On a busy machine the program's own deadline may pass, so this asks until it does not.
            banner = eventually(lambda: (text := http.get("/").text) != fallback and text)
            link, rewards = re.findall('href="(.*)"', banner)[0], home.stats()["rewards"]
            eventually(lambda: http.get(link).is_success and home.stats()["rewards"] == rewards + 1)
            return link

        link = click_a_decision()
        with paused(server):
            assert http.get("/").text == fallback
        server.kill()
        try:
            assert http.get(link).is_success
            assert [http.get("/").text for _ in range(3)] == [fallback] * 3
        finally:
            server.start().http.headers["authorization"] = f"Bearer {ADMIN_KEY}"
        click_a_decision()
