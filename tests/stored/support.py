"""Helpers for comparing what is read today with what an earlier release wrote."""

import json

from typer.testing import CliRunner

from allroads.cli import app


def exported(url, *options):
    """The lines that `allroads export` prints for this store."""
    printed = CliRunner().invoke(app, ["export", "--state", url, *options]).stdout
    return [json.loads(line) for line in printed.splitlines()]


def assert_holds(opened, stored):
    """Every stored value is there. Later releases may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(opened[key], value)
    elif isinstance(stored, list):
        for pair in zip(opened, stored, strict=True):
            assert_holds(*pair)
    else:
        assert opened == stored
