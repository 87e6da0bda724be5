"""The manual names every key, and its links lead somewhere."""

import re
import typing

import pytest
from pydantic import BaseModel

from allroads.config import Config
from allroads.policy.settings import PolicySettings
from tests.manual.pages import PAGES, ROOT, anchor, headings

# Written by programs.
NOT_BY_HAND = ("tuned", "weights")


def keys_of(annotation, but=()):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from () if name in but else keys_of(field.annotation, but)
    else:
        for part in typing.get_args(annotation):
            yield from keys_of(part, but)


def named_in(*pages):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", text))))


def test_one_page_lists_every_policy_key():
    assert set(keys_of(PolicySettings, NOT_BY_HAND)) - named_in("policies.md") == set()


def test_every_other_key_is_in_the_manual():
    named = named_in("configuration.md", "operations.md", "promise.md", "api.md", "checks.md")
    assert set(keys_of(Config, ("policy",))) - named == set()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, place in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not place or place in map(anchor, headings(target.read_text())), f"{file}#{place}"


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
