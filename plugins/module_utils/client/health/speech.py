"""The check of a model that transcribes."""

from __future__ import annotations

import functools
import io
import itertools
import math
import random
import re
import struct
import wave
from collections.abc import Iterator

from .client import AudioForm, Reply
from .outcomes import Failed, Inconclusive
from .server import Server
from .text import BROKEN_CHARACTERS, SUSPECTS, excerpt, flaw

PATH = "/v1/audio/transcriptions"
MOST_TOKENS = 32
FEWEST_WORDS = 3  # of the five, which a model does not make up
# Newer releases hide the ImportError behind the second.
CANNOT_DECODE = re.compile(r"vllm\[audio]|Invalid or unsupported audio file")
PACKAGES = "[av, librosa, soundfile, soxr]"  # they serve old releases and new ones
ADD_TO_ENVIRONMENT = (
    f"pass -e vllm_update=SERVICE.runtime, which pins vLLM's audio extra, or give the runtime `packages: {PACKAGES}`"
)
ADD_TO_IMAGE = f"change the runtime to `build: {{base: IMAGE, packages: {PACKAGES}}}`"


def is_offered(server: Server) -> bool:
    """Older releases have the route for every model, and refuse only a request that is well formed."""
    if server.request(PATH, {}).is_absent:
        return False
    return "transcription" in server.expected.skip or not _transcribe(server).is_absent


def check_transcription(server: Server) -> str:
    reply = _transcribe(server)
    if CANNOT_DECODE.search(reply.error):
        raise Failed(
            f"the server cannot decode a WAV file ({reply.error}). With a wheel or source, {ADD_TO_ENVIRONMENT}; "
            f"with an image, {ADD_TO_IMAGE}"
        )
    text = reply.json()["text"]
    heard = [word for digit, word in enumerate(WORDS, 1) if re.search(rf"(?i)\b{word}\b|{digit}", text)]
    if len(heard) >= FEWEST_WORDS:
        return f'a synthetic voice that counts to five was heard as "{excerpt(text)}"'
    # Sound models answer what they cannot make out with nothing, an invention or a loop. NaN gives token 0, the "!".
    if "!" * 8 in text or flaw(text) == BROKEN_CHARACTERS:
        raise Failed(f'the transcript "{excerpt(text)}" is not readable text; {SUSPECTS}')
    raise Inconclusive(f'the audio was read, but a synthetic voice that counts to five was heard as "{excerpt(text)}"')


def _transcribe(server: Server) -> Reply:
    fields = {"model": server.name, "temperature": "0", "max_completion_tokens": str(MOST_TOKENS)}
    reply = server.request(PATH, AudioForm(fields | {"language": "en"}, recording()))
    return server.request(PATH, AudioForm(fields, recording())) if "language" in reply.error.lower() else reply


# A recording of a few spoken digits, made by formant synthesis, so that no audio file has to be shipped.

RATE = 16_000  # what speech models take, so no resampler is needed
BANDWIDTHS = (80, 100, 150, 250, 300)
# Milliseconds from the point before; loudness of voice and of hiss; the hiss's centre; three formants, in Hz.
Point = tuple[float, ...]
WORDS: dict[str, tuple[Point, ...]] = {
    "one": (
        (0, 0, 0, 0, 290, 610, 2150),
        (70, 0.7, 0, 0, 300, 630, 2150),
        (100, 1, 0, 0, 640, 1150, 2500),
        (110, 0.9, 0, 0, 620, 1300, 2550),
        (35, 0.5, 0, 0, 270, 1500, 2600),
        (110, 0.4, 0, 0, 250, 1500, 2600),
        (40, 0, 0, 0, 250, 1500, 2600),
    ),
    "two": (
        (0, 0, 0, 4200, 350, 1700, 2600),
        (4, 0, 0.5, 4200, 350, 1700, 2600),
        (85, 0, 0.1, 3200, 350, 1650, 2400),
        (15, 1, 0, 3200, 350, 1600, 2300),
        (200, 0.9, 0, 3200, 320, 1000, 2200),
        (80, 0, 0, 3200, 300, 850, 2200),
    ),
    "three": (
        (0, 0, 0, 6000, 320, 1300, 1900),
        (30, 0, 0.04, 6000, 320, 1300, 1900),
        (80, 0, 0.04, 6000, 320, 1200, 1700),
        (15, 0.8, 0, 6000, 330, 1150, 1500),
        (50, 1, 0, 6000, 340, 1250, 1550),
        (100, 1, 0, 6000, 310, 2100, 2750),
        (130, 0.9, 0, 6000, 280, 2280, 3000),
        (70, 0, 0, 6000, 270, 2280, 3000),
    ),
    "four": (
        (0, 0, 0, 5000, 400, 850, 2300),
        (30, 0, 0.04, 5000, 400, 850, 2300),
        (80, 0, 0.04, 5000, 400, 850, 2300),
        (15, 1, 0, 5000, 450, 820, 2400),
        (130, 1, 0, 5000, 480, 800, 2350),
        (130, 0.8, 0, 5000, 470, 1150, 1550),
        (70, 0, 0, 5000, 440, 1200, 1500),
    ),
    "five": (
        (0, 0, 0, 5000, 500, 1100, 2300),
        (30, 0, 0.04, 5000, 500, 1100, 2300),
        (80, 0, 0.04, 5000, 500, 1100, 2300),
        (15, 1, 0, 5000, 650, 1100, 2400),
        (140, 1, 0, 5000, 740, 1200, 2500),
        (150, 0.8, 0, 5000, 470, 1850, 2500),
        (45, 0.25, 0.02, 5000, 250, 1300, 2200),
        (70, 0, 0, 5000, 220, 1100, 2100),
    ),
}
PAUSE = [0.0] * (RATE // 6)


class _Resonator:
    def __init__(self) -> None:
        self.last = self.before = 0.0

    def __call__(self, sample: float, centre: float, bandwidth: float) -> float:
        radius = math.exp(-math.pi * bandwidth / RATE)
        b, c = 2 * radius * math.cos(2 * math.pi * centre / RATE), -radius * radius
        self.last, self.before = (1 - b - c) * sample + b * self.last + c * self.before, self.last
        return self.last


@functools.cache
def recording() -> bytes:
    """A WAV file of three seconds, the same every time."""
    samples = [*PAUSE, *(sample for points in WORDS.values() for sample in (*_word(points), *PAUSE))]
    scale = 20_000 / max(map(abs, samples))
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, RATE, 0, "NONE", ""))
        sound.writeframes(struct.pack(f"={len(samples)}h", *(round(sample * scale) for sample in samples)))
    return file.getvalue()


def _word(points: tuple[Point, ...]) -> Iterator[float]:
    noise, hisser, tract = random.Random(0), _Resonator(), [_Resonator() for __ in BANDWIDTHS]
    track, phase = list(_between(points)), 0.0
    for index, (voice, hiss, centre, *formants) in enumerate(track):
        phase = (phase + (135 - 40 * index / len(track)) / RATE) % 1  # the pitch falls through each word
        opening = phase / 0.6  # the vocal folds are open for this part of a period
        sample = voice * (2 * opening - 3 * opening**2 if opening < 1 else 0)
        for resonator, formant, bandwidth in zip(tract, (*formants, 3400, 4200), BANDWIDTHS, strict=True):
            sample = resonator(sample, formant, bandwidth)
        yield sample + hisser(hiss * noise.uniform(-1, 1), centre, 1500)


def _between(points: tuple[Point, ...]) -> Iterator[list[float]]:
    for (__, *start), (milliseconds, *end) in itertools.pairwise(points):
        steps = int(milliseconds * RATE / 1000)
        for step in range(steps):
            yield [a + (b - a) * step / steps for a, b in zip(start, end, strict=True)]
