from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from controlplane.webhook.certificates import SETTLING, advance, new_keyring, read_keyring, write_keyring

NAMES = frozenset({"webhook.example.svc", "127.0.0.1"})
START = datetime(2030, 1, 1, tzinfo=UTC)


def stored(ring):
    return {name: value for name, value in write_keyring(ring).items() if value}


def step(ring, now, published=True, rotate=False, names=NAMES):
    """Through the Secret each time, as if another replica took every step."""
    return advance(read_keyring(stored(ring)), names, now, published=published, rotate=rotate)


def verify(pair, bundle, now):
    policy = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(bundle))).time(now)
    policy.build_server_verifier(x509.DNSName("webhook.example.svc")).verify(pair.certificate, [])


def test_for_three_years_neighbouring_states_trust_each_other_and_old_cas_go():
    now, ring, cas, sizes = START, new_keyring(NAMES, START), set(), []
    while now < START + timedelta(days=3 * 365):
        before, ring = ring, step(ring, now)
        for serving, trusting in ((ring, before), (before, ring)):
            verify(serving.serving, trusting.bundle, now)
        verify(ring.serving, ring.bundle, now - timedelta(minutes=4))
        assert ring.serving.expires - now > timedelta(days=10)
        cas.add(ring.ca.certificate)
        sizes.append(ring.bundle.count(b"BEGIN"))
        if ring == before:
            assert ring.next_step > now
            now = ring.next_step
    assert (len(cas), max(sizes), sizes[-1]) == (5, 2, 1)


def test_new_ca_signs_nothing_until_it_has_been_published_for_the_settling_time():
    first = new_keyring(NAMES, START)
    ring = step(first, START, rotate=True)
    later = START + timedelta(days=1)
    ring = step(step(ring, START), later, published=False)
    for now in (later, later + SETTLING / 2):
        ring = step(ring, now)
        assert ring.serving == first.serving
    assert step(ring, later + SETTLING).ca == ring.next_ca


@pytest.mark.parametrize(
    "damage",
    [b"", b"garbage", new_keyring(NAMES, START).serving.key_pem],
    ids=["empty", "garbage", "foreign"],
)
def test_damaged_serving_key_is_replaced_under_the_same_ca(damage):
    first = new_keyring(NAMES, START)
    ring = advance(
        read_keyring(stored(first) | {"server-key.pem": damage}), NAMES, START, published=True, rotate=False
    )
    assert ring.bundle == first.bundle and ring.serving != first.serving
    assert read_keyring(stored(first) | {"ca-key.pem": damage}) is None


def test_replicas_with_different_names_settle_on_one_certificate():
    ring = step(new_keyring(NAMES, START), START, names=frozenset({"::1"}))
    assert ring.serving.names == NAMES | {"::1"} and step(ring, START) == ring


def test_after_a_long_outage_it_starts_afresh():
    now = START + timedelta(days=400)
    ring = step(new_keyring(NAMES, START), now, published=False)
    verify(ring.serving, ring.bundle, now)
    assert ring.next_ca is None
