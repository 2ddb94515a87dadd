import pytest

from cbir_dist.cluster import shuffle


@pytest.mark.parametrize(("senders", "receivers"), [(3, 1), (1, 3), (2, 2), (5, 7)])
def test_each_receiver_gets_its_parts_in_order(client, monkeypatch, senders, receivers):
    monkeypatch.setattr(shuffle, "_MOST_DIRECT", 4)
    sent = client.map(lambda s: [f"{s}>{r}" for r in range(receivers)], range(senders), pure=False)
    inboxes = client.gather(shuffle.shuffle(client, sent, receivers))
    assert list(map(shuffle.received, inboxes)) == [
        [f"{s}>{r}" for s in range(senders)] for r in range(receivers)
    ]
