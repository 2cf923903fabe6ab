import dataclasses
import sys

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.method_cache import MethodCache


@pytest.fixture
def define(tmp_path, monkeypatch):
    """As a new process would: a class with these fields, and the cache that its methods came from."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def define(*fields, path=tmp_path / "methods"):
        cache = MethodCache(path)
        monkeypatch.setattr(dataclasses, "exec", cache.run, raising=False)
        kind = dataclasses.make_dataclass("Server", fields, frozen=True)
        cache.save()
        return kind, cache

    return define


def test_a_later_process_compiles_nothing_and_has_its_own_defaults(define):
    assert define("name", ("port", int, 8000))[1].has_grown
    server, cache = define("name", ("port", int, 9000))
    assert not cache.has_grown
    assert repr(server("a")) == "Server(name='a', port=9000)"
    assert {server("a"), server("a", 9000)} == {server("a")}
    with pytest.raises(dataclasses.FrozenInstanceError):
        server("a").port = 1


def test_a_changed_class_gets_new_methods(define):
    define("name")
    assert repr(define("model")[0]("a")) == "Server(model='a')"


@pytest.mark.parametrize("length", [0, 100])
def test_a_file_that_was_cut_short_is_made_again(define, length):
    path = define("name")[1].path
    path.write_bytes(path.read_bytes()[:length])
    assert [define("name")[1].has_grown for _ in range(2)] == [True, False]


def test_nothing_is_written_where_python_writes_no_bytecode(define, tmp_path, monkeypatch):
    define("name", path=tmp_path / "__pycache__/methods")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    define("name")
    assert not any(tmp_path.iterdir())
