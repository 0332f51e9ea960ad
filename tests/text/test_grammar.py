"""Constrained decoding against the `jsonschema` package and Pydantic."""

import datetime
import ipaddress
import itertools
import json
import random
import re
import uuid
from typing import Annotated, Literal

import pytest
from jsonschema import Draft4Validator, Draft202012Validator, FormatChecker
from pydantic import BaseModel, Field, TypeAdapter
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from support.grammars import grammars
from support.text import real_deepseek_tokenizer, save

STRING, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
SELF = {"$ref": "#"}


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


# A schema, then values to try. `jsonschema` says which of them are valid.
CASES = {
    "anything": ({}, [None, True, -1.5e-7, "", [[], {}], {"a": {"": [1, "\0"]}}]),
    "types": ({"type": ["string", "null", "boolean"]}, ['a\n"\\é😀', None, False, 1, []]),
    "integer": (INTEGER, [0, -7, 2**63 - 1, -(2**63), 1.5, "1"]),
    "number": (NUMBER, [0, -0.0, 1e22, 1.25e-30, 0.00012345678901234567, None]),
    "range": (INTEGER | {"minimum": -12, "exclusiveMaximum": 250}, range(-30, 300)),
    "far": (INTEGER | {"exclusiveMinimum": 2**60, "maximum": 1e30}, [2**60, 2**60 + 1, 5]),
    "unit": (NUMBER | {"exclusiveMinimum": 0.1, "maximum": 1}, [0, 0.1, 0.1001, 1, 1.0, 1.01]),
    "negative": (NUMBER | {"minimum": -2.5, "exclusiveMaximum": 0}, [-2.5, -2.51, -0.001, 0]),
    "multiples": (INTEGER | {"multipleOf": 37, "maximum": 999}, [0, -74, 999, 998, 1036]),
    "quarters": (NUMBER | {"multipleOf": 0.25, "minimum": 0, "maximum": 9}, [0.75, 0.8, 3]),
    "length": (STRING | {"minLength": 2, "maxLength": 3}, ["a", "😀", "😀😀", "é\n中", "abcd"]),
    "enum": (
        {"enum": ["a", "ab", "é😀", '"\n', 1, 12, 0.5, None]},
        ["ab", "é😀", '"\n', "é", 12, 2],
    ),
    "typed-enum": (STRING | {"enum": ["a", "bb", 3], "minLength": 2}, ["a", "bb", 3]),
    "const": ({"const": {"a": [1, None], "b": True}}, [{"a": [1, None], "b": True}, {"a": []}]),
    "optional": (
        record(["b"], a=INTEGER, b=STRING, c=False, d=INTEGER),
        [{"b": ""}, {"a": 1, "b": "", "d": 2}, {"a": 1}, {"b": "", "c": 1}, {}],
    ),
    "more": (
        record([], a=INTEGER, ab=INTEGER) | {"additionalProperties": STRING},
        [{"a": 1, "abc": ""}, {"a": ""}, {"x": "", "ab": ""}, {"x": 1}],
    ),
    "unlisted": ({"type": "object", "required": ["k"]}, [{"k": 1, "z": 2}, {"z": 2}]),
    "keys": (
        {"type": "object", "propertyNames": {"pattern": "^k\\d$"}, "additionalProperties": INTEGER},
        [{"k1": 1, "k2": 2}, {"k": 1}, {}],
    ),
    "tuple": (
        array(INTEGER, prefixItems=[STRING, {"type": "null"}], minItems=1, maxItems=3),
        [[], [""], ["", None, 1], ["", None, 1, 2], ["", 1]],
    ),
    "closed-tuple": (array(False, prefixItems=[INTEGER]), [[], [1], [1, 2]]),
    "tree": (
        record(["v"], v=INTEGER, kids=array(SELF, maxItems=2)),
        [{"v": 1, "kids": [{"v": 2, "kids": []}]}, {"v": 1, "kids": [{}]}],
    ),
    "ambiguous": (
        {"anyOf": [array(SELF, maxItems=1), array(SELF, minItems=2, maxItems=2), INTEGER]},
        [json.loads("[" * 60 + "1, 2" + "]" * 60), [[1, 2, 3]]],
    ),
    "crossed": (
        {"anyOf": [record(a=INTEGER, b=STRING), record(a=STRING, b=INTEGER)]},
        [{"a": 1, "b": ""}, {"a": "", "b": 1}, {"a": 1, "b": 1}],
    ),
    "tagged": (
        {"oneOf": [record(t={"const": "x"}, v=INTEGER), record(t={"const": "y"}), STRING]},
        [{"t": "x", "v": 1}, {"t": "y"}, {"t": "x"}, ""],
    ),
    "merged": (
        {
            "$defs": {"a/b c": record(["a"], a=INTEGER | {"minimum": 5}, next=SELF)},
            "allOf": [{"$ref": "#/$defs/a~1b%20c"}, record(a={"maximum": 6}, z={"enum": [1]})],
        },
        [{"a": 5, "next": {"a": 6, "z": 1}, "z": 1}, {"a": 7, "z": 1}, {"a": 5}],
    ),
    "pattern-length": (
        STRING | {"pattern": "^(abc|é中)+$", "minLength": 5, "maxLength": 6},
        ["abc", "abcé中", "é中é中é中", "abcabcabc", "é中é中"],
    ),
    "astral": (STRING | {"pattern": "^[😀-😎\\n]{2}$"}, ["😀\n", "😎😏", "😀"]),
    "date": (STRING | {"format": "date"}, ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29"]),
    "labels": (STRING | {"format": "password", "title": "t", "x-any": {"if": 1}}, ["", 1]),
}


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)]


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: Annotated[float, Field(gt=0, lt=100)] | None = None


class Owner(BaseModel):
    id: uuid.UUID
    name: Annotated[str, Field(min_length=1, max_length=8, pattern="^[A-Z]")]
    born: datetime.datetime
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    place: tuple[float, int]
    scores: dict[Literal["a", "b"], bool]
    host: ipaddress.IPv6Address
    debt: Annotated[float, Field(multiple_of=0.5, ge=-9, le=9)]
    friend: "Owner | None" = None


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """Its tokens are trained on JSON without splits, so they straddle values and characters."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=["<end>"],
        show_progress=False,
    )
    texts = [text for _, values in CASES.values() for v in values for text in spellings(v)]
    tokenizer.train_from_iterator([text for text in texts if len(text) < 99], trainer)
    with grammars(save(tokenizer, tmp_path_factory.mktemp("grammar"))) as opened:
        yield opened


def spellings(value):
    return [
        json.dumps(value),
        json.dumps(value, ensure_ascii=False, separators=(",", ":")),
        json.dumps(value, ensure_ascii=False, indent=4),
        json.dumps(value, indent="\t"),
    ]


def parse(text):
    value = json.loads(text)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # No lone surrogates.
    return value


def check(driver, schema, values, walks):
    validator = Draft202012Validator(schema, format_checker=FormatChecker())
    for text in driver.walk(walks, schema=schema, seed=1, compare=True):
        assert validator.is_valid(parse(text)), (text, schema)
    texts = [text for value in values for text in spellings(value)]
    for text, allowed in zip(texts, driver.allows(schema, texts), strict=True):
        assert allowed == validator.is_valid(json.loads(text)), text


@pytest.mark.parametrize("name", CASES)
def test_schema_agrees_with_jsonschema(driver, name):
    check(driver, *CASES[name], walks=30)


def test_real_vocabulary(tmp_path):
    with grammars(real_deepseek_tokenizer(tmp_path)) as deepseek:
        for name in ("length", "crossed", "pattern-length"):
            check(deepseek, *CASES[name], walks=1)


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1)

    def some(**keywords):
        return {key: value for key, value in keywords.items() if rng.random() < 0.5}

    def few():
        return rng.randrange(4)

    makers = [
        lambda: rng.choice([INTEGER, NUMBER]) | some(exclusiveMinimum=few() / 2, maximum=few() * 7),
        lambda: STRING | some(minLength=few(), maxLength=few(), pattern=rng.choice(["a", "^b*$"])),
        lambda: {"enum": rng.sample([None, True, 1, 2.5, "a", "bb", [1], {"a": 1}], 3)},
        lambda: rng.choice([True, True, False]),
        lambda: (
            {"type": "array"}
            | some(items=child(), prefixItems=[child()], minItems=few(), maxItems=few())
        ),
        lambda: (
            record(rng.sample("abc", rng.randrange(3)), **some(a=child(), b=child()))
            | some(additionalProperties=child())
        ),
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [child(), child()]},
        lambda: {"type": "array", "items": SELF, "maxItems": 1},
    ]
    return rng.choice(makers[3:] if depth > 1 else makers if depth else makers[:4])()


def test_random_schemas_give_valid_text(driver):
    n_compiled = 0
    for seed in range(400):
        schema = random_schema(random.Random(seed), 3)
        reply = driver.ask(schema=schema, walks=4, seed=seed)
        if "error" in reply:
            assert re.search('no value can meet|of "oneOf"', reply["error"]), schema
            continue
        n_compiled += 1
        for text in map(bytes.fromhex, reply["texts"]):
            assert Draft202012Validator(schema).is_valid(parse(text.decode())), (text, schema)
    assert n_compiled > 250


def test_pydantic_accepts_what_its_schema_allows(driver):
    for text in driver.walk(20, schema=Owner.model_json_schema()):
        Owner.model_validate_json(text)


@pytest.mark.parametrize(
    "pattern",
    [
        *("", "a|b1", "^a|b$", "^(a|)(b|1|-)*$", "^a{2}b{1,}1{,2}$", "^(a*)*b?$", "^(?:ab){0,2}$"),
        *("^[^a\\d]+$", "^[a-b-]\\W$", "^\\S\\s.$", "^\\x61\\u0062+?$", "a{", "^(?P<n>a)\\-"),
        *("^(?!a)(?=.*1)(?!.*--).+$", "^$", "(^a|b)1", "^[\\w-]{3}$", "^(a{0})+$"),
    ],
)
def test_pattern_agrees_with_python(driver, pattern):
    texts = ["".join(t) for n in range(5) for t in itertools.product("ab1- ", repeat=n)]
    schema = STRING | {"pattern": pattern}
    allowed = driver.allows(array(schema), [json.dumps([text]) for text in texts[::3]])
    assert allowed == [bool(re.search(pattern, text)) for text in texts[::3]]
    for text in driver.walk(5, schema=schema | {"maxLength": 9}):
        assert re.search(pattern, parse(text), re.ASCII)


@pytest.mark.parametrize(
    ("name", "good", "bad", "read"),
    [
        ("date", "0001-12-31", "2024-04-31", datetime.date.fromisoformat),
        ("time", "23:59:59.5+05:30", "24:00:00Z", TypeAdapter(datetime.time).validate_python),
        ("date-time", "2024-02-29T12:00:00Z", "2024-02-29", None),
        ("duration", "P1Y2M3DT4H5M6S", "PT", None),
        ("uuid", str(uuid.UUID(int=2**127)), "1234", uuid.UUID),
        ("ipv4", "255.0.10.199", "1.2.3.256", ipaddress.IPv4Address),
        ("ipv6", "2001:db8::ff00:42:8329", "1::2::3", ipaddress.IPv6Address),
        ("hostname", "a-1.example.org", "-a.org", None),
        ("email", "first.last+tag@example.org", "a..b@example.org", None),
        ("uri", "https://example.org:8080/a%20b?q=1#top", "no scheme", None),
        ("uri-reference", "../a/b?q", "a b", None),
        ("json-pointer", "/a~1b/0", "/~", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_format(driver, name, good, bad, read):
    schema = {"format": name}
    assert driver.allows(schema, [json.dumps(good), json.dumps(bad)]) == [True, False]
    for text in driver.walk(30, schema=schema) if read else ():
        read(parse(text))


def test_older_dialects(driver):
    schema = array([NUMBER | {"minimum": 1, "exclusiveMinimum": True}], additionalItems=STRING)
    values = [[1], [1.5], [2, ""], [2, 2]]
    expected = [Draft4Validator(schema).is_valid(value) for value in values]
    assert driver.allows(schema, map(json.dumps, values)) == expected
    assert driver.allows(STRING | {"nullable": True}, ["null", '""', "1"]) == [True, True, False]


def test_only_strict_json_passes(driver):
    texts = [
        *("[1,]", "[,1]", '{"a":1,}', "{1:1}", '{"a"}', "[01]", "[1.]", "[.5]", "[+1]", "[-]"),
        *("[1e]", "[1e999]", "NaN", "[tru]", "'a'", '"\n"', '"\\x41"', '"\\ud800"', '"\\udc00"'),
        *('"\\ud800\\u0041"', '"\\ud800\\n"', '{"\\u0000":1}', '"<end>"', "[1}", "[] ", "[1 2]"),
    ]
    assert [text for text, ok in zip(texts, driver.allows({}, texts), strict=True) if ok] == []


def test_white_space_and_nesting_are_bounded(driver):
    texts = ["\n\n{ }", "\n\n\n", "{  ", "{\n\n", "{\n" + " " * 9, "[]"]
    assert driver.feed(texts, schema=None)["verdicts"] == ["over"] + ["refused"] * 5
    assert driver.feed(["[" * 100, "[" * 101], schema={})["verdicts"] == ["open", "refused"]
    # The innermost array could not hold the two levels that an element needs.
    schema = array(record(a=SELF))
    texts = ['[{"a":' * 49 + "[" + end for end in ("]", "{")]
    assert driver.feed(texts, schema=schema)["verdicts"] == ["open", "refused"]


def test_a_long_text_outlives_the_cache_of_states(driver):
    schema = array(record(a=STRING | {"maxLength": 12000}))
    texts = [json.dumps([{"a": "x" * length}]) for length in (12000, 12001)]
    assert driver.allows(schema, texts) == [True, False]


def test_large_schemas_compile(driver):
    wide = record(**{f"field_{i}": {"anyOf": [{"format": "date"}, INTEGER]} for i in range(5000)})
    assert driver.feed(['{"field_0": 1, "field_1"'], schema=wide)["verdicts"] == ["open"]
    names = {"enum": [f"name {i}" for i in range(8000)]}
    assert driver.allows(names, ['"name 7999"', '"name 8000"']) == [True, False]
    shared = record(**{key: {"$ref": "#/$defs/n", "title": key} for key in "abcdefghijkl"})
    assert driver.feed(['{"a": "name'], schema=shared | {"$defs": {"n": names}})["verdicts"] == [
        "open"
    ]
    tagged = {"oneOf": [record(tag={"const": i}, value=STRING) for i in range(500)]}
    assert driver.allows(tagged, ['{"tag": 499, "value": ""}']) == [True]


def test_too_much_ambiguity_empties_the_mask(driver):
    arrays = [array({"$ref": "#/$defs/n"}, maxItems=i + 1) for i in range(4000)]
    schema = {"anyOf": arrays, "$defs": {"n": {"enum": [1, 2]}}}
    assert driver.allows(schema, ["[1]"]) == [True]
    schema["$defs"]["n"]["enum"] = list(range(8000))
    assert driver.ask(schema=schema, walks=1) == {"error": "a dead end"}


def test_choices(driver):
    choices = ["get", "get_é", "{ x"]
    verdicts = driver.feed(["ge", "get", "get_é", "{ x", "got"], choices=choices)["verdicts"]
    assert verdicts == ["open", "complete", "over", "over", "refused"]
    assert set(driver.walk(40, choices=choices)) == set(choices)
    assert "choices" in driver.ask(choices=[], walks=1)["error"]


def chain(length, link):
    definitions = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$defs": definitions | {str(length): INTEGER}, "$ref": "#/$defs/0"}


REFUSED = {
    "uniqueItems": (record(tags=array(STRING, uniqueItems=True)), 'property "tags": "uniqueItems"'),
    "not": ({"not": STRING}, '"not" cannot be enforced'),
    "if": ({"if": STRING, "then": False}, '"if" cannot be enforced'),
    "format": ({"format": "regex"}, '"format": "regex"'),
    "type": ({"type": "str"}, '"type" must be'),
    "count": ({"minItems": -1}, '"minItems" must be'),
    "required": ({"required": [1]}, '"required" must list names'),
    "not-a-schema": (record(a="string"), "a schema must be an object"),
    "remote": ({"$ref": "other.json#/a"}, "not a path within the schema"),
    "dangling": ({"$ref": "#/$defs/a"}, "points to nothing"),
    "cycle": ({"anyOf": [INTEGER, SELF]}, "leads back to itself"),
    "endless": (record(a=SELF), "no value can meet"),
    "contradiction": (record(n=INTEGER | {"minimum": 0.2, "maximum": 0.8}), '"n": no value'),
    "empty-enum": ({"enum": []}, "no value can meet"),
    "short-date": ({"format": "date", "maxLength": 9}, "no value can meet"),
    "too-deep": (chain(101, lambda inner: record(a=inner)), "nest over 100"),
    "overlap": ({"oneOf": [INTEGER, NUMBER]}, 'branch 1 and branch 2 of "oneOf"'),
    "long-chain": (chain(5000, lambda inner: inner), "over 128 schemas"),
    "doubling": (chain(40, lambda inner: {"anyOf": [inner, inner]}), '"anyOf"'),
    "product": ({"allOf": [{"anyOf": [{}, {}]}] * 40 + [False]}, "too large"),
    "huge-enum": ({"enum": list(range(9000))}, "over 8192 alternatives"),
    "many-patterns": ({"anyOf": [{"pattern": f"^{i}"} for i in range(33)]}, "over 32"),
    "backreference": ({"pattern": "(a)\\1"}, "\\1 cannot be enforced"),
    "look-behind": ({"pattern": "(?<=a)b"}, "look-around"),
    "open-group": ({"pattern": "(a"}, "not closed"),
    "open-class": ({"pattern": "[a"}, "unfinished"),
    "groups": ({"pattern": "(" * 999}, "nest over 64"),
    "repeats": ({"pattern": "(a{999}){999}"}, "repeats too much"),
    "subsets": ({"pattern": "a.{40}$"}, "too intricate"),
    "long-pattern": ({"pattern": "a", "minLength": 10**9}, "minLength"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_its_cause(driver, name):
    schema, message = REFUSED[name]
    assert message in driver.ask(schema=schema, feeds=[[]])["error"]
