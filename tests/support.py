"""A scripted upstream on a loopback socket, and the proxy in front of it."""

import asyncio
import contextlib
import dataclasses
import inspect
import json
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import openai
import uvicorn
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from allroads.api.app import create_app
from allroads.api.server import HttpProtocol
from allroads.config import load_config

QUESTION = "A box holds 6 eggs. How many eggs are in 3 boxes?"
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Tests use no TLS, and a client would otherwise spend 20 ms on loading the system's certificates.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def chain(answer):
    return f"1. Each box holds 6 eggs.\n2. Three boxes hold {answer} eggs.\nThe answer is {answer}."


def user(content=QUESTION):
    return [{"role": "user", "content": content}]


def tokens(prompt, completion, **details):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        **details,
    }


def tool_call(name, arguments, **extra):
    return {
        "id": f"call_{name}",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
        **extra,
    }


@dataclasses.dataclass
class Say:
    """One scripted reply. A plain string stands for `Say(string)`."""

    content: str | None = None
    finish: str = "stop"
    message: dict = dataclasses.field(default_factory=dict)
    usage: dict | None = None
    status: int = 200
    body: object = None
    """Sent as it is: bytes, or JSON."""
    headers: dict = dataclasses.field(default_factory=dict)
    delay: float = 0
    gate: threading.Event | None = None
    """A stream waits for this after its first word."""
    cut_after: int | None = None
    """The connection is dropped after this many chunks of a stream, or bytes of a whole reply."""


def fail(status, message="scripted failure", headers=None, **details):
    return Say(status=status, body={"error": {"message": message, **details}}, headers=headers or {})


STALL = Say("too late", delay=120)


@dataclasses.dataclass
class Received:
    body: dict
    headers: dict
    client_port: int
    cancelled: bool = False
    billed: dict | None = None
    """The usage of a reply that was sent to its end."""


class Upstream:
    """`script(model, replies...)` answers in turn, repeating the last. A reply may be `f(body)`."""

    def __init__(self):
        self.received = []
        self.most_at_once = self._at_once = 0
        self._scripts = {}

    def script(self, model, *replies):
        self._scripts[model] = list(replies)
        return self

    def bodies(self, model):
        return [call.body for call in self.received if call.body["model"] == model]

    def model(self, name, **settings):
        return {"model": name, "base_url": self.url, **settings}

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/v1/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def __enter__(self):
        """Serves on a thread of its own."""
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result(30)

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def bill(self):
        """In USD, at the prices of `config_for`."""
        return sum(
            (20 if call.body["model"].startswith("large") else 1) * call.billed["total_tokens"] / 1e6
            for call in self.received
            if call.billed
        )

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        port = request.transport.get_extra_info("peername")[1] if request.transport else 0
        call = Received(await request.json(), headers, port)
        self.received.append(call)
        script = self._scripts.get(call.body["model"]) or [fail(404, "no such model")]
        say = script.pop(0) if len(script) > 1 else script[0]
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            say = say(call.body) if callable(say) else say
            say = await say if inspect.isawaitable(say) else say
            say = Say(say) if isinstance(say, str) else say
            await asyncio.sleep(say.delay)
            if isinstance(say.body, bytes):
                return web.Response(body=say.body, status=say.status, headers=say.headers)
            if say.body is not None:
                return web.json_response(say.body, status=say.status, headers=say.headers)
            reply = completion(say, call.body["model"])
            call.billed = reply["usage"] if say.cut_after is None else None
            return await (_stream if call.body.get("stream") else _whole)(request, say, reply)
        except asyncio.CancelledError:
            call.cancelled = True
            raise
        finally:
            self._at_once -= 1


def completion(say, model="model"):
    message = {"role": "assistant", "content": say.content, **say.message}
    return {
        "id": "chatcmpl-scripted",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": say.finish}],
        "usage": say.usage or tokens(10, 20),
    }


async def _whole(request, say, reply):
    if say.cut_after is None:
        return web.json_response(reply)
    response = web.StreamResponse(headers={"content-type": "application/json"})
    await response.prepare(request)
    await response.write(json.dumps(reply).encode()[: say.cut_after])
    request.transport.close()
    return response


async def _stream(request, say, reply):
    head = {**reply, "object": "chat.completion.chunk", "usage": None}
    words = (say.content or "").split(" ")
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{key: value} for key, value in say.message.items() if key != "tool_calls"]
    deltas += [{"content": " " * bool(i) + word} for i, word in enumerate(words) if say.content]
    for index, call in enumerate(say.message.get("tool_calls", ())):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        deltas.append({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]}
            for p in (arguments[:3], arguments[3:])
        ]
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": say.finish}]})
    chunks.append({**head, "choices": [], "usage": reply["usage"]})
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for sent, chunk in enumerate(chunks):
        if sent == say.cut_after:
            request.transport.close()
            return response
        while sent == 2 and say.gate and not say.gate.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def config_for(upstream, folder, policy=None, *, route=None, models=None, **sections):
    """The route `auto`, with `small` at $1 a million tokens and `large` at $20."""
    listed = {
        "small": upstream.model("small", price={"input": 1, "output": 1}),
        "large": upstream.model("large", price={"input": 20, "output": 20}),
    }
    for name, settings in (models or {}).items():
        listed[name] = listed.get(name, upstream.model(name)) | settings
    policy = policy or {"samples": {"min": 3, "max": 3}, "escalate": {"below": 0.6}}
    auto = {"sample": "small", "escalate_to": "large", "policy": policy, **(route or {})}
    return {"models": listed, "routes": {"auto": auto}, "state": f"sqlite:///{folder}/state.db", **sections}


@dataclasses.dataclass
class Reply:
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        data = [line[6:] for line in self.text.split("\n") if line.startswith("data: ")]
        return [json.loads(item) for item in data if item != "[DONE]"]


class Proxy:
    """A running proxy, and ways to call it."""

    def __init__(self, port, app=None, process=None, log=None):
        self.port, self.app, self.process, self.log = port, app, process, log
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="unused",
            max_retries=0,
            timeout=200,
            http_client=openai.DefaultHttpxClient(verify=_NO_CERTIFICATES),
        )

    def ask(self, content=QUESTION, model="auto", **parameters):
        return self.client.chat.completions.create(
            **{"model": model, "messages": user(content), **parameters}
        )

    def send(self, path, body=None, key=None, headers=None):
        """GET, or POST if there is a body."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {**({"Authorization": f"Bearer {key}"} if key else {}), **(headers or {})}
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json", **headers}
        )
        try:
            response = _HTTP.open(request, timeout=200)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Reply(response.status, response.headers, response.read().decode())

    def logged(self, count=1):
        """The decision log, newest first, once it holds `count`."""

        def read():
            rows = self.send("/dashboard/data/decisions").json["decisions"]
            return len(rows) >= count and rows

        return wait_for(read)

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.send("/metrics").text)
            for sample in family.samples
            if sample.name == f"allroads_{name}_total" and labels.items() <= sample.labels.items()
        )

    def chat(self, key=None, headers=None, **body):
        return self.send("/v1/chat/completions", {"model": "auto", "messages": user(), **body}, key, headers)


def wait_for(condition, seconds=60):
    """Polls until `condition()` is true, and returns its value."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _QuickServer(uvicorn.Server):
    """uvicorn without its polling and its fixed pause, which add 0.15 s to every stop."""

    stop = None
    """Set once it serves. Any thread may call it."""

    async def main_loop(self):
        await self.on_tick(0)
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        self.stop = lambda: loop.call_soon_threadsafe(stopping.set)
        await stopping.wait()

    async def shutdown(self, sockets=None):
        for listener in self.servers:
            listener.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        if requests := self.server_state.tasks:
            _, unfinished = await asyncio.wait(requests, timeout=1)
            for request in unfinished:
                request.cancel()
        await self.lifespan.shutdown()


@contextlib.contextmanager
def proxy_in_thread(config, port=0):
    app = create_app(load_config(config))
    options = {"log_level": "warning", "lifespan": "on", "ws": "none"}
    server = _QuickServer(uvicorn.Config(app, port=port, http=HttpProtocol, proxy_headers=False, **options))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    wait_for(lambda: server.stop or not thread.is_alive(), 280)
    assert server.stop, "the proxy failed to start"
    proxy = Proxy(server.servers[0].sockets[0].getsockname()[1], app=app)
    try:
        yield proxy
    finally:
        proxy.client.close()
        server.stop()
        thread.join()


@contextlib.contextmanager
def proxy_in_process(config, folder, *arguments):
    """`allroads serve` on `folder/config.yaml`, with its output in `.log`."""
    path, log, port = Path(folder, "config.yaml"), Path(folder, "serve.log"), free_port()
    path.write_text(json.dumps(config))
    command = [sys.executable, "-m", "allroads", "serve", "--config", path, "--port", str(port), *arguments]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
    proxy = Proxy(port, process=process, log=log)

    def is_up():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError):
            return proxy.send("/health").status == 200

    try:
        wait_for(is_up, 280)
        yield proxy
    finally:
        proxy.client.close()
        process.terminate()
        process.wait(60)
