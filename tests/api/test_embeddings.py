"""`/v1/embeddings`."""

import base64
import struct

import pytest

from tests.support import Say

FLOATS = [0.5, -0.25, 0.125]
BASE64 = base64.b64encode(struct.pack("<3f", *FLOATS)).decode()


def vectors(embedding):
    data = [{"object": "embedding", "index": 0, "embedding": embedding}]
    usage = {"prompt_tokens": 3, "total_tokens": 3}
    return Say(body={"object": "list", "model": "large", "data": data, "usage": usage})


@pytest.mark.parametrize("through_litellm", [False, True])
@pytest.mark.parametrize("given", [FLOATS, BASE64])
@pytest.mark.parametrize(("encoding", "expected"), [("base64", BASE64), ("float", FLOATS), (None, FLOATS)])
def test_vectors_come_in_the_encoding_that_was_asked_for(
    upstream, serve, through_litellm, given, encoding, expected
):
    upstream.script("large", vectors(given))
    by_litellm = {
        "model": "openai/large",
        "base_url": None,
        "api_key": "ours",
        "params": {"api_base": upstream.url},
    }
    proxy = serve(models={"large": by_litellm if through_litellm else {}})
    reply = proxy.send("/v1/embeddings", {"model": "large", "input": "pens", "encoding_format": encoding})
    assert reply.json["data"][0]["embedding"] == expected


def test_a_vector_that_holds_no_numbers_is_the_upstreams_fault(upstream, serve):
    upstream.script("large", vectors([None]))
    asked = {"model": "large", "input": "pens", "encoding_format": "base64"}
    assert serve().send("/v1/embeddings", asked).status == 502
