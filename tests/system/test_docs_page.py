from support.browser import offline_page
from support.servers import Server


def execute_example(page, method, path):
    operation = page.locator(f".opblock-{method.lower()}", has=page.locator(f'[data-path="{path}"]'))
    operation.locator(".opblock-summary-control").click()
    with page.expect_response(lambda response: response.request.method == method) as sent:
        operation.get_by_role("button", name="Execute").click()
    assert sent.value.status == 200, sent.value.text()
    assert operation.locator(".live-responses-table tbody .response-col_status").inner_text() == "200"
    return sent.value.json()


def test_docs_load_offline_and_their_examples_run(tmp_path):
    with Server(["--data-dir", tmp_path / "data"], tmp_path) as server, offline_page(server.url) as (page, faults):
        page.goto("/docs")
        decision = execute_example(page, "POST", "/decide")
        bandit = execute_example(page, "PUT", "/bandits/{name}")

    assert decision["arm"] in ("sale", "new")
    assert (bandit["name"], bandit["arms"]) == ("home", ["sale", "new"])
    assert faults == []
