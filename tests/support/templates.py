"""Renders templates with Jinja2, set up as transformers sets it up, and with our engine."""

import functools
import itertools
import json
import os
import subprocess
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox

from support.programs import BUILD

EPOCH = 1_709_210_096
ENVIRONMENT = {**os.environ, "SOURCE_DATE_EPOCH": str(EPOCH)}


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], True))


def _refuse(message):
    raise jinja2.TemplateError(message)


def _tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def _compile(source):
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = datetime.fromtimestamp(EPOCH).strftime
    return environment.from_string(source)


def reference(source, variables):
    """Jinja2's output, or None if it fails."""
    try:
        return _compile(source).render(variables)
    except (jinja2.TemplateError, SyntaxError, TypeError, ValueError, ArithmeticError):
        return None


def render_all(cases):
    """Our results for the cases that tests/tools/render_jinja.c takes."""
    done = subprocess.run(
        [BUILD / "tests" / "render_jinja"],
        input=json.dumps(cases, default=str).encode(),
        capture_output=True,
        env=ENVIRONMENT,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode()
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == len(cases)
    return results


def render(source, **variables):
    return render_all([{"template": source, "variables": variables}])[0]


def marked(result):
    """A result's text, with each literal run between « and »."""
    pairs = zip(result["text"].encode(), result["literal"], strict=True)
    return "".join(
        ("«{}»" if mark == "1" else "{}").format(bytes(byte for byte, _ in run).decode())
        for mark, run in itertools.groupby(pairs, key=lambda pair: pair[1])
    )
