"""YAML and settings that would take all the time or memory there is."""

import re
from pathlib import Path

import pytest

from frcnn.disk.yaml_files import MAX_BYTES, parse_yaml, read_yaml
from frcnn.errors import InputError
from overrides import configured

ROOT = Path(__file__).parents[2]


def chain(links, link):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {link(f'*a{n}')}\n" for n in range(links))


REFUSED = {
    "brackets": ("a: " + "[" * 5000 + "]" * 5000, "line 1: .* limit of 32 deep"),
    "dashes": ("- " * 5000 + "a", "32 deep"),
    "nesting through aliases": (chain(40, lambda alias: f"[{alias}]"), "line 32: .*32 deep"),
    "exploding aliases": (chain(20, lambda alias: f"[{', '.join([alias] * 9)}]"), "line 6: .*50,000 values"),
    "exploding merges": (chain(14, lambda alias: f"{{<<: [{', '.join([alias] * 9)}]}}"), "50,000 values"),
    "a long text, often": (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 200}]", "50,000 values"),
    "a large file": ("#" * (MAX_BYTES + 1), "limit of 1 MiB"),
    "no such date": ("a: 2020-13-45", "not valid YAML"),
    "no such truth value": ("a: !!bool perhaps", "not valid YAML"),
    "an endless number": ("a: " + "9" * 5000, "not valid YAML"),
    "an alias without an anchor": ("a: *b", "line 1: not valid YAML"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"r\.yaml.*{message}"):
        read_yaml(tmp_path / "r.yaml")


def test_aliases_and_nesting_within_the_limits_work():
    assert parse_yaml("a: &a {x: 1}\nb: {<<: *a, y: 2}", "text")["b"] == {"x": 1, "y": 2}
    assert str(parse_yaml("[" * 32 + "]" * 32, "text")) == "[" * 32 + "]" * 32
    assert parse_yaml("0: 007\n1: 1.10", "text", as_text=True) == {"0": "007", "1": "1.10"}


def stated_limits():
    section = (ROOT / "docs/settings.md").read_text().partition("## Limits")[2]
    for limit, keys in re.findall(r"^\| ([\d,]+) \| (.*) \|", section, re.MULTILINE):
        yield from ((key, int(limit.replace(",", ""))) for key in re.findall("`(.*?)`", keys))


@pytest.mark.parametrize(("key", "limit"), list(stated_limits()))
def test_a_setting_is_refused_above_the_limit_that_the_manual_states(key, limit):
    value = [limit * 2] * 2 if key in ("train.short_side", "train.crop") else limit * 2
    with pytest.raises(InputError, match=f"{key} cannot be .* less than or equal to {limit}$"):
        configured("demo", [f"{key}={value}"])
