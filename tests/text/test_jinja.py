"""The Jinja subset against Jinja2, its errors and limits, and the marks on what it writes."""

import random
import re
import struct
from pathlib import Path

import pytest

from support.templates import marked, reference, render, render_all

VARIABLES = {
    "s": " Héllo wörld 😀 ",
    "text": "one\r\n\ntwo\n",
    "e": "",
    "n": 5,
    "t": True,
    "z": None,
    "l": [3, 1, 2],
    "d": {"b": "é", "a": 1.5, "c": [None, [True]]},
    "schema": {"items": "x"},
    "users": [
        {"name": "cy", "age": 30, "tags": ["x"]},
        {"name": "Bo", "age": 30},
        {"name": "al", "age": 7, "tags": []},
    ],
}
CASES = [
    line.replace("⏎", "\n")
    for line in Path(__file__).with_name("jinja_cases.txt").read_text("utf-8").splitlines()
    if not line.startswith("#")
]


def render_each(sources):
    return render_all([{"template": source, "variables": VARIABLES} for source in sources])


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_output_equals_jinja2(line_end):
    sources = [case.replace("\n", line_end) for case in CASES]
    for source, result in zip(sources, render_each(sources), strict=True):
        expected = reference(source, VARIABLES)
        assert expected is not None, source
        assert result.get("text", result) == expected, source


def test_white_space_control_equals_jinja2():
    rng = random.Random(1)

    def piece():
        a, b = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        tags = [f"{{%{a} set x = 1 {b}%}}", f"{{#{a} c {b}#}}", f"{{{{{a} n {b.strip('+')}}}}}"]
        return rng.choice([*tags, "\n", "\n", "  ", "\t", "x", "\u00a0"])

    sources = ["".join(piece() for _ in range(10)) for _ in range(400)]
    for source, result in zip(sources, render_each(sources), strict=True):
        assert result.get("text") == reference(source, VARIABLES), source


def test_floats_print_as_in_python():
    rng = random.Random(2)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(500)]
    floats += [round(rng.random(), rng.randrange(17)) * 10.0**power for power in range(-9, 25)]
    floats += [2.0**power for power in range(-1074, 1024)]
    assert render("{{ x }}", x=floats)["text"] == repr(floats)


def test_damaged_templates_never_crash():
    rng = random.Random(3)
    words = [re.findall(r"\w+|\{[{%]|[%}]\}|.", case, re.DOTALL) for case in CASES]
    sources = []
    for _ in range(3000):
        damaged = list(rng.choice(words))
        damaged[rng.randrange(len(damaged))] = rng.choice(["", *rng.choice(words)])
        sources.append("".join(damaged))
    errors = [result["error"] for result in render_each(sources) if "error" in result]
    assert 0 < len(errors) < len(sources)
    assert all(error.startswith("line ") for error in errors)


ERRORS = {
    "{{ missing.x }}": "'missing' is undefined",
    "{{ 'a' + d.nope }}": "'nope' is undefined",
    "{{ 'a' + 1 }}": "expected a string, not an integer",
    "{{ 1 / 0 }}": "division by zero",
    "{{ z | length }}": "not none",
    "{{ missing | tojson }}": "'missing' is undefined",
    "{{ l.append(1) }}": "the method 'append' of a list is not supported",
    "{{ n | nope }}": "the filter 'nope' is not supported",
    "{{ n is nope }}": "the test 'nope' is not supported",
    "{{ s | trim(1, 2) }}": "'trim' was given other arguments",
    "{{ raise_exception('Roles must alternate') }}": "Roles must alternate",
    "{% include 'x' %}": "the tag 'include' is not supported",
    "{% set a, b = l %}": "too many values to unpack",
    "{% set d.a = 1 %}": "expected a namespace",
    "{% macro f() %}{% endmacro %}{{ f(1) }}": "too many arguments for the macro 'f'",
    "{% break %}": "'break' is outside a loop",
    "{% if t %}\n\n": "this block has no 'endif'",
    "{% if t %}{% endfor %}": "expected 'endif', not 'endfor'",
    "{% endif %}": "'endif' belongs to no open block",
    "{{ 1 + }}": "expected an expression, not '}}'",
    "{{ 'a }}": "a string is never closed",
    "{{ a\n\n": "a tag is never closed",
    "{# a": "a comment is never closed",
}
UNSUPPORTED = {
    "{{ 2 ** 64 }}": "an integer of more than 64 bits",
    "{% for x in l recursive %}{% endfor %}": "a 'recursive' loop",
    "{{ dict(a=1, *l) }}": "'*' after a named argument",
    "{{ s | wordwrap }}": "the filter 'wordwrap'",
}


def test_errors_name_the_cause_and_the_line():
    assert all(reference(source, VARIABLES) is None for source in ERRORS)
    messages = ERRORS | UNSUPPORTED
    results = render_each(["\n\n" + source for source in messages])
    for message, result in zip(messages.values(), results, strict=True):
        assert result["error"].startswith("line 3: ") and message in result["error"]


def repeated(start, step, count, then=""):
    return (
        f"{{% set ns = namespace(x={start}) %}}{{% for i in range({count}) %}}"
        f"{{% set ns.x = {step} %}}{{% endfor %}}{then}"
    )


def forever(body, before=""):
    loops = "{% set r = range(99999) %}{% for i in r %}{% for j in r %}"
    return before + loops + body + "{% endfor %}{% endfor %}"


LONG = "{% set a = 'a' * 2000000 %}"
RUNAWAYS = {
    "brackets": ("{{ " + "[" * 9999 + " }}", "100 levels"),
    "signs": ("{{ " + "-" * 9999 + "1 }}", "100 levels"),
    "nots": ("{{ " + "not " * 9999 + "1 }}", "100 levels"),
    "choices": ("{{ " + "1 if 1 else " * 9999 + "1 }}", "100 levels"),
    "blocks": ("{% if 1 %}" * 9999, "100 levels"),
    "targets": ("{% set " + "(" * 9999 + " %}", "100 levels"),
    "chain": ("{{ 1" + " + 1" * 9999 + " }}", "1000 levels"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1000 levels"),
    "cycle": (repeated(0, "ns", 1, "{{ ns }}"), "1000 levels"),
    "deep print": (repeated(0, "[ns.x]", 9999, "{{ ns.x | tojson }}"), "1000 levels"),
    "deep equality": (repeated(0, "[ns.x]", 9999, "{{ ns.x == ns.x }}"), "1000 levels"),
    "wide equality": (repeated(0, "[ns.x, ns.x]", 99, "{{ ns.x == ns.x }}"), "steps"),
    "loops": (forever(""), "steps"),
    "searching": (forever("{{ '' if 'ab' in a }}", LONG), "steps"),
    "counting": (forever("{{ '' if a | length }}", LONG), "steps"),
    "doubling": (repeated("'ab'", "ns.x ~ ns.x", 99), "memory"),
    "repeating": ("{{ 'a' * 9223372036854775807 }}", "memory"),
    "padding": ("{{ '%2000000000s' % 'a' }}", "memory"),
    "range": ("{{ range(10 ** 12) }}", "100000 items"),
    "arguments": ("{{ dict(" + "1," * 9999 + ") }}", "4096 arguments"),
    "source": ("a" * (2**20 + 1), "1 MiB"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_template_meets_a_limit(name):
    source, limit = RUNAWAYS[name]
    error = render(source)["error"]
    assert "limit of" in error and limit in error


@pytest.mark.parametrize(
    ("start", "step", "end"),
    [
        ("''", "ns.x + '<s>' + m + '</s>'", "ns.x"),
        ("''", "'<s>' + m + '</s>' + ns.x", "ns.x"),
        ("[]", "ns.x + [m]", "ns.x | join"),
    ],
)
def test_a_long_output_can_be_built_by_concatenation(start, step, end):
    source = (
        f"{{% set ns = namespace(x={start}) %}}{{% for m in texts %}}"
        f"{{% set ns.x = {step} %}}{{% endfor %}}{{{{ {end} }}}}"
    )
    texts = [f"{i} " * 120 for i in range(5000)]
    assert render(source, texts=texts)["text"] == reference(source, {"texts": texts})


MARKS = {
    "<{{ u }}>": "<«a <e> b»>",
    "{{ '<' + u + '>' ~ n }}": "<«a <e> b»>«5»",
    "{{ ('xy' + u)[1:5] }}|{{ ('xy' + u)[::-2] }}": "y«a <»|«b><a»x",
    "{{ (' x' + u + 'y ') | trim | upper }}": "X«A <E> B»Y",
    "{{ u | replace('e', 'x') }}|{{ '<x>' | replace('x', u) }}": "«a <»x«> b»|<«a <e> b»>",
    "{{ u.split() | join('-') }}|{{ u | list | sort | last }}": "«a»-«<e>»-«b»|«e»",
    "{{ u.partition('<e>')[1] }}|{{ (u * 2)[6:8] }}": "«<e>»|«ba»",
    "{{ '<{}>'.format(u) }}{{ '<%s>' % u }}{{ f % 'x' }}": "<«a <e> b»><«a <e> b»>«<»x«>»",
    "{{ d | tojson }}|{{ d }}": """«{"<k>": ["\\n", 1, null]}»|«{'<k>': ['\\n', 1, None]}»""",
    "{{ {'k': u} | tojson }}": '{"k": «"a <e> b"»}',
    "{% for k in d %}<{{ k }}>{% endfor %}": "<«<k>»>",
    "{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(u)[:3] }}": "<«a »",
    "{% set x | indent(1) %}<\n{{ u }}{% endset %}{{ x }}": "<\n «a <e> b»",
    "{{ strftime_now(u) }}|{{ n + 1 }}|{{ u | e }}": "«a <e> b»|«6»|«a &lt;e&gt; b»",
}


@pytest.mark.parametrize("source", MARKS)
def test_bytes_from_the_request_stay_literal(source):
    result = render(source, u="a <e> b", n=5, f="<%s>", d={"<k>": ["\n", 1, None]})
    assert marked(result) == MARKS[source]
