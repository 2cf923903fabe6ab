import asyncio
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.scripts import vllm_fleet_key

PREFLIGHT = {"origin": "http://app.example", "access-control-request-method": "POST"}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("FLEET_API_KEYS", '["sk-one", "sk-two"]')


def outcome(method, path, headers=None, **more):
    """The word "through" if the application got the request, or else the first message of the refusal."""
    pairs = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
    scope = {"type": "http", "method": method, "path": path, "headers": pairs} | more
    seen, receive = [], object()

    async def send(message):
        seen.append(message.get("status", message["type"]))

    async def app(*arguments):
        assert arguments[0] == scope
        seen.append("through")

    asyncio.run(vllm_fleet_key.RequireKey(app)(scope, receive, send))
    return seen[0]


@pytest.mark.parametrize("path", ["/health", "/ping", "/metrics", "/version"])
def test_only_reading_the_open_routes_is_free(path):
    assert outcome("GET", path) == outcome("GET", f"/llm{path}", root_path="/llm") == "through"
    assert outcome("POST", path) == outcome("GET", f"{path}/more") == 401


@pytest.mark.parametrize("path", ["/invocations", "/tokenize", "/v1/models", "/docs", "/a-future-route"])
def test_every_other_route_takes_any_of_the_keys(path):
    assert outcome("POST", path) == outcome("GET", path) == 401
    assert outcome("POST", path, {"authorization": "Bearer sk-one"}) == "through"
    assert outcome("POST", path, {"authorization": "bearer sk-two"}) == "through"


@pytest.mark.parametrize(
    "header", ["", "Bearer ", "Bearer sk-on", "Bearer sk-one1", "Basic sk-one", "sk-one", "Bearer é"]
)
def test_wrong_keys(header):
    assert outcome("POST", "/tokenize", {"authorization": header}) == 401


def test_preflights_websockets_and_lifespan():
    assert outcome("OPTIONS", "/v1/models", PREFLIGHT) == "through"
    assert outcome("OPTIONS", "/v1/models") == outcome("POST", "/tokenize", PREFLIGHT) == 401
    assert outcome(None, "/v1/realtime", type="websocket") == "websocket.close"
    assert outcome(None, "/v1/realtime", {"authorization": "Bearer sk-one"}, type="websocket") == "through"
    assert outcome(None, None, type="lifespan") == "through"


@pytest.mark.parametrize("value", ["", "[]", '[""]', '"sk-one"', "sk-one", "[1]"])
def test_without_keys_it_refuses_to_load(monkeypatch, value):
    monkeypatch.setenv("FLEET_API_KEYS", value)
    with pytest.raises(RuntimeError, match="FLEET_API_KEYS holds no API key"):
        exec(Path(vllm_fleet_key.__file__).read_text(), {"__name__": "vllm_fleet_key"})
