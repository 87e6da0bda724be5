"""Tiny models of several designs, with random weights."""

import threading

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from allroads.models.clients.local_generation import LocalModel
from tests.support import user

pytestmark = pytest.mark.models

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 2,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
}
DESIGNS = {
    "llama": {},
    "gpt2": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gemma3_text": {"sliding_window": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {},
}


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize("design", DESIGNS)
def test_sharing_a_prompt_changes_no_reply(design, tokenizer, tmp_path, monkeypatch):
    # Rounded, random weights give ties.
    monkeypatch.setattr("allroads.models.clients.local_generation.use_8_bits", lambda _: None)
    torch.manual_seed(0)
    config = AutoConfig.for_model(design, vocab_size=len(tokenizer), **SIZES, **DESIGNS[design])
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    generator = LocalModel(str(tmp_path))

    for question in ("Name a tall tree.", "Name a fish.", "Name a fish."):
        # With one candidate a token, both rows of the batch are the greedy reply.
        body = {"messages": user(question), "n": 2, "top_k": 1, "max_tokens": 3}
        replies = generator.generate(body, threading.Event(), None)["choices"]
        prompt = generator._encode_prompt(body)
        plain = generator._model.generate(**prompt, do_sample=False, max_new_tokens=3)[0, -3:]
        expected = tokenizer.decode(plain, skip_special_tokens=True)
        assert [each["message"]["content"] for each in replies] == [expected] * 2
