from contextlib import closing

from banditd.service.settings import Settings


def test_taking_a_lease_removes_a_half_written_file_and_failing_to_take_it_does_not(tmp_path):
    with closing(Settings(data_dir=tmp_path).open_store()) as store:
        store.bandits.configure("b", b"{}", revision=0, reset=True)
        lease = store.leases.acquire("b", 1, "one")
        store.blobs.put(lease, "whole", b"all of it")
        (whole,) = tmp_path.rglob("whole")
        draft = whole.with_name("draft-1")
        draft.write_bytes(b"half of")

        store.leases.renew(lease)
        assert store.leases.acquire("b", 1, "two") is None and draft.exists()
        store.leases.renew(lease, release=True)
        assert store.leases.acquire("b", 1, "two")
        assert list(whole.parent.iterdir()) == [whole]
