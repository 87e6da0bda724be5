"""Gives a recording the results of a route's checks, by running those whose results it lacks."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from allroads.checks.base import Check
from allroads.checks.runner import CheckPool, RequestChecks
from allroads.confidence.samples import recorded_results
from allroads.config.checks import DEFAULT_CHECKS
from allroads.config.routes import RouteSettings
from allroads.errors import AllroadsError, InputError
from allroads.offline.recording.format import RecordedCheck, RecordedReply, RecordedRequest

_ROWS_AT_ONCE = 2


def with_check_results(
    rows: Sequence[RecordedRequest], route: RouteSettings | None = None
) -> list[RecordedRequest]:
    """Return the rows with the results of the route's checks, or of the default ones, and of no others.

    Raises `InputError` if a check that has to be run is down, since every figure would then be wrong.
    """

    async def check_all() -> list[RecordedRequest]:
        slots = asyncio.Semaphore(_ROWS_AT_ONCE)

        async def check_one(row: RecordedRequest) -> RecordedRequest:
            async with slots:
                checked = await _checked(row, checks, pool)
                for check in [*pool.failing]:
                    await _require_working(check)
                return checked

        async with aclosing(CheckPool()) as pool:
            checks = pool.get(route.checks if route else DEFAULT_CHECKS)
            return await asyncio.gather(*map(check_one, rows))

    return asyncio.run(check_all())


async def _require_working(check: Check) -> None:
    try:
        await check.probe()
    except AllroadsError as error:
        raise InputError(
            f"the check '{check.name}' has no results in the recording, and cannot be run: {error}"
        ) from None


async def _checked(row: RecordedRequest, checks: Sequence[Check], pool: CheckPool) -> RecordedRequest:
    replies = [*row.replies, *row.reflections.values()]
    recorded = {name for reply in replies for name in reply.checks}
    missing = [check for check in checks if check.name not in recorded]
    kept = {check.name for check in checks} & recorded
    # The large model's reply goes in like any other, so that it clears no example: live, it comes too late.
    samples = await RequestChecks(missing, row.asked, pool.failing).apply([each.sample() for each in replies])
    if kept == recorded and not any(result.check not in kept for each in samples for result in each.checks):
        return row
    updated = {
        id(reply): reply.model_copy(
            update={
                "checks": {
                    name: RecordedCheck(**fields)
                    for name, fields in recorded_results(sample.checks).items()
                    if name in kept or name not in recorded
                }
            }
        )
        for reply, sample in zip(replies, samples, strict=True)
    }

    def of(role: Sequence[RecordedReply]) -> tuple[RecordedReply, ...]:
        return tuple(updated[id(reply)] for reply in role)

    reflections = {kind: updated[id(reply)] for kind, reply in row.reflections.items()}
    roles = {"small": of(row.small), "middle": of(row.middle), "large": of(row.large)}
    return row.model_copy(update={**roles, "reflections": reflections})
