import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.logs import diagnosis
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Health
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control import startup
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control.startup import StartSample, StartTimeout
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.supervisors.base import Status

MINUTE, HOUR = 60, 3600
IDLE = 0.01  # of a core
BEGAN = 5000  # seconds after the boot
LOADING = "INFO 03-01 10:00:00 [a.py:1] Starting to load model acme/big...\n"
KILL = "Out of memory: Killed process 9 (VLLM::EngineCor) total-vm:211000kB"
XID = "NVRM: Xid (PCI:0000:01:00): 79, pid=9, GPU has fallen off the bus."


def given_up(
    health=None,
    phase=lambda t: "compiling",
    log=lambda t: 0,
    cpu=lambda t: IDLE * t,
    read=lambda t: 0,
    compilers=lambda t: (),
):
    """When and why, for a start that goes on like this for five hours."""
    samples = (
        StartSample(t, phase(t), int(log(t)), cpu(t), int(read(t)), frozenset(compilers(t)))
        for t in range(0, 5 * HOUR, 2)
    )
    patience = StartTimeout(health or Health(), next(samples))
    return next(((sample.time, why) for sample in samples if (why := patience.exhausted(sample))), None)


def test_a_start_without_a_sign_of_life_stalls():
    when, why = given_up(log=lambda t: min(t, 100))
    assert 100 + 10 * MINUTE <= when < 100 + 11 * MINUTE
    assert why.startswith("stalled while compiling")
    assert "health.stall_timeout" in why


def test_a_silent_busy_compiler_has_until_the_ceiling():
    when, why = given_up(cpu=lambda t: t, compilers=lambda t: [7])
    assert 2 * HOUR <= when < 2 * HOUR + MINUTE
    assert "health.phase_timeout" in why


def test_file_after_file_is_compiled_without_a_limit():
    assert given_up(cpu=lambda t: t, compilers=lambda t: [t // (20 * MINUTE)]) is None


def test_a_compiler_is_told_from_the_servers_other_processes(bystander):
    compiler, other = (
        bystander(f"open('/proc/self/comm', 'w').write({name!r}); print()")[0] for name in ("cicc", "vllm")
    )
    assert StartSample.of(startup.processes.tree([compiler, other])).compilers == {compiler}


def test_compilers_that_come_and_go_are_busy_although_their_cpu_time_leaves_with_them():
    assert given_up(cpu=lambda t: t % 4)[0] >= 2 * HOUR


def test_a_log_that_repeats_itself_does_not_put_off_the_ceiling():
    assert 2 * HOUR <= given_up(log=lambda t: t // MINUTE)[0] < 2 * HOUR + MINUTE


def test_weights_from_a_slow_disk_are_never_timed_out():
    assert given_up(read=lambda t: 5_000_000 * t) is None


def test_shard_after_shard_is_never_timed_out():
    assert given_up(phase=lambda t: f"loading shard {t // (9 * MINUTE)}") is None


def test_the_limits_are_the_users():
    assert given_up(Health(stall_timeout=30))[0] == 32
    assert given_up(Health(phase_timeout=90), cpu=lambda t: t)[0] == 92


@pytest.fixture
def failure(monkeypatch, tmp_path):
    """The error of a start that logs this and lives that long, with one record in the kernel's buffer."""

    def run(log, record, seconds_in, lives=MINUTE):
        now = [float(BEGAN)]

        def sleep(seconds):
            now[0] += seconds

        clock = SimpleNamespace(monotonic=lambda: now[0], sleep=sleep)
        (tmp_path / "kmsg").write_text(f"3,1,{(BEGAN + seconds_in) * 10**6},-;{record}\n")
        monkeypatch.setattr(diagnosis, "KMSG", str(tmp_path / "kmsg"))
        for module in (startup, startup.processes, diagnosis):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(startup.processes, "is_alive", lambda _: now[0] < BEGAN + lives)
        monkeypatch.setattr(startup, "server_processes", lambda *_: [])
        monkeypatch.setattr(startup, "is_ready", lambda _: False)
        supervisor = SimpleNamespace(statuses=lambda: {"coder": Status(os.getpid())}, log=lambda *_: log)
        launch = SimpleNamespace(name="coder", url="", health=Health(stall_timeout=2 * MINUTE))
        with pytest.raises(FleetError) as raised:
            startup.await_ready(supervisor, launch, "", lambda _: None)
        return str(raised.value)

    return run


def test_a_death_without_a_word_is_explained_by_the_kernel(failure):
    error = failure(LOADING, KILL, seconds_in=1)
    assert error.startswith("coder died while starting.")
    assert "[host-out-of-memory]" in error and KILL in error


def test_a_kill_from_before_the_start_is_not_blamed(failure):
    error = failure(LOADING, KILL, seconds_in=-10)
    assert "was not recognized" in error and KILL not in error


def test_the_servers_own_cause_comes_before_the_kernels(failure):
    assert "[port-in-use]" in failure(f"{LOADING}OSError: [Errno 98] Address already in use", XID, seconds_in=1)


def test_a_stall_is_explained_by_the_kernel(failure):
    error = failure(LOADING, XID, seconds_in=1, lives=HOUR)
    assert error.startswith("coder stalled while loading weights") and "[gpu-fault]" in error


def test_a_death_at_the_first_request_is_read_from_the_log():
    fixtures = Path(__file__).parents[2] / "fixtures"
    healthy = (fixtures / "health/startup.log").read_text()
    assert startup.logged_failure(healthy) == ""
    death = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
    assert "[cuda-out-of-memory]" in startup.logged_failure(healthy + death)
