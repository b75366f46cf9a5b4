"""Rounds of decisions and rewards, through the batch routes."""

from support.calls import ok
from support.servers import eventually


def decide_many(bandit, contexts, **fields):
    requests = [{"bandit": bandit.name, "context": context, **fields} for context in contexts]
    return ok(bandit.server.http.post("/decide/batch", json={"requests": requests}))["results"]


def reward_many(bandit, decisions, rewards):
    """A reward of None is not sent."""
    pairs = zip(decisions, rewards, strict=True)
    requests = [{"decision_id": each["decision_id"], "reward": reward} for each, reward in pairs if reward is not None]
    return ok(bandit.server.http.post("/reward/batch", json={"requests": requests}))["results"]


def play(bandit, contexts, reward_of=lambda turn, arm: turn % 2, **fields):
    decisions = decide_many(bandit, contexts, **fields)
    reward_many(bandit, decisions, [reward_of(turn, each["arm"]) for turn, each in enumerate(decisions)])


def settled(bandit):
    """The bandit's view, once nothing is pending."""
    return eventually(lambda: (view := bandit.view())["stats"]["pending"] == 0 and view)
