"""The webhook destination guard. Its resolver and its connections are stand-ins: nothing here is dialled."""

from ipaddress import ip_network

import pytest

from packhouse.webhooks.guard import Guard, RefusedDestination

PUBLIC = "93.184.216.34"
NOT_PUBLIC = [
    "127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200", "0.0.0.0",
    "224.0.0.1", "255.255.255.255", "192.0.0.192", "168.63.129.16", "::1", "::", "fe80::1%eth0",
    "fd00:ec2::254", "fec0::1", "ff0e::1",
    "::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::a9fe:a9fe", "2002:a00:1::", "2001::1",
]  # fmt: skip


class Network:
    """Each look-up gets the next answer. `peer` is where connections end up, if not where they were aimed."""

    def __init__(self, *answers, peer=None):
        self.answers, self.peer = list(answers), peer
        self.dialled, self.closed = [], False

    def connect(self, *allowed):
        guard = Guard([ip_network(each) for each in allowed], resolve=self.resolve, dial=self.dial)
        return guard.connect("receiver.invalid", 443, 5)

    def resolve(self, host, port):
        return self.answers.pop(0)

    def dial(self, address, timeout):
        self.dialled.append(address[0])
        return self

    def getpeername(self):
        return (self.peer or self.dialled[-1], 443)

    def close(self):
        self.closed = True


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_address_that_is_not_public_is_never_dialled(address):
    network = Network([address])
    with pytest.raises(RefusedDestination, match="PACKHOUSE_WEBHOOK_NETWORKS") as caught:
        network.connect()
    assert not network.dialled and address not in str(caught.value)


@pytest.mark.parametrize("address", [PUBLIC, "2606:2800:220:1::1", f"::ffff:{PUBLIC}"])
def test_the_address_that_was_checked_is_the_one_dialled(address):
    network = Network(["10.0.0.1", address], ["127.0.0.1"])
    network.connect()
    assert network.dialled == [address] and network.answers == [["127.0.0.1"]]


def test_a_connection_that_ends_up_elsewhere_is_closed():
    network = Network([PUBLIC], peer="10.0.0.1")
    with pytest.raises(RefusedDestination):
        network.connect()
    assert network.closed


def test_the_operator_allows_networks_one_by_one():
    network = Network(["10.1.2.3"], ["10.2.0.1"])
    network.connect("10.1.0.0/16")
    with pytest.raises(RefusedDestination):
        network.connect("10.1.0.0/16")
    assert network.dialled == ["10.1.2.3"]
