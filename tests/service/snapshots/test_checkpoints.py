from banditd.service.snapshots.checkpoints import Checkpoints


def test_the_clean_up_keeps_two_checkpoints_and_every_blob_of_another_owner(store):
    store.bandits.configure("b", b"{}", revision=0, reset=True)
    lease = store.leases.acquire("b", 1, "one")
    others = {key: key.encode() for key in ("model", "other-000000000001.0", "other-000000000001.manifest")}
    for key, data in others.items():
        store.blobs.put(lease, key, data)
    store.blobs.put(lease, "checkpoint-000000000009.0", b"A failed attempt left this, with no manifest.")

    checkpoints = Checkpoints(store, lease)
    for number in (1, 2, 3):
        checkpoints.write({"number": number}, oldest_needed=0, milestones=[])

    kept = {f"checkpoint-{number:012d}.{part}" for number in (2, 3) for part in ("0", "manifest")}
    assert set(store.blobs.keys("b", "")) == kept | others.keys()
    assert {key: store.blobs.get("b", key) for key in others} == others
    assert checkpoints.newest() == {"number": 3}
