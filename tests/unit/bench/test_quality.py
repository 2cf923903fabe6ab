"""The quality guard: on what real vLLM answered, on the stand-in, and on answers made for one rule."""

import json
import lzma
import random
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench import answers, quality
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.bench.results import Answers, CandidateResult, Tokens
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.client import Client
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.expectation import Expectation
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.server import Server
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize

from tests.standins.vllm.vllm import api, server

# `answers.ask` on vLLM 0.33.0 with the demo's model on a CPU. docs/explanation/measuring.md has the settings.
RECORDED = Path(__file__).parents[2] / "fixtures/answers.json.xz"


@cache
def real(name="float32"):
    return serialize.load(Answers, json.loads(lzma.decompress(RECORDED.read_bytes()))[name])


def judged(own, *references, **keys):
    own, *references = (CandidateResult("", {}, "measured", answers=item) for item in (own, *(references or [real()])))
    return quality.judge(references, own, **keys)


@pytest.mark.parametrize("reference", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("name", "verdict", "reason"),
    [
        ("bfloat16", "same", "787 tokens"),
        ("float32", "same", "within the noise"),
        ("speculation", "same", "787 tokens"),
        ("rope", "worse", "at a depth of"),
        ("weights", "worse", "differ by"),
    ],
)
def test_real_rounding_passes_and_real_damage_does_not(reference, name, verdict, reason):
    found = judged(real(name), real(reference))
    assert (found.verdict, reason in found.reason) == (verdict, True)


def test_a_loader_may_not_even_round_differently():
    verdicts = [judged(real(name), real(), real(), is_exact=True).verdict for name in ("float32", "bfloat16")]
    assert verdicts == ["same", "worse"]


def shaken(texts, by, seed=0, lower=0):
    chance = random.Random(seed)
    return [
        Tokens(text.tokens, [{k: v - lower + chance.gauss(0, by) for k, v in step.items()} for step in text.steps])
        for text in texts
    ]


@pytest.mark.parametrize("part", ["read", "written", "together"])
def test_a_fault_of_prefill_or_decoding_or_batching_alone_is_seen(part):
    assert judged(replace(real(), **{part: shaken(getattr(real(), part), 0.5)})).verdict == "worse"


def test_a_near_tie_may_fall_either_way_but_an_unlikely_token_may_not_be_taken():
    def verdict(second):
        steps = [{"a": -0.7, "b": second}, {"x": -0.1}]
        reference, own = [Tokens(["a", "x"], steps)], [Tokens(["b", "y"], [steps[0], {"y": -3}])]
        return judged(*(replace(real(), written=texts, together=texts) for texts in (own, reference))).verdict

    assert (verdict(-0.71), verdict(-4)) == ("same", "worse")


def test_the_references_own_noise_is_the_yardstick_and_the_candidates_is_no_excuse():
    def noisy(by, seed):
        return replace(real(), together=shaken(real().together, by, seed))

    own = noisy(0.4, 1)
    assert judged(own).verdict == "worse"
    assert judged(own, noisy(0.2, 2)).verdict == "same"
    assert judged(own, real(), replace(real(), read=shaken(real().read, 0.2))).verdict == "same"
    assert judged(real(), noisy(1, 2)).verdict == "not known"
    assert judged(replace(real(), read=shaken(real().read, 0, lower=0.1)), noisy(0.2, 2)).verdict == "worse"


def test_a_gap_a_little_over_the_limit_condemns_nothing():
    assert judged(replace(real(), written=shaken(real().written, 0.22))).verdict == "not known"


@pytest.mark.parametrize(("lower", "verdict"), [(0, "not known"), (-0.3, "not known"), (0.3, "worse")])
def test_other_weights_are_worse_only_if_they_predict_worse(lower, verdict):
    assert judged(replace(real(), weights="other", read=shaken(real().read, 0.5, lower=lower))).verdict == verdict


def test_a_repair_of_the_reference_may_be_taken():
    found = judged(real(), replace(real(), read=shaken(real().read, 0.5, lower=0.3)))
    assert (found.verdict, "more likely" in found.reason) == ("same", True)


def test_one_unlikely_token_among_hundreds_is_seen():
    first, *rest = real().written
    steps = [*first.steps[:-1], first.steps[-1] | {"zebra": -9}]
    found = judged(replace(real(), written=[Tokens([*first.tokens[:-1], "zebra"], steps), *rest]))
    assert (found.verdict, "a token that it chose" in found.reason) == ("worse", True)


def test_a_slight_gain_on_short_texts_excuses_no_damage_at_depth():
    assert judged(replace(real("rope"), read=shaken(real().read, 0, lower=-0.003))).verdict == "worse"


def test_the_passages_show_a_loss_that_the_short_texts_cannot():
    reference, own = replace(real(), likelihoods=[-2] * 5000), replace(real("weights"), weights="other")
    verdicts = [judged(replace(own, likelihoods=[-2.02] * count), reference).verdict for count in (0, 5000)]
    assert verdicts == ["not known", "worse"]


def test_another_tokenizer_is_held_to_recall_and_tools_only():
    other = replace(real(), read=real().read[::-1])
    forgetful = replace(other, deep=[replace(item, is_right=False) for item in other.deep])
    assert [judged(own).verdict for own in (other, forgetful)] == ["not known", "worse"]


@pytest.mark.parametrize(
    ("reference", "own", "verdict"),
    [
        ([True, True, True], [True, False, False], "worse"),
        ([True, True, True], [True, True, False], "not known"),
        ([True, False, False], [True, False, False], "same"),
        ([True, True, True], [True, None, None], "not known"),
        ([None, None, None], [True, True, True], "not known"),
        ([True, True, True], [], "not known"),
        ([], [False, False, False], "same"),
    ],
)
def test_a_candidate_owes_the_calls_that_the_reference_makes(reference, own, verdict):
    assert judged(replace(real(), calls=own), replace(real(), calls=reference)).verdict == verdict


@pytest.mark.parametrize("own", [None, Answers(lacks="refused"), {"prompts": "other"}, {"deep": []}])
def test_what_was_not_compared_is_not_the_same(own):
    assert judged(replace(real(), **own) if isinstance(own, dict) else own).verdict == "not known"


def test_going_down_is_worse_unless_the_reference_does_too():
    down = Answers(lacks="status 500", went_down=True)
    assert (judged(down).verdict, judged(down, down).verdict) == ("worse", "not known")


def asked(folder, *flags, **environment):
    (folder / "config.json").write_text("{}")
    with server.running("--enable-auto-tool-choice", *flags, model=folder, **environment) as running:
        return answers.ask(Server(Client(running.url, 30), Expectation(tools=True)))


@pytest.mark.parametrize(
    ("environment", "verdict", "reason"),
    [
        ({"STANDIN_FAULT": "drift"}, "same", "to a depth of"),
        ({"STANDIN_FAULT": "worse"}, "worse", "less likely"),
        ({"STANDIN_FAULT": "forgets"}, "worse", "does not recall"),
        ({"STANDIN_FAULT": "error"}, "not known", "500"),
        ({"STANDIN_TOOLS": "bad-arguments"}, "not known", "1 of 1 tool calls"),
        ({"STANDIN_REASONING": "endless"}, "not known", "ran out of tokens"),
        ({"STANDIN_TASK": "embed"}, "not known", "404"),
    ],
)
def test_the_stand_in_acts_out_each_verdict(tmp_path, environment, verdict, reason):
    found = judged(asked(tmp_path, **environment), asked(tmp_path))
    assert (found.verdict, reason in found.reason) == (verdict, True)


def test_a_server_that_leaves_out_log_probabilities_is_not_known(tmp_path, monkeypatch):
    monkeypatch.setattr(api.model, "logprobs", lambda *_: None)
    assert "log-probabilities" in asked(tmp_path).lacks


def test_a_tokenizer_that_refuses_template_options_still_makes_its_calls(tmp_path, monkeypatch):
    def chat(self, request, chat=api.Api.chat):
        if "chat_template_kwargs" in request:
            raise api.Refusal(400, "chat_template is not supported for Mistral tokenizers.")
        return chat(self, request)

    monkeypatch.setattr(api.Api, "chat", chat)
    assert asked(tmp_path).calls[0] is True


def test_a_long_context_is_bounded_in_size_and_in_time(tmp_path, monkeypatch):
    assert 20_000 < asked(tmp_path, "--max-model-len", "1M").deep[-1].depth < 65536
    monkeypatch.setattr(answers, "DEPTH_SECONDS", 0.05)
    assert len(asked(tmp_path, "--max-model-len", "1M", STANDIN_PREFILL_PER_SECOND="5000").deep) == 1


def test_a_drafter_that_garbles_the_scores_of_prompts_neither_condemns_nor_excuses():
    def garbled(seed):
        return replace(real(), read=shaken(real().read, 2, seed, lower=6), acceptance=0.6)

    damaged = replace(real(), written=shaken(real().written, 0.5))
    pairs = ((garbled(0), real()), (garbled(0), garbled(1)), (damaged, garbled(0)))
    assert [judged(*pair).verdict for pair in pairs] == ["same", "same", "worse"]
    assert judged(replace(garbled(0), acceptance=0)).verdict == "worse"
