"""Which route a node chooses to its server. Nothing here connects to anything."""

import os

import pytest

from edge.transport import proxy
from edge.transport.proxy import ProxySettingError, proxy_for

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("entry", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3:9092", "11.1.2.3:9092"),
        ("10.1.2.3/24", "10.1.2.200:9092", "[fd00::1]:9092"),
        ("10.1.2.3", "10.1.2.3:9092", "110.1.2.3:9092"),
        ("10.1.2.3:9092", "10.1.2.3:9092", "10.1.2.3:9093"),
        ("fd00::/8", "[FD12::1]:9092", "[fe00::1]:9092"),
        ("[fd00::]/8", "[fd12::1]:9092", "hub.invalid:9092"),
        ("[::1]", "[::1]:9092", "[::2]:9092"),
        ("::1", "[0:0:0:0:0:0:0:1]:9092", "127.0.0.1:9092"),
        ("[::1]:9092", "[::1]:9092", "[::1]:9093"),
        ("Hub.invalid", "hub.INVALID:9092", "otherhub.invalid:9092"),
        (".hub.invalid", "north.hub.invalid:9092", "hub.invalid.test:9092"),
        ("*.hub.invalid", "north.hub.invalid:9092", "north.invalid:9092"),
        ("https://hub.invalid:9092/", "hub.invalid:9092", "hub.invalid:9093"),
    ],
)
def test_an_exception_covers_its_addresses_and_no_others(monkeypatch, entry, direct, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", f"localhost, <local>,[oops,1.2.3.4/99,,{entry}")
    assert proxy_for(direct) is None
    assert proxy_for(proxied).url == PROXY


def test_the_variable_for_https_goes_first_and_a_star_turns_all_off(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks4://127.0.0.1:1080")
    assert proxy_for("hub.invalid:9092") is None
    monkeypatch.setenv("all_proxy", "127.0.0.1:8080")
    assert proxy_for("hub.invalid:9092").url == "http://127.0.0.1:8080"
    monkeypatch.setenv("https_proxy", PROXY)
    assert proxy_for("hub.invalid:9092").url == PROXY
    monkeypatch.setenv("no_proxy", "localhost,*")
    assert proxy_for("hub.invalid:9092") is None


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("socks5://me:secret@127.0.0.1:1080", "names a SOCKS proxy.*pip install socksio"),
        ("socks4://me:secret@127.0.0.1:1080", "is not the URL"),
        ("http://me:secret@127.0.0.1:port", "is not the URL"),
        ("http://", "is not the URL"),
    ],
)
def test_an_unusable_proxy_is_named_with_the_cure_unless_it_is_not_needed(
    monkeypatch, url, message
):
    monkeypatch.setattr(proxy, "find_spec", lambda name: None)
    monkeypatch.setenv("ALL_PROXY", url)
    with pytest.raises(ProxySettingError, match=f"ALL_PROXY {message}.*hub.invalid") as refusal:
        proxy_for("hub.invalid:9092")
    assert "secret" not in str(refusal.value)
    monkeypatch.setenv("NO_PROXY", "hub.invalid")
    assert proxy_for("hub.invalid:9092") is None
