import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.serve import metrics
from ansible_collections.gpufleet.vllm.plugins.module_utils.serve.watchdog import Sample, Suspicion

TIMEOUT, LOOK = 120, 30
MINUTE = 60
ASKED = 600  # when the watchdog's own request goes out


def restarted(tokens=lambda t: 0, cores=0.02, owes=lambda t: t >= ASKED, suspended=False):
    """How long after the request, and why, for a server that goes on like this for a day."""
    samples = (Sample(t, (tokens(t),), cores * t, suspended, owes(t)) for t in range(0, 86400, LOOK))
    suspicion = Suspicion(next(samples))
    return next(((sample.time - ASKED, why) for sample in samples if (why := suspicion.verdict(sample, TIMEOUT))), None)


def test_an_idle_server_is_left_alone():
    assert restarted(owes=lambda t: False) is None


def test_a_server_whose_queue_holds_up_the_request_is_left_alone_while_it_makes_tokens():
    assert restarted(tokens=lambda t: t // MINUTE) is None


def test_a_prefill_of_twenty_minutes_is_left_alone_each_time():
    assert restarted(tokens=lambda t: t // (20 * MINUTE), cores=1) is None


def test_a_frozen_engine_is_restarted_and_the_idle_time_before_does_not_count():
    waited, why = restarted()
    assert (waited, why) == (TIMEOUT, "its engine was frozen, with a request waiting for 2m00s")


def test_workers_that_spin_for_a_suspended_engine_are_no_prefill():
    assert restarted(cores=2, suspended=True)[0] == TIMEOUT


def test_an_engine_that_spins_is_restarted_in_the_end():
    waited, why = restarted(cores=1)
    assert (waited, why) == (30 * MINUTE, "its engine was busy for 30m00s without a single token")


@pytest.mark.parametrize(("waits", "is_restarted"), [(TIMEOUT - LOOK, False), (TIMEOUT + LOOK, True)])
def test_an_answer_in_time_clears_the_suspicion(waits, is_restarted):
    assert bool(restarted(owes=lambda t: t % ASKED < waits)) == is_restarted


def test_a_prefill_that_only_fills_the_cache_counts_as_work():
    assert metrics.work_done({"kv_cache_usage_perc": 0.1}) != metrics.work_done({"kv_cache_usage_perc": 0.2})
