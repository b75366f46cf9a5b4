from support.browser import offline_page
from support.servers import Server


def execute_example(page, method, path, decision_id=None):
    operation = page.locator(f".opblock-{method.lower()}", has=page.locator(f'[data-path="{path}"]'))
    operation.locator(".opblock-summary-control").click()
    if decision_id:
        body = operation.locator("textarea")
        body.fill(body.input_value().replace("paste the id from /decide", decision_id))
    with page.expect_response(lambda reply: reply.request.method == method and path.split("{")[0] in reply.url) as sent:
        operation.get_by_role("button", name="Execute").click()
    assert sent.value.status == 200, sent.value.text()
    assert operation.locator(".live-responses-table tbody .response-col_status").inner_text() == "200"
    return sent.value.json()


def test_docs_load_offline_and_their_examples_form_one_flow(tmp_path):
    with Server(["--data-dir", tmp_path / "data"], tmp_path) as server, offline_page(server.url) as (page, faults):
        page.goto("/docs")
        created = execute_example(page, "PUT", "/bandits/{name}")
        decision = execute_example(page, "POST", "/decide")
        reward = execute_example(page, "POST", "/reward", decision["decision_id"])
        shown = execute_example(page, "GET", "/bandits/{name}")
        steps = page.locator("option", has_text="of 3").all_text_contents()

    assert (created["name"], created["arms"]) == ("home", ["sale", "new"])
    assert decision["arm"] in created["arms"]
    assert reward["status"] == "accepted"
    assert (shown["name"], shown["stats"]["decisions"], shown["stats"]["rewards"]) == ("home", 1, 1)
    assert sorted(step[:6] for step in steps) == ["Step 1", "Step 2", "Step 3"]
    assert faults == []
