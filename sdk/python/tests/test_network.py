"""Network rules from Python. The one host that is reached is the node's own NATS, on loopback."""

import pytest

import rollbox

GREETING = ["bash", "-c", "head -c 4 < /dev/tcp/rollbox.internal/4222"]


def test_rules_and_their_change(node, name):
    with rollbox.sync.connect() as client:
        box = client.sandbox(name, network={"allow": ["rollbox"]})
        assert box.exec(GREETING).stdout == "INFO"
        with pytest.raises(rollbox.CallerError, match="is a URL"):
            box.set_network(allow=["http://mirror.test"])
        box.set_network(allow=[])
        assert not box.exec(GREETING).ok
        box.stop()
        refused = [event for event in client.history(name).events if event["type"] == "refused"]
        assert refused[0]["attempts"][0]["target"] == "dns rollbox.internal"
        assert client.branch(name).differences == []


def test_a_build_has_a_network_but_for_a_step_that_wants_none(node):
    dockerfile = (
        "FROM base\nRUN --network=none ! getent hosts rollbox.internal\nRUN getent hosts rollbox.internal\n"
    )
    with rollbox.sync.connect() as client:
        built = client.images.build(dockerfile_text=dockerfile, network={"allow": ["rollbox"]}, cache=False)
        assert built.steps_run == 2
