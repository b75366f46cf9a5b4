"""Writing to a store directly, with none of the rules."""

from banditd.records import events
from banditd.records.transaction import Append, Transaction


def commit(store, name="b", **parts):
    revision = store.bandits.states([name])[name].revision
    return store.records.commit(name, Transaction(**{"revision": revision} | parts))


def log_decisions(store, name, bodies, window_ms=600_000):
    """Returns their positions."""
    state = store.bandits.states([name])[name]
    appends = [Append(events.DECISION, state.now + window_ms, body) for body in bodies]
    assert commit(store, name, appends=appends, stats={"decisions": len(appends)}).is_applied
    return list(range(state.position + 1, state.position + 1 + len(appends)))


def log_clicks(store, name, positions):
    appends = [Append(events.REWARD, position, events.encode_event(events.Reward(1.0))) for position in positions]
    assert commit(store, name, appends=appends, stats={"rewards": len(appends)}).is_applied
