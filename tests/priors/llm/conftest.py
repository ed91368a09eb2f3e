"""Fixtures of the LLM client's tests, in which a connection to anything but a scripted server fails."""

import os
import re
import socket

import pytest

from docengine.config.settings import LlmSettings
from docengine.priors.llm.client import LlmClient
from tests.priors.llm.pages import VALID_RESPONSE
from tests.support.llm_server import LlmServer


@pytest.fixture
def allowed_ports(monkeypatch):
    """The loopback ports that the test may connect to. Other addresses are blocked before name resolution."""
    ports, blocked_addresses, resolve_address = set(), [], socket.getaddrinfo

    def resolve_allowed_address(host, port, *arguments, **options):
        if host != "127.0.0.1" or port not in ports:
            blocked_addresses.append((host, port))
            raise socket.gaierror("blocked by the test")
        return resolve_address(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_allowed_address)
    for name in list(os.environ):
        if re.search(r"^OPENAI_|_API_KEY|_API_BASE|_BASE_URL|_proxy$", name, re.I):
            monkeypatch.delenv(name)
    yield ports
    assert not blocked_addresses


@pytest.fixture
def server(allowed_ports):
    with LlmServer(lambda prompt: VALID_RESPONSE) as server:
        allowed_ports.add(server.port)
        yield server


@pytest.fixture
def create_client(server, tmp_path):
    """Return a factory of clients, whose keyword arguments are `backoff` and the `llm` settings."""

    def create(backoff=0.001, **settings):
        settings = {"model": "local", "api_base": server.url} | settings
        values = {name: value for name, value in settings.items() if value is not None}
        return LlmClient(LlmSettings(**values), tmp_path, backoff=backoff)

    return create
