"""The live model behind the llm matcher, whose replies no recording holds."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path

from allroads.confidence.matchers import Judge
from allroads.config import Config, load_config
from allroads.config.models import ModelSettings
from allroads.engine import Engine
from allroads.errors import InputError
from allroads.recording.lineup import choose_route


def judge_of(path: Path, route_name: str | None = None) -> ModelSettings:
    """The judge of the named route, else of the default one, or of the first."""
    config = load_config(path)
    if not config.routes:
        raise InputError(f"{path} has no route, and so names no judge")
    return config.models[choose_route(config, route_name or config.main_route).judge_model]


@contextlib.contextmanager
def live_judge(model: ModelSettings | None) -> Iterator[Judge | None]:
    if model is None:
        yield None
        return
    engine = Engine(Config(models={"judge": model}))

    async def ask(prompt: str) -> str:
        reply = await engine.call(
            "judge", {"messages": [{"role": "user", "content": prompt}], "temperature": 0}
        )
        return reply.first.content

    async def ask_all(prompts: list[str]) -> list[str]:
        return await asyncio.gather(*map(ask, prompts))

    with asyncio.Runner() as runner:
        runner.run(engine.__aenter__())
        try:
            yield lambda prompts: runner.run(ask_all(prompts))
        finally:
            runner.run(engine.__aexit__())
