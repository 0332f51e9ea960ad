"""A small chat template for each syntax of tool calls, and the reader of replies."""

import dataclasses
import json
import re
import subprocess

from support.programs import BUILD
from support.scripted import END
from support.templates import reference

XTML_TOKENS = ("<|open|>", "<|close|>", "<|sep|>")
SKELETON = """
{%- macro shown(value) %}{{ value if value is string else value | tojson }}{% endmacro %}
{%- for m in messages %}<|turn|>{{ m.role }}:
{%- if m.role == 'assistant' %}OPENER{{ m.reasoning_content }}CLOSER{{ m.content or '' }}ENDING
{%- if m.tool_calls %}CALLS{% endif %}
{%- else %}{{ m.content }}{% endif %}<|end_of_turn|>
{%- endfor %}
{%- if add_generation_prompt %}<|turn|>assistant:
{%- for name in NAMES if name == messages[-1].content %}cue:{{ name }};{% endfor %}OPENER
{%- endif %}"""


@dataclasses.dataclass(frozen=True)
class Format:
    """`calls` has CALL for each `call`, and that has ARGUMENTS for each `argument`."""

    calls: str
    call: str
    argument: str = ""
    between: str = ""
    opener: str = "<think>"
    closer: str = "</think>"
    ending: str = ""

    @property
    def template(self):
        arguments = "{% for k, v in c.arguments.items() %}" + self.argument + "{% endfor %}"
        call = self.call.replace("ARGUMENTS", arguments)
        call = "{% for t in m.tool_calls %}{% set c = t.function %}" + call
        call += "{% if not loop.last %}" + self.between + "{% endif %}{% endfor %}"
        parts = {"CALLS": self.calls.replace("CALL", call), "OPENER": self.opener}
        parts |= {"CLOSER": self.closer, "ENDING": self.ending}
        # Jinja would trim a line end that follows a tag.
        return re.sub("|".join(parts), lambda m: parts[m[0]].replace("\n", "{{ '\\n' }}"), SKELETON)


def _dsml(calls, space):
    invoke, parameter = f"｜DSML｜{space}invoke", f"｜DSML｜{space}parameter"
    return Format(
        f"\n\n<｜DSML｜{calls}>\nCALL</｜DSML｜{calls}>",
        "<" + invoke + ' name="{{ c.name }}">\nARGUMENTS</' + invoke + ">\n",
        "<" + parameter + ' name="{{ k }}" string="{{ (v is string) | tojson }}">'
        "{{ shown(v) }}</" + parameter + ">\n",
    )


def _hy3(text):
    return re.sub(r"(</?\w+)>", r"\1:opensource>", text)


KIMI_TYPE = (
    "{{ 'string' if v is string else 'boolean' if v is boolean else 'number' if v is number"
    " else 'null' if v is none else 'object' if v is mapping else 'array' }}"
)
JSON_CALL = '{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}'
FORMATS = {
    "deepseek-v4.1": _dsml(" calls", " "),
    "deepseek-v4": _dsml("tool_calls", ""),
    "kimi-k3": Format(
        "<|open|>tools<|sep|>CALL<|close|>tools<|sep|>",
        '<|open|>call tool="{{ c.name }}" index="{{ loop.index }}"<|sep|>'
        "ARGUMENTS<|close|>call<|sep|>",
        '<|open|>argument key="{{ k }}" type="' + KIMI_TYPE + '"<|sep|>{{ shown(v) }}'
        "<|close|>argument<|sep|>",
        opener="<|open|>think<|sep|>",
        closer="<|close|>think<|sep|><|open|>response<|sep|>",
        ending="<|close|>response<|sep|>",
    ),
    "glm": Format(
        "CALL",
        "<tool_call>{{ c.name }}ARGUMENTS</tool_call>",
        "<arg_key>{{ k }}</arg_key><arg_value>{{ shown(v) }}</arg_value>",
    ),
    "hy3": Format(
        _hy3("<tool_calls>\nCALL</tool_calls>"),
        _hy3("<tool_call>{{ c.name }}<tool_sep>\nARGUMENTS</tool_call>\n"),
        _hy3("<arg_key>{{ k }}</arg_key>\n<arg_value>{{ shown(v) }}</arg_value>\n"),
        opener=_hy3("<think>"),
        closer=_hy3("</think>"),
    ),
    "qwen3.6": Format(
        "{% if m.content %}\n\n{% endif %}CALL",
        "<tool_call>\n<function={{ c.name }}>\nARGUMENTS</function>\n</tool_call>",
        "<parameter={{ k }}>\n{{ shown(v) }}\n</parameter>\n",
        between="\n",
    ),
    "qwen3": Format(
        "{% if m.content %}\n{% endif %}CALL",
        f"<tool_call>\n{JSON_CALL}\n</tool_call>",
        between="\n",
    ),
    "granite": Format("<tool_call>[CALL]", JSON_CALL, between=", "),
}


def assistant(reasoning, content, calls):
    made = [{"type": "function", "function": {"name": n, "arguments": a}} for n, a in calls]
    message = {"role": "assistant", "reasoning_content": reasoning, "content": content}
    return message | ({"tool_calls": made} if made else {})


def written(template, message, end=END, **variables):
    """What a model writes for this message, according to Jinja2."""
    question = {"role": "user", "content": "Go"}
    prompt = reference(
        template, {"messages": [question], "add_generation_prompt": True, **variables}
    )
    whole = reference(template, {"messages": [question, message], **variables})
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt).removesuffix(end)


def _gather(parts):
    """The reasoning, the content, and each call's name and arguments as text."""
    texts, calls = {"reasoning": "", "content": ""}, []
    for part, text in parts:
        if part == "call":
            calls.append([text, ""])
        elif part == "arguments":
            calls[-1][1] += text
        else:
            texts[part] += text
    return texts["reasoning"], texts["content"], [tuple(call) for call in calls]


def read_raw(folder, request, replies, special=XTML_TOKENS, **flags):
    """What the reader makes of each reply; see tests/tools/reader_driver.c."""
    pattern = f"({'|'.join(map(re.escape, special))})"
    split = [re.split(pattern, reply) if isinstance(reply, str) else reply for reply in replies]
    job = {
        "request": {"messages": [{"role": "user", "content": "Go"}], **request},
        "replies": [{"texts": texts, **flags} for texts in split],
    }
    done = subprocess.run(
        [BUILD / "tests" / "reader_driver", folder],
        input=json.dumps(job).encode(),
        capture_output=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode()
    results = [_gather(json.loads(line)) for line in done.stdout.splitlines()]
    assert len(results) == len(replies)
    return results


def _refuse(word):
    raise AssertionError(f"{word} is not JSON")


def read(*arguments, **options):
    """As read_raw, with the arguments parsed."""
    return [
        (reasoning, content, [(n, json.loads(a, parse_constant=_refuse)) for n, a in calls])
        for reasoning, content, calls in read_raw(*arguments, **options)
    ]
