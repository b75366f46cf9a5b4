"""The HTTP API as a front end uses it."""

import secrets

from support.servers import eventually

ARMS = ["red", "green", "blue"]


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error["message"]


class Bandit:
    def __init__(self, server, name=None):
        self.server, self.name = server, name or f"test-{secrets.token_hex(4)}"
        self.path = f"/bandits/{self.name}"

    def put(self, **config):
        ok(self.server.http.put(self.path, json={"arms": ARMS} | config))
        return self

    def try_decide(self, context=None, **fields):
        return self.server.http.post("/decide", json={"bandit": self.name, "context": context, **fields})

    def decide(self, context=None, **fields):
        return ok(self.try_decide(context, **fields))

    def try_reward(self, decision, reward, **fields):
        return self.server.http.post(
            "/reward", json={"decision_id": decision["decision_id"], "reward": reward, **fields}
        )

    def reward(self, decision, reward, **fields):
        return ok(self.try_reward(decision, reward, **fields))

    def view(self):
        return ok(self.server.http.get(self.path))

    def stats(self):
        return self.view()["stats"]

    def wait_for(self, **counts):
        """The stats once they hold these counts."""
        return eventually(lambda: (stats := self.stats()) and counts.items() <= stats.items() and stats)

    def wait_until_served(self):
        version = self.view()["model_version"]
        eventually(lambda: self.decide(arms=["probe"])["model_version"] >= version)

    def teach_colours(self, rounds):
        """The right arm is the visitor's favourite colour."""
        before = self.stats()["learned"]
        for turn in range(rounds):
            favourite = ARMS[turn % len(ARMS)]
            decision = self.decide({"favourite": favourite})
            self.reward(decision, int(decision["arm"] == favourite))
        self.wait_for(learned=before + rounds)
        self.wait_until_served()

    def knows_colours(self):
        scores = {colour: self.decide({"favourite": colour}, explain=True)["scores"] for colour in ARMS}
        return all(max(scores[colour], key=scores[colour].get) == colour for colour in ARMS)
