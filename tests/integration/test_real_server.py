import json
import shlex
import sys

import pytest
import yaml

from tests.integration.recipes import output_of, recipes, running
from tests.support import QUESTION, free_port, proxy_in_thread

pytestmark = [pytest.mark.integration, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def proxy(folder):
    port = free_port()
    (command,) = recipes("A local server", "sh", {8001: port})
    config = yaml.safe_load(recipes("A local server", "yaml", {8001: port})[0])
    config |= {"state": f"sqlite:///{folder}/state.db"}
    (folder / "config.yaml").write_text(json.dumps(config))
    with running(shlex.split(command), folder, port, "/health"), proxy_in_thread(config) as started:
        yield started


def test_a_real_model_is_sampled_and_counted(proxy):
    reply = proxy.ask(max_tokens=16, temperature=0)
    assert reply.choices[0].message.content
    assert (reply.allroads["samples"], reply.allroads["degraded"]) == (3, False)
    assert reply.allroads["usage"]["completion_tokens"] > reply.usage.completion_tokens > 0


def test_a_real_stream_passes_through_piece_by_piece(proxy):
    chunks = list(
        proxy.ask(model="small", max_tokens=12, stream=True, stream_options={"include_usage": True})
    )

    assert sum(bool(choice.delta.content) for chunk in chunks for choice in chunk.choices) > 1
    assert 0 < chunks[-1].usage.completion_tokens <= 12


def test_a_real_cut_is_an_incomplete_response(proxy):
    *_, last = proxy.client.responses.create(model="auto", input=QUESTION, max_output_tokens=3, stream=True)

    assert (last.type, last.response.usage.output_tokens) == ("response.incomplete", 3)
    assert last.response.output_text


def test_check_finds_that_the_samples_differ(proxy, folder):
    assert "samples differ" in output_of([sys.executable, "-m", "allroads", "check"], folder)


def test_check_finds_the_copies_that_the_recipe_avoids(proxy, folder, tmp_path):
    config = json.loads((folder / "config.yaml").read_text())
    del config["models"]["small"]["params"]
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert "identical copies" in output_of([sys.executable, "-m", "allroads", "check"], tmp_path, status=1)
