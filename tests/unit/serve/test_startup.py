from ansible_collections.gpufleet.vllm.plugins.module_utils.description.spec import Health
from ansible_collections.gpufleet.vllm.plugins.module_utils.serve.startup import Patience, Sample

MINUTE, HOUR = 60, 3600
IDLE = 0.01  # of a core


def given_up(health=None, phase=lambda t: "compiling", log=lambda t: 0, cpu=lambda t: IDLE * t, read=lambda t: 0):
    """When and why, for a start that goes on like this for five hours."""
    samples = (Sample(t, phase(t), int(log(t)), cpu(t), int(read(t))) for t in range(0, 5 * HOUR, 2))
    patience = Patience(health or Health(), next(samples))
    return next(((sample.time, why) for sample in samples if (why := patience.exhausted(sample))), None)


def test_a_start_without_a_sign_of_life_stalls():
    when, why = given_up(log=lambda t: min(t, 100))
    assert 100 + 10 * MINUTE <= when < 100 + 11 * MINUTE
    assert why.startswith("stalled while compiling")
    assert "health.stall_timeout" in why


def test_a_silent_busy_compiler_has_until_the_ceiling():
    when, why = given_up(cpu=lambda t: t)
    assert 2 * HOUR <= when < 2 * HOUR + MINUTE
    assert "health.phase_timeout" in why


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
