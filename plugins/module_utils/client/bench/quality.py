"""Whether a candidate answers as well as the reference does. Its limits rest on docs/explanation/accuracy.md."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace

from .results import Answers, CandidateResult, Quality, Tokens, Verdict

# Gaps between log-probabilities. A server that repeats itself exactly does not show what another type would round.
ROUNDING, EXACT, MOST_NOISE = 0.15, 0.001, 0.4
NOISE_FACTOR, DEPTH_FACTOR = 3, 1.5
DOUBT = 1.5  # times the limit: up to there, another model or kernel might round that much
CLEAR_ERRORS, CLEAR_LOSS = 3, 0.01  # a change of log-likelihood must exceed both. Rounding alone costs a little.
UNLIKELY = 2  # a greedy token whose log-probability is this far below the best was no near tie
CHOICE = "at a token that it chose"
KEPT_ACCEPTANCE = 0.8
MISREAD = 1  # a gap in reading that no rounding explains


def judge(references: list[CandidateResult], candidate: CandidateResult, *, is_exact: bool = False) -> Quality:
    """One start of the reference is enough. `is_exact` is for a change that must not even round differently."""
    known = [item.answers for item in references if item.answers and not item.answers.lacks]
    if not known:
        return Quality("not known", f"The reference gave no answers: {_lacks(*references)}.")
    if (own := candidate.answers) and own.went_down:
        return Quality("worse", f"It crashed on prompts that the reference answers: {own.lacks}.")
    if not own or own.lacks:
        return Quality("not known", f"It gave no answers: {_lacks(candidate)}.")
    if not (known := [item for item in known if item.prompts == own.prompts]):
        return Quality("not known", "It was given other prompts than the reference.")
    if is_exact:
        return _exactly(known, own)
    found = [*_abilities(known, own), _closely(known, own)]
    return min(found, key=lambda item: ("worse", "not known", "same").index(item.verdict))


def held_to_reference(trials: list[CandidateResult], *, is_exact: bool = False) -> list[CandidateResult]:
    """With verdicts in place of the answers. The reference is the service, or if exact the first and the last."""
    references = [trials[0], trials[-1]] if is_exact else [trial for trial in trials if trial.is_current]

    def held(trial: CandidateResult) -> CandidateResult:
        if trial.status != "measured" or (trial.is_current and not is_exact):
            return replace(trial, answers=None)
        quality = judge(references, trial, is_exact=is_exact)
        trial = replace(trial, answers=None, quality=quality, cause="" if quality.verdict == "same" else quality.reason)
        if is_exact and quality.verdict != "same":
            return replace(trial, status="answers differently" if trial.is_worse else "not measured")
        return trial

    return list(map(held, trials))


def gap(reference: list[Tokens], other: list[Tokens]) -> float:
    """The mean gap between the log-probabilities of the likeliest tokens. Only steps after the same tokens count."""
    gaps = []
    for one, two in zip(reference, other, strict=False):
        for token, step, own_token, own in zip(one.tokens, one.steps, two.tokens, two.steps, strict=False):
            gaps.append(statistics.fmean(abs(value - _within(own, name, value)) for name, value in step.items()))
            if token != own_token:
                break
    return statistics.fmean(gaps or [0])


def parting(reference: list[Tokens], other: list[Tokens]) -> float:
    """How unlikely the other's greedy tokens are at worst, as after a wrongly accepted draft. A mean would hide one."""
    found = [
        max(step.values()) - step[token] for text in other for token, step in zip(text.tokens, text.steps, strict=True)
    ]
    for one, two in zip(reference, other, strict=False):
        steps = zip(one.tokens, one.steps, two.tokens, strict=False)
        found += [step[token] - _within(step, own, 0) for token, step, own in steps if token != own][:1]
    return max(found, default=0)


def _within(step: dict[str, float], token: str, at_most: float) -> float:
    """A token that is not among the likeliest is at most as likely as the last of them."""
    return step.get(token, min(at_most, *step.values()))


def _lacks(*trials: CandidateResult) -> str:
    for given in filter(None, (trial.answers for trial in trials)):
        return given.lacks + (", and it crashed" if given.went_down else "")
    return "none were taken"


def _abilities(known: list[Answers], own: Answers) -> Iterator[Quality]:
    """What can be compared whatever the model. Rounding can tip one close call, so it takes two to be worse."""
    calls = [mine for mine, *theirs in zip(own.calls, *(item.calls for item in known), strict=False) if all(theirs)]
    recalls = zip(own.deep, *(item.deep for item in known), strict=False)
    forgotten = [mine.depth for mine, *theirs in recalls if all(item.is_right for item in theirs) and not mine.is_right]
    lost = [f"does not recall a phrase from {forgotten[0]} tokens back"] if forgotten else []
    if False in calls:
        lost.append(f"gets {calls.count(False)} of {len(calls)} tool calls wrong")
    if lost:
        verdict: Verdict = "worse" if len(forgotten) + calls.count(False) > 1 else "not known"
        yield Quality(verdict, f"Unlike the reference, it {' and '.join(lost)}.")
    if None in calls or (known[0].calls and not calls and (None in known[0].calls or not own.calls)):
        yield Quality("not known", "The tool calls could not be compared: they ran out of tokens, or are switched off.")
    if known[0].deep and not own.deep:
        yield Quality("not known", "Its context is too short to compare recall.")


def _parts(one: Answers, other: Answers) -> dict[str, float]:
    parts = {"in reading": gap(one.read, other.read), "in writing": gap(one.written, other.written)}
    parts["in a batch"] = gap(one.written, other.together)
    deep = zip(one.deep, other.deep, strict=False)
    return parts | {f"at a depth of {first.depth}": gap([first.written], [second.written]) for first, second in deep}


def _widest_parting(one: Answers, other: Answers) -> float:
    deep = ([item.written for item in answers.deep] for answers in (one, other))
    return max(parting(one.written, other.written), parting(one.written, other.together), parting(*deep))


def _is_misread(one: Answers, other: Answers) -> bool:
    """The V1 model runner scores a short prompt from what its drafter has overwritten, and still writes soundly.

    Source: https://github.com/vllm-project/vllm/issues/53488
    """
    least = max(MISREAD, NOISE_FACTOR * gap(one.written, other.written))
    return bool(one.acceptance or other.acceptance) and gap(one.read, other.read) > least


def _closely(known: list[Answers], own: Answers) -> Quality:
    first = known[0]
    if [text.tokens for text in first.read] != [text.tokens for text in own.read]:
        return Quality("not known", "It has another tokenizer, so only recall and tool calls were compared.")
    if any(_is_misread(*pair) for pair in itertools.combinations([*known, own], 2)):
        own, *known = (replace(item, read=[], likelihoods=[]) for item in (own, *known))
        found = _closely(known, own)
        return replace(found, reason=f"{found.reason} Only writing was compared: speculation garbles prompts' scores.")
    # The reference against itself: alone and in a batch, and one start against another.
    starts = [_parts(one, other) for one, other in itertools.product(known, repeat=2)]
    noise = max(value for parts in starts for name, value in parts.items() if "depth" not in name)
    if noise > MOST_NOISE:
        return Quality("not known", f"The reference's log-probabilities differ by {noise:.2f} from its own.")
    limit = max(ROUNDING, NOISE_FACTOR * noise)
    gaps = _parts(first, own)
    limits = {
        name: max(DEPTH_FACTOR * limit, *(NOISE_FACTOR * parts.get(name, 0) for parts in starts))
        if "depth" in name
        else limit
        for name in gaps
    }
    gaps[CHOICE] = _widest_parting(first, own)
    limits[CHOICE] = max(UNLIKELY, *(DOUBT * _widest_parting(*pair) for pair in itertools.product(known, repeat=2)))
    name = max(gaps, key=lambda name: gaps[name] / limits[name])
    loss, error = _loss(first, own)
    is_clear = abs(loss) > max(CLEAR_ERRORS * error, CLEAR_LOSS)
    depth = max((item.depth for item in own.deep[: len(first.deep)]), default=0)
    how_deep = f", to a depth of {depth} tokens." if depth else "."
    if gaps[name] <= limits[name] and not (is_clear and loss > 0):
        return Quality("same", f"It agrees within the noise{how_deep}")
    # As a kernel that no longer rounds activations to four bits. It must differ no more in the other parts.
    wider = DEPTH_FACTOR * max(gaps["in reading"], limit)
    is_even = all(size <= max(limits[part], wider) for part, size in gaps.items())
    if is_clear and loss < 0 and is_even and own.weights == first.weights:
        return Quality("same", f"It differs evenly, and rates real text {math.expm1(-loss):.1%} more likely{how_deep}")
    said = f"Its log-probabilities differ by {gaps[name]:.2f} {name}, and noise explains {limits[name]:.2f}."
    if is_clear:
        change = (
            f"It rates each token of the test texts {abs(math.expm1(-loss)):.1%} {'less' if loss > 0 else 'more'} "
            "likely."
        )
        return Quality("worse" if loss > 0 else "not known", f"{said} {change}")
    if own.weights == first.weights:
        return Quality("worse" if gaps[name] > DOUBT * limits[name] else "not known", said)
    # Other weights may differ without being worse.
    return Quality("not known", f"{said} It has other weights, and neither predicts the texts clearly better.")


def _loss(reference: Answers, own: Answers) -> tuple[float, float]:
    """How much less likely it finds each token of the same texts, and the standard error of that."""
    theirs, mine = ([value for text in item.read for value in text.own] + item.likelihoods for item in (reference, own))
    losses = [one - other for one, other in zip(theirs, mine, strict=False)]
    return (statistics.fmean(losses), statistics.pstdev(losses) / math.sqrt(len(losses))) if losses else (0, 0)


def _exactly(known: list[Answers], own: Answers) -> Quality:
    """By the text where they differ most. A batch is left out, since its rounding depends on timing."""

    def widest(other: Answers) -> float:
        pairs = zip([*known[0].read, *known[0].written], [*other.read, *other.written], strict=True)
        return max(gap([one], [two]) for one, two in pairs)

    noise, acceptance = widest(known[-1]), min(item.acceptance for item in known)
    if len(known) < 2 or noise > MOST_NOISE / 2:
        why = f"differ by {noise:.3g} themselves" if known[1:] else "did not both answer"
        return Quality("not known", f"The two starts of the reference {why}.")
    if widest(own) > NOISE_FACTOR * noise + EXACT:
        return Quality("worse", f"Its log-probabilities differ by {widest(own):.3g}, and noise is {noise:.3g}.")
    if own.acceptance < KEPT_ACCEPTANCE * acceptance:  # a damaged draft model changes no answer
        return Quality("worse", f"{own.acceptance:.0%} of its drafted tokens are kept, against {acceptance:.0%}.")
    return Quality("same", "Its log-probabilities are those of the reference.")
