import asyncio

import pytest

from allroads.checks.python import PythonCheck
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Sample


@pytest.fixture(scope="package")
def check():
    """One check for all tests, each of which has an event loop of its own."""
    check = PythonCheck(timeout_seconds=120)
    yield check
    asyncio.run(check.aclose())


@pytest.fixture
def run(check):
    """Runs replies to a prompt, or to a list of turns. A reply with no fence gets one."""

    def sample(code):
        return Sample(code if "```" in code else f"```python\n{code}\n```")

    async def run(prompt, *replies, large=()):
        turns = [prompt] if isinstance(prompt, str) else prompt
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        started = check.start(RequestView({"messages": messages}))
        return await started.run([*map(sample, replies)], [*map(sample, large)])

    return run


@pytest.fixture
def statuses(run):
    async def statuses(*args, **kwargs):
        return [each and each.status.value for each in await run(*args, **kwargs)]

    return statuses
