import asyncio
import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessage

import allroads
from allroads.state import Store
from tests.support import QUESTION, STALL, Say, chain, config_for, fail, user, wait_for


@pytest.fixture
def config(upstream, tmp_path):
    upstream.script("small", chain(18))
    return config_for(upstream, tmp_path)


@pytest.fixture
def router(config):
    with allroads.Router(config) as opened:
        yield opened


def said(reply):
    return reply["choices"][0]["message"]["content"]


def streamed(chunks):
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def logged(config):
    async def read():
        store = Store(config["state"])
        await store.start()
        try:
            return await store.recent()
        finally:
            await store.close()

    return asyncio.run(read())


def run_script(folder, code):
    strict = [sys.executable, "-W", "error", "-c", code]
    return subprocess.run(strict, cwd=folder, capture_output=True, text=True, timeout=200)


def test_the_exported_names_are_deliberate_and_light(tmp_path):
    assert allroads.__all__ == ["AllroadsError", "InputError", "RequestError", "Router", "score"]
    assert all(hasattr(allroads, name) for name in allroads.__all__)
    public = {name for name in vars(allroads.Router) if not name.startswith("_")}
    assert public == {"complete", "acomplete", "stream", "astream", "close", "aclose"}
    heavy = "{'allroads.engine', 'aiohttp', 'fastapi', 'litellm', 'numpy'}"
    assert (
        run_script(tmp_path, f"import sys, allroads; print({heavy} & set(sys.modules))").stdout == "set()\n"
    )


def test_replies_and_chunks_are_the_http_apis(upstream, router):
    reply = router.complete(QUESTION, max_tokens=99, allroads={"samples": 2})
    chunks = list(router.stream(user(), "auto", stream_options={"include_usage": True}))

    assert ChatCompletion.model_validate(reply, strict=True).choices[0].message.content == chain(18)
    assert (reply["allroads"]["answer"], reply["allroads"]["samples"]) == ("18", 2)
    assert upstream.bodies("small")[0]["max_tokens"] == 99
    assert streamed(chunks) == chain(18)
    *_, finishing, last = (ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in chunks)
    assert (finishing.allroads["action"], last.usage.total_tokens) == ("accept", 30)


def test_sdk_messages_can_be_sent_back(upstream, router):
    router.complete([*user(), ChatCompletionMessage(role="assistant", content="17"), *user("Sure?")], "small")
    assert upstream.bodies("small")[0]["messages"][1] == {"role": "assistant", "content": "17"}


def test_one_router_serves_many_loops_and_threads(router):
    async def notebook_cell():
        chunks = [chunk async for chunk in router.astream(QUESTION)]
        return [said(await router.acomplete(QUESTION)), said(router.complete(QUESTION)), streamed(chunks)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: asyncio.run(notebook_cell()), range(6))) == [[chain(18)] * 3] * 6


def test_decisions_reach_the_configured_store(config):
    async def ask():
        async with allroads.Router(config) as router:
            return await router.acomplete(QUESTION)

    reply = asyncio.run(ask())
    assert [decision["id"] for decision in logged(config)] == [reply["allroads"]["id"]]


def test_a_script_that_never_closes_ends_quietly_and_loses_nothing(config, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    code = (
        "import allroads; router = allroads.Router(); print(router.complete('6 * 3?')['allroads']['answer'])"
    )
    ended = run_script(tmp_path, code)

    assert (ended.stdout, ended.stderr, ended.returncode) == ("18\n", "", 0)
    assert len(logged(config)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_gets_an_engine_of_its_own(config, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    code = """
import allroads, multiprocessing, warnings
warnings.simplefilter("ignore")
router = allroads.Router()
def ask(): print(router.complete("6 * 3?")["allroads"]["answer"], flush=True)
ask()
child = multiprocessing.get_context("fork").Process(target=ask)
child.start(); child.join(); ask()
"""
    assert run_script(tmp_path, code).stdout == "18\n" * 3
    assert len(logged(config)) == 3


def test_a_forgotten_router_ends_its_thread(config):
    before = set(threading.enumerate())
    router = allroads.Router(config)
    router.complete(QUESTION)
    (thread,) = (thread for thread in set(threading.enumerate()) - before if thread.name == "allroads")
    del router
    gc.collect()
    wait_for(lambda: not thread.is_alive())


def test_failures_are_request_errors(upstream, router):
    upstream.script("large", fail(429, headers={"retry-after": "30"}))

    async def read_stream():
        return [chunk async for chunk in router.astream(QUESTION, "large")]

    for ask, status, wait in [
        (lambda: router.complete(QUESTION, "large"), 429, 30),
        (lambda: list(router.stream(QUESTION, "large")), 429, 30),
        (lambda: asyncio.run(read_stream()), 429, 30),
        (lambda: router.complete(QUESTION, "absent"), 404, None),
        (lambda: router.complete([]), 400, None),
        (lambda: router.complete(QUESTION, stream=True), 400, None),
        (lambda: router.complete(QUESTION, stop=object()), 400, None),
    ]:
        with pytest.raises(allroads.RequestError) as raised:
            ask()
        assert (raised.value.status, raised.value.retry_after) == (status, wait)


def test_a_bad_config_or_store_is_an_input_error_and_a_mended_store_works(config, tmp_path):
    with pytest.raises(allroads.InputError, match="does not exist"):
        allroads.Router(tmp_path / "absent.yaml")
    (tmp_path / "state.db").write_text("These are somebody's notes, and no database at all." * 9)
    with allroads.Router(config) as router:
        with pytest.raises(allroads.InputError, match=r"state\.db"):
            router.complete(QUESTION)
        (tmp_path / "state.db").unlink()
        assert said(router.complete(QUESTION)) == chain(18)


def test_leaving_a_stream_cancels_its_call(upstream, router):
    upstream.script("large", Say("Eighteen eggs.", gate=threading.Event()))
    assert (
        next(text for chunk in router.stream(QUESTION, "large") if (text := streamed([chunk]))) == "Eighteen"
    )
    wait_for(lambda: upstream.received[0].cancelled)


async def test_cancelling_a_task_cancels_its_calls(upstream, router):
    upstream.script("small", STALL)
    task = asyncio.create_task(router.acomplete(QUESTION))
    await asyncio.to_thread(wait_for, lambda: len(upstream.received) == 3)
    task.cancel()
    await asyncio.to_thread(wait_for, lambda: all(call.cancelled for call in upstream.received))


def test_closing_ends_requests_in_flight_and_refuses_more(upstream, router):
    upstream.script("small", STALL)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(router.complete, QUESTION)
        wait_for(lambda: upstream.received)
        router.close()
    assert pending.exception().status == 503
    with pytest.raises(allroads.AllroadsError, match="closed"):
        router.complete(QUESTION)
