"""Which tool and reasoning parsers a model needs, by the markers in its chat template or in a reply.

Source: the formats in parser/, tool_parsers/ and reasoning/ of vLLM 0.36.0, and its recipes. Families reuse each
other's markers, so where the parsers of one format differ, a rule also asks for a sign of the family.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import KeyPath, shown
from . import history, recipes
from .model_files import ModelFiles

TOOL, REASONING = "tool-call-parser", "reasoning-parser"
THINK = "<think>"


@dataclass(frozen=True)
class Choice:
    parser: str  # empty: none
    why: str


class Rule(NamedTuple):
    tool: str
    markers: str = ""  # the template has all of these words, in which \s is a space
    family: str = ""  # a pattern for the start of the model's type or architecture
    reasoning: str = ""  # empty: by the rules for <think>
    why_none: str = ""


DEEPSEEK = "<｜tool▁calls▁begin｜>"  # noqa: RUF001
DSML = "｜DSML｜"  # noqa: RUF001
XML, PAIRS, JSON = "<tool_call> <function= <parameter=", "<tool_call> <arg_key>", '<tool_call> "arguments'
# The first that fits counts.
RULES = (
    # vLLM renders the prompts of these with code of its own, whatever template they have.
    Rule("deepseek_v41", family="deepseekv41", reasoning="deepseek_v41"),
    Rule("deepseek_v4", family="deepseekv4(for|\\b)", reasoning="deepseek_v4"),
    Rule("deepseek_v32", family="deepseekv32", reasoning="deepseek_v3"),
    Rule("qwen4", family="qwen4moe", reasoning="qwen4"),
    Rule("kimi_k3", family="kimik3", reasoning="kimi_k3"),
    Rule("ergo", family="ergofor", reasoning="ergo"),
    Rule("inkling", family="inkling", reasoning="inkling"),
    # Markers that only one family has.
    Rule("openai", "<|channel|> <|call|>", reasoning="openai_gptoss"),
    Rule("gemma4", "<|tool_call>", reasoning="gemma4"),
    Rule("functiongemma", "<start_function_call>"),
    Rule("minimax_m3", "]<]minimax[>[", reasoning="minimax_m3"),
    Rule("minimax_m2", "<minimax:tool_call>", reasoning="minimax_m2"),
    Rule("seed_oss", "<seed:tool_call>", reasoning="seed_oss"),
    Rule("zaya", "<zyphra_tool_call>", reasoning="zaya"),
    Rule("k2_horizon", "<ifm|tool_call", reasoning="k2_horizon"),
    Rule("kimi_k2", "<|tool_calls_section_begin|>"),
    Rule("longcat", "<longcat_tool_call>"),
    Rule("dots", "<dots_function_call>"),
    Rule("apertus", "<|tools_prefix|>"),
    Rule("inkling", "<|message_model|>", reasoning="inkling"),
    Rule("mistral", "[TOOL_CALLS] [THINK]", reasoning="mistral"),
    Rule("mistral", "[TOOL_CALLS]"),
    Rule("lfm2", "<|tool_call_start|>"),
    Rule("lfm2", "<|tool_list_start|>"),
    Rule("muse", "<atem: commentary", reasoning="muse"),
    Rule("muse_glimmer", "<atem:", reasoning="muse_glimmer"),
    Rule("deepseek_v41", f"<{DSML}\\scalls>", reasoning="deepseek_v41"),
    Rule("deepseek_v4", f"{DSML}tool_calls", reasoning="deepseek_v4"),
    Rule("deepseek_v32", f"{DSML}function_calls", reasoning="deepseek_v3"),
    Rule("", DEEPSEEK, "qwen|llama", "deepseek_r1", "the model has DeepSeek's template, but not its tool tokens"),
    Rule("deepseek_v3", f"{DEEPSEEK} ```json"),
    Rule("deepseek_v32", f"{DEEPSEEK} is_only_sys", reasoning="deepseek_v3"),
    Rule("deepseek_v31", DEEPSEEK, reasoning="deepseek_v3"),
    Rule("minicpm5", "<function\\sname= <param\\sname="),
    Rule("olmo3", "<function_calls> <functions>"),
    Rule("granite", "<|tool_call|> <|start_of_role|>"),
    # Formats that several families share.
    Rule("poolside_v1", f"{PAIRS} <assistant>", reasoning="poolside_v1"),
    Rule("ling3", PAIRS, "bailing", "ling3"),
    Rule("glm47", f"{PAIRS} <|observation|>", reasoning="glm47"),
    Rule("", PAIRS, why_none="glm47, poolside_v1, ling3 and others share its markers. The model's card may name one"),
    Rule("mimo", XML, "mimo", "mimo"),
    Rule("step3p5", XML, "step3p[57]", "step3p5"),
    Rule("step5", XML, "step5", "step5"),
    Rule("granite_toolcall_parser", XML, "granite", "granite_thinking_parser"),
    Rule("qwen3_coder", XML),
    Rule("ripple", JSON, "ripple", "ripple"),
    Rule("ernie45", JSON, "ernie", "ernie45"),
    Rule("hermes", JSON),
    Rule("llama3_json", '<|start_header_id|> "parameters"'),
)
# Where a model thinks between <think> and </think>. The first that fits counts.
THINKING = (
    Rule("minicpm5"),  # its recipes use none
    Rule("kimi_k2", reasoning="kimi_k2"),
    Rule("olmo3", reasoning="olmo3"),
    Rule("", "truncate_history_thinking", reasoning="nemotron_v3"),
    Rule("", family="nemotronh", reasoning="nemotron_v3"),
    Rule("", family="minicpmv", reasoning="minicpmv"),
    Rule("", "<|im_start|> enable_thinking", reasoning="qwen3"),
    Rule("", "<|im_start|> reasoning_content", reasoning="qwen3"),
    Rule("", family="qwen3", reasoning="qwen3"),
)
# How a call begins in a reply, and the parsers that read it, the most common first. The first that fits counts.
FORMATS = (
    (r"]<]minimax\[>\[", "minimax_m3"),
    ("<minimax:tool_call>", "minimax_m2"),
    ("<seed:tool_call>", "seed_oss"),
    ("<zyphra_tool_call>", "zaya zaya_xml"),
    (r"<ifm\|tool_call", "k2_horizon"),
    (r"<\|tool_calls?_(section_)?begin\|>", "kimi_k2"),
    ("<longcat_tool_call>", "longcat"),
    ("<dots_function_call>", "dots"),
    (r"<\|tools_prefix\|>", "apertus"),
    (r"<\|content_invoke_tool_json\|>", "inkling"),
    (r"\[TOOL_CALLS]", "mistral"),
    (r"<\|tool_call_start\|>", "lfm2"),
    ("<atem:", "muse muse_glimmer musespark"),
    (f"<{DSML} (calls|invoke)", "deepseek_v41"),
    (f"<{DSML}tool_calls", "deepseek_v4"),
    (f"<{DSML}function_calls", "deepseek_v32"),
    ("function<.tool▁sep.>", "deepseek_v3"),
    ("<.tool▁sep.>", "deepseek_v31"),
    (r"<\|tool_call>", "gemma4"),
    ("<start_function_call>", "functiongemma"),
    (r"<\|tool_call\|>", "granite"),
    (r"to=functions\.", "openai"),
    ("<function name=", "minicpm5"),
    (r"<function_calls>\s*\w+\(", "olmo3"),
    (r"<function=[\w.-]+>\s*<", "qwen3_coder qwen3_xml qwen4 mimo step3p5 step5 granite_toolcall_parser"),
    (r"<tool_call>\s*[\w.-]+\s*<arg_key>", "glm47 glm45 poolside_v1 ling3"),
    (r"<tool_call>\s*\{", "hermes qwen3_json granite4 ripple ernie45"),
    (r"functools\[", "phi4_mini_json"),
    (r'<\|python_tag\|>|"name"\s*:\s*"[\w.-]+"\s*,\s*"parameters"', "llama3_json llama4_json"),
    # A server that knows no such tokens leaves the markers out of the text.
    (r"<\|python_start\|>|(^|`)\s*\[\w+\(", "pythonic llama4_pythonic lfm2"),
    (r"\bcall:[\w.-]+\{", "gemma4"),
    (r'(^|`)\s*\[\s*\{\s*"name"\s*:', "xlam"),
    (r'"name"\s*:\s*"[\w.-]+"\s*,\s*"arguments"', "hermes"),
)
# The reasoning parsers that look for other markers than <think>, with those that look for the same.
OWN_THOUGHTS = (
    *("openai_gptoss", "gemma4", "mistral", "inkling", "seed_oss", "ergo", "kimi_k3", "minimax_m3", "k2_horizon"),
    "muse muse_glimmer musespark",
)
THINK_PARSERS = (
    "deepseek_r1 deepseek_v3 deepseek_v4 deepseek_v41 qwen3 qwen4 glm45 glm47 nemotron_v3 minimax_m2 kimi_k2 mimo "
    "poolside_v1 ling3 step3p5 step5 olmo3 zaya ripple minicpmv granite_thinking_parser"
)
LONGEST_REPLY = 20_000


def of_reply(text: str) -> list[str]:
    """The tool parsers for a call that stayed in a reply's text, the likeliest first.

    The text may be cut off, or be the message of a failed tools check, which quotes it.
    """
    return next((names.split() for pattern, names in FORMATS if re.search(pattern, text[:LONGEST_REPLY])), [])


def of_files(files: ModelFiles) -> dict[str, Choice]:
    """By flag."""
    if rule := next((rule for rule in RULES if _fits(rule, files)), None):
        why = _evidence(rule, files)
        tool = Choice(rule.tool, rule.why_none or why)
        return {TOOL: tool, REASONING: Choice(rule.reasoning, why) if rule.reasoning else _thinking(files, rule.tool)}
    if files.has_response_template:
        return dict.fromkeys((TOOL, REASONING), Choice("hf", "tokenizer_config.json describes the model's replies"))
    if not files.template:
        is_mistral = "tekken.json" in files.names
        none = Choice("", "the model has no chat template")
        return {TOOL: Choice("mistral", "the model has Mistral's tokenizer") if is_mistral else none, REASONING: none}
    why = "the chat template has no tools"
    if re.search(r"\btool", files.template):
        why = "the chat template's tool calls are in no format that is recognized. The model's card may name a parser"
    return {TOOL: Choice("", why), REASONING: _thinking(files, "")}


def _thinking(files: ModelFiles, tool: str) -> Choice:
    template = files.template
    always = THINK in template.rpartition("add_generation_prompt")[2]
    if tool == "deepseek_v3":  # R1's template drops earlier thoughts, and V3's knows of none
        is_r1 = "</think>" in template
        return Choice("deepseek_r1" if is_r1 else "deepseek_v3", f"the chat template is {'R1' if is_r1 else 'V3'}'s")
    if not (always or (THINK in template and "enable_thinking" in template)):
        return Choice("", "the chat template does not ask the model to think")
    for rule in THINKING:
        if rule.tool in ("", tool) and _fits(rule, files):
            why = f"the model thinks in {THINK}, as {rule.reasoning} expects"
            return Choice(rule.reasoning, why if rule.reasoning else "vLLM's recipes for this family use none")
    if always and "thinking" not in template and "</think>" not in template.rpartition("add_generation_prompt")[2]:
        return Choice("deepseek_r1", f"the chat template opens every answer with {THINK}")
    return Choice("", f"the model can think in {THINK}, but a wrong parser would return whole answers as reasoning")


def _fits(rule: Rule, files: ModelFiles) -> bool:
    is_family = not rule.family or re.search(rf"\b(?:{rule.family})", files.family)
    return bool(is_family) and all(marker in files.template for marker in _markers(rule))


def _markers(rule: Rule) -> list[str]:
    return [marker.replace("\\s", " ") for marker in rule.markers.split()]


def _evidence(rule: Rule, files: ModelFiles) -> str:
    markers = " and ".join(marker.strip('"') for marker in _markers(rule))
    parts = [f"the chat template has {markers}"] if rule.markers else []
    if rule.family and files.family:
        parts.append(f"the model's type is {files.pin.config.get('model_type') or files.family.split()[0]}")
    return ", and ".join(parts)


def check_parsers(service: Service, files: ModelFiles | None, at: KeyPath) -> None:
    """Only a warning: a fine-tune may have been taught another format than its template's."""
    if service.args.keys() & {"chat-template", "tokenizer", "tool-parser-plugin", "reasoning-parser-plugin"}:
        return
    model = service.models["model"].name
    recipe, found = recipes.find(model, []), of_files(files) if files else {}
    for flag, harm in (
        (TOOL, "Tool calls would not be recognized."),
        (REASONING, "The reasoning would not be separated from the answer."),
    ):
        wanted = [found[flag]] if flag in found and found[flag].parser else []
        if recipe and flag in recipe.args:
            wanted.insert(0, Choice(recipe.args[flag], "vLLM's recipe says so"))
        elif not files and (others := [item for item in recipes.of_other_sizes(model) if flag in item.args]):
            wanted = [Choice(item.args[flag], f"vLLM's recipe for {item.name} says so") for item in others]
        given = str(service.args.get(flag))
        if given == "hf" or given not in history.releases_by_name(flag):
            continue
        never_thinks = files and files.template and not re.search("(?i)think|reasoning", files.template)
        if not wanted and never_thinks and flag == REASONING and given in THINK_PARSERS.split():
            (at / "args" / flag).warn(
                f"{shown(given)} does not fit {model}, whose chat template has no thinking mode. "
                "The parser may return whole answers as reasoning. Remove it."
            )
        groups = [group for choice in wanted for group in _groups(flag) if choice.parser in group]
        if groups and not any(given in group for group in groups):
            right = wanted[0]
            (at / "args" / flag).warn(f"{shown(given)} does not fit {model}. {harm} Write {right.parser}: {right.why}.")


def _groups(flag: str) -> Iterator[list[str]]:
    """The parsers of each format."""
    groups = [names for __, names in FORMATS] if flag == TOOL else [*OWN_THOUGHTS, THINK_PARSERS]
    return (names.split() for names in groups)
