import random
import re
import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconcilers.eventing.filters.cesql import Expression, Meter, check
from reconcilers.eventing.filters.cesql.like import Pattern
from reconcilers.eventing.filters.cesql.syntax import parse
from tests.releases import first_release

EVENT = {
    "type": "shop.order.paid",
    "amount": "250",
    "urgent": "TRUE",
    "2fa": "on",
    "android": "",
    "flag": True,
}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("tRuE", True),
        ("+7", 7),
        ("(" * 2000 + "7" + ")" * 2000, 7),
        ("INT('-000') + INT('+0012')", 12),
        ("-2147483648", -(2**31)),
        (r"""'it\'s "so"'""", 'it\'s "so"'),
        (r'"a\"b\c"', 'a"b\\c'),
        ("TYPE", "shop.order.paid"),
        ("flag", True),
        ("2fa = 'on'", True),
        ("android = ''", True),
        ("EXISTS android and\r\n\tNOT exists subject", True),
        ("2 + 3 * 4 - 1", 13),
        ("(2 + 3) * 4", 20),
        ("20 - 5 - 3", 12),
        ("9-1", 8),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("7 % -2", 1),
        ("- -amount", 250),
        ("amount + TRUE + '1'", 252),
        ("amount > '99'", True),
        ("amount <= 250 AND amount >= 250 AND NOT (amount < 250)", True),
        ("amount = 0250", True),
        ("250 = '0250'", False),
        ("urgent = TRUE", True),
        ("TRUE = urgent", False),
        ("1 <> 2 AND 'a' != 'A'", True),
        ("FALSE AND FALSE OR TRUE", True),
        ("TRUE OR FALSE AND FALSE", True),
        ("TRUE XOR TRUE XOR TRUE", True),
        ("FALSE AND nothing", False),
        ("urgent OR 1 / 0 = 1", True),
        ("amount IN (1, 250)", True),
        ("250 IN ('0250')", True),
        ("type NOT IN ('a', android)", True),
        ("type LIKE 'shop.%.pai_'", True),
        ("type NOT LIKE 'SHOP%'", True),
        ("12 LIKE '1_'", True),
        (r"'50%_' LIKE '50\%\_'", True),
        (r"'50ab' LIKE '50\%\_'", False),
        ("INT('-12') + INT(TRUE)", -11),
        ("BOOL(-3) AND NOT BOOL('False')", True),
        ("STRING(1 = 1)", "true"),
        ("abs(-4)", 4),
        ("LENGTH('größe')", 5),
        ("CONCAT()", ""),
        ("CONCAT('a', 1, FALSE)", "a1false"),
        ("CONCAT_WS('/', 'a', 'b')", "a/b"),
        ("CONCAT(UPPER('a'), LOWER('B'), TRIM(' c d '))", "Abc d"),
        ("LEFT(type, 4)", "shop"),
        ("RIGHT(type, 4)", "paid"),
        ("RIGHT(type, 0)", ""),
        ("RIGHT('ab', 9)", "ab"),
        ("SUBSTRING(type, 6, 5)", "order"),
        ("SUBSTRING(type, -4)", "paid"),
        ("SUBSTRING(type, -4, 9)", "paid"),
        ("SUBSTRING(type, 0)", ""),
        (" OR ".join(f"amount = {n}" for n in range(251)), True),
    ],
    ids=lambda each: str(each)[:40],
)
def test_value(text, value):
    outcome = Expression(text).evaluate(EVENT)
    assert (outcome, type(outcome.value)) == ((value, None), type(value))


@pytest.mark.parametrize(
    ("text", "value", "kind"),
    [
        ("nothing", False, "missingAttribute"),
        ("nothing != 'a'", False, "missingAttribute"),
        ("NOT (nothing = 'a')", False, "missingAttribute"),
        ("nothing NOT LIKE 'a'", False, "missingAttribute"),
        ("nothing = 'a' OR TRUE", False, "missingAttribute"),
        ("3 + nothing", 0, "missingAttribute"),
        ("UPPER(nothing)", "", "missingAttribute"),
        ("type > 1", False, "cast"),
        ("INT('1_0')", 0, "cast"),
        ("INT('-')", 0, "cast"),
        ("INT('2147483648')", 0, "cast"),
        ("BOOL('yes')", False, "cast"),
        ("NOT 3", True, "cast"),
        ("1 % 0", 0, "math"),
        ("2147483647 + 1 > 0", False, "math"),
        ("ABS(-2147483647 - 1)", 2**31 - 1, "math"),
        ("LEFT('xy', -1)", "xy", "functionEvaluation"),
        ("UPPER(RIGHT('xy', -1))", "", "functionEvaluation"),
        ("SUBSTRING('xy', 3)", "", "functionEvaluation"),
        ("SUBSTRING('xy', 1, -1)", "", "functionEvaluation"),
        ("CONCAT_WS(" * 30 + "type" + ",1,1,1,1,1)" * 30, "", "functionEvaluation"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_error(text, value, kind):
    outcome = Expression(text).evaluate(EVENT)
    assert (outcome.value, type(outcome.value), outcome.error.kind) == (value, type(value), kind)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (" ", "it is empty"),
        ("type =", "ends too early"),
        ("type == 'a'", "character 7"),
        ("type = 'a", "never closed"),
        ("type LIKE source", "unexpected 'source'"),
        ("my_name = 1", "no attribute name"),
        ("LENGHT(type) > 1", "did you mean LENGTH"),
        ("LEFT(type) = 'a'", "LEFT with 1 arguments"),
        ("amount = 2147483648", "32-bit"),
        ("amount + 1", "no event would pass"),
        ("NOT " * 1000 + "TRUE", "levels deep"),
        ("1" + "+1" * 2000 + "=1", "levels deep"),
        ("x" * 5000, "the limit is 4096"),
    ],
    ids=lambda each: each[:30],
)
def test_check_names_the_fault(text, fault):
    assert fault in check(text)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from([*"()',-+/%=<1 ", "type", "NOT ", " IN ", " LIKE ", " OR ", "LEFT(", "'a'"]),
        max_size=9,
    )
)
def test_what_check_accepts_evaluates_to_a_boolean_or_an_attribute(tokens):
    text = "".join(tokens)
    if check(text) is None:
        assert Expression(text).evaluate(EVENT).value in (True, False, EVENT["type"])


def plain_like(pattern, text):
    """The textbook table: `ends` holds each length of the text that the pattern so far can match."""
    ends = {0}
    for symbol in re.findall(r"\\[%_]|.", pattern, re.DOTALL):
        if symbol == "%":
            ends = set(range(min(ends), len(text) + 1)) if ends else ends
        else:
            ends = {end + 1 for end in ends if end < len(text) and (symbol == "_" or text[end] == symbol[-1])}
    return len(text) in ends


def test_like_agrees_with_a_plain_reference():
    rng, matched = random.Random(1), 0
    for _ in range(6000):
        text = "".join(rng.choices("aaaab\n%_\\", k=rng.choice([0, 1, 3, 8, 20, 90])))
        # Mostly made from the text, so that many match and the others miss narrowly.
        wildness = rng.choice([0.01, 0.1, 0.4])
        pattern = "".join(
            rng.choice(["_", "_", "%", "%", "", "a", "\\"]) if rng.random() < wildness else each
            for each in text
        )
        pattern = rng.choice([pattern, f"%{pattern[rng.randrange(4) :]}%", f"%{pattern[1:-2]}%"])
        compiled, expected = Pattern(pattern), plain_like(pattern, text)
        assert compiled.matches(text) == expected, (pattern, text)
        assert not expected or (text.startswith(compiled.prefix) and text.endswith(compiled.suffix))
        matched += expected
    assert 1500 < matched < 4500


@pytest.mark.parametrize(
    "pattern",
    [
        "%" + "_" * 470 + "b%",
        "%a" + "_" * 470 + "b%",
        "%" + "a" * 470 + "b%",
        "%a" * 500 + "%b%",
        "%a_a" * 100 + "%b%",
    ],
    ids=["underscores", "gap", "literal", "pieces", "gapped-pieces"],
)
def test_like_takes_steps_linear_in_its_input(pattern):
    for length in (1024, 4096):
        meter = Meter()
        assert not Pattern(pattern).matches("a" * length, meter)
        assert meter.steps <= length + 5 * len(pattern)


@pytest.mark.slow
def test_parser_reads_what_the_first_release_read():
    """That release's parser was generated from a grammar, which makes it an independent reference."""
    path = first_release() / "reconcilers/eventing/cesql/syntax.py"
    reference = runpy.run_path(str(path))

    def shape(node):
        return node.operator, repr(node.value), [shape(each) for each in node.operands]

    def reading(parser, text):
        try:
            return shape(parser(text))
        except ValueError:
            return None

    rng, valid = random.Random(1), 0
    values = ["x", "2fa", "1", "+2", "'a'", '"\\""', "tRue", "exists x", "f()", "a_b"]
    forms = [
        "({})",
        "not {}",
        "-{}",
        "{} like 'a'",
        "{} NOT LIKE ''",
        "{} in ({},{})",
        "{} not IN({})",
        "f({}, {})",
    ]
    forms += [f"{{}} {each} {{}}" for each in ("and", "OR", "xor", "=", "<>", "<=", "+", "-", "*", "%")]

    def made(depth):
        form = rng.choice(forms) if depth else rng.choice(values)
        return form.format(*(made(rng.randrange(depth)) for _ in range(form.count("{}"))))

    for _ in range(3000):
        text = made(4)
        if rng.random() < 0.4:
            cut = rng.randrange(len(text))
            text = text[:cut] + rng.choice(["", *"(),'\\ 1\n!"]) + text[cut + rng.randrange(2) :]
        tree = reading(parse, text)
        assert tree == reading(reference["parse"], text), text
        valid += tree is not None
    assert 1000 < valid < 2500
