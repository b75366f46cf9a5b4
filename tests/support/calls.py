"""The HTTP API as a front end uses it."""

import json
import secrets

ARMS = ["red", "green", "blue"]
LESSON = 90


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    error = response.json()["error"]
    return response.status_code, error["code"], error["message"]


class Bandit:
    """On a `Server`, its waits poll. On an `InProcessService`, they step the learner."""

    def __init__(self, server, name=None):
        self.server, self.name = server, name or f"test-{secrets.token_hex(4)}"
        self.path = f"/bandits/{self.name}"

    def put(self, **config):
        ok(self.server.http.put(self.path, json={"arms": ARMS} | config))
        return self

    def patch(self, query="", **changes):
        return ok(self.server.http.patch(self.path + query, json=changes))

    def try_edit(self, *upsert, remove=(), query=""):
        return self.server.http.patch(f"{self.path}/arms{query}", json={"upsert": upsert, "remove": remove})

    def edit(self, *upsert, **more):
        return ok(self.try_edit(*upsert, **more))

    def arms(self, **query):
        return {arm["id"]: arm for arm in ok(self.server.http.get(f"{self.path}/arms", params=query))["arms"]}

    def try_report(self, **fields):
        return self.server.http.post("/reward", json={"bandit": self.name, **fields})

    def report(self, **fields):
        return ok(self.try_report(**fields))["status"]

    def learned(self, **question):
        return ok(self.server.http.get(f"{self.path}/report", params=question))

    def outcomes(self, **query):
        return [
            json.loads(line)
            for line in self.server.http.get(f"{self.path}/outcomes", params=query).content.splitlines()
        ]

    def preview(self, context=None, **fields):
        return ok(self.server.http.post(f"{self.path}/preview", json={"context": context, **fields}))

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

    def send(self, action, decision, **fields):
        """The status of an "activate", a "void" or a "reward" for this decision, or the error's code."""
        body = {"bandit": self.name, "decision_id": decision["decision_id"], **fields}
        answer = self.server.http.post(f"/{action}", json=body).json()
        return answer["status"] if "status" in answer else answer["error"]["code"]

    def decide_many(self, contexts, **fields):
        requests = [{"bandit": self.name, "context": context, **fields} for context in contexts]
        return ok(self.server.http.post("/decide/batch", json={"requests": requests}))["results"]

    def reward_many(self, decisions, rewards):
        """A reward of None is not sent."""
        pairs = [pair for pair in zip(decisions, rewards, strict=True) if pair[1] is not None]
        requests = [{"decision_id": decision["decision_id"], "reward": reward} for decision, reward in pairs]
        return ok(self.server.http.post("/reward/batch", json={"requests": requests}))["results"]

    def play(self, contexts, reward_of=lambda turn, arm: turn % 2, **fields):
        decisions = self.decide_many(contexts, **fields)
        self.reward_many(decisions, [reward_of(turn, each["arm"]) for turn, each in enumerate(decisions)])

    def view(self):
        return ok(self.server.http.get(self.path))

    def stats(self):
        return self.view()["stats"]

    def wait_for(self, **counts):
        """The stats once they hold these counts."""
        return self.server.until(lambda: (stats := self.stats()) and counts.items() <= stats.items() and stats)

    def settled(self):
        """The view, once nothing is pending."""
        return self.server.until(lambda: (view := self.view())["stats"]["pending"] == 0 and view)

    def wait_until_served(self):
        version = self.view()["model_version"]
        # A preview logs nothing, and takes none of the seeded draws.
        path, trial = f"{self.path}/preview", {"arms": ["probe"]}
        self.server.until(lambda: ok(self.server.http.post(path, json=trial))["model_version"] >= version)

    def teach_colours(self, rounds):
        """The right arm is the visitor's favourite colour.

        A lesson is decided by one model and learned as one batch, so the server's seed fixes what it teaches.
        """
        learned = self.stats()["learned"]
        for start in range(0, rounds, LESSON):
            favourites = [ARMS[turn % len(ARMS)] for turn in range(start, min(start + LESSON, rounds))]
            decisions = self.decide_many([{"favourite": favourite} for favourite in favourites])
            right = [int(each["arm"] == favourite) for each, favourite in zip(decisions, favourites, strict=True)]
            self.reward_many(decisions, right)
            self.wait_for(learned=learned + start + len(favourites))
            self.wait_until_served()

    def knows_colours(self):
        scores = {colour: self.decide({"favourite": colour}, explain=True)["scores"] for colour in ARMS}
        return all(max(scores[colour], key=scores[colour].get) == colour for colour in ARMS)
