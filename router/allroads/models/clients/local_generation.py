"""Generating a chat completion with transformers. Everything here blocks, so it runs on a thread.

On a CPU the model gets 8-bit weights, since generation there is limited by how fast they can be read.
"""

import copy
import ctypes
import json
import mmap
import operator
import random
import sys
import threading
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, DynamicLayer

from allroads.errors import InputError
from allroads.models.errors import UpstreamError
from allroads.models.replies.parse import new_completion
from allroads.schema import Json
from allroads.usage import Usage
from allroads.wire import text_of

_DEFAULT_MAX_TOKENS = 512
# Below this temperature, decoding is greedy, since dividing the logits by it would overflow.
_GREEDY_BELOW = 1e-3


class LocalModel:
    """A loaded model and its tokenizer."""

    def __init__(self, name: str) -> None:
        self._name = name
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            model = AutoModelForCausalLM.from_pretrained(name, dtype="auto")
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load the model {name}: {str(error).splitlines()[0]}") from None
        if not self._tokenizer.chat_template:
            raise InputError(f"the model {name} has no chat template. Choose an instruction-tuned one.")
        self._model = model.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        if model.device.type == "cpu":
            use_8_bits(model)
        self._prompt_cache = _PromptCache(model)
        ends = model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        self._end_tokens = {self._tokenizer.eos_token_id, *ends} - {None}

    def generate(
        self, body: Json, cancelled: threading.Event, on_text: Callable[[str], object] | None
    ) -> Json:
        """Return the chat completion for a request. `on_text` gets each piece of text as it is written."""
        prompt = self._encode_prompt(body)
        prompt_tokens = prompt["input_ids"].shape[1]
        limit = self._token_limit(body, prompt_tokens)
        count, temperature = body.get("n", 1), body.get("temperature", 1.0)
        stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop", [])
        sampled = temperature >= _GREEDY_BELOW
        rows = [
            _GrowingReply(self._tokenizer, self._end_tokens, stops, on_text)
            for _ in range(count if sampled else 1)
        ]

        def add_tokens_and_check_end(tokens: Any, scores: Any, **_: Any) -> Any:
            ended = [row.add(token) for row, token in zip(rows, tokens[:, -1].tolist(), strict=True)]
            return torch.tensor(ended, device=tokens.device) | cancelled.is_set()

        sampling = {
            "temperature": float(temperature),
            "top_p": body.get("top_p", 1.0),
            "top_k": body.get("top_k", 50),
        }
        torch.manual_seed(body.get("seed", random.getrandbits(31)) % 2**63)
        try:
            self._model.generate(
                **prompt,
                **(sampling if sampled else {}),
                cache=self._prompt_cache.prefill(prompt["input_ids"], len(rows)),
                do_sample=sampled,
                num_return_sequences=len(rows),
                max_new_tokens=limit,
                repetition_penalty=float(body.get("repetition_penalty", 1.0)),
                stopping_criteria=[add_tokens_and_check_end],
                pad_token_id=min(self._end_tokens),
            )
        except (ValueError, RuntimeError) as error:
            status = 400 if isinstance(error, ValueError) else 500
            raise UpstreamError(status, f"generation failed: {error}") from None
        choices = [{"index": index, **rows[index % len(rows)].finish()} for index in range(count)]
        return new_completion(self._name, choices, Usage(prompt_tokens, sum(len(r.tokens) for r in rows)))

    def _encode_prompt(self, body: Json) -> Any:
        if body.get("tools") or body.get("functions"):
            raise UpstreamError(400, "in-process models cannot call tools", param="tools")
        messages = [
            {
                "role": "system" if m["role"] == "developer" else m["role"],
                "content": text_of(m.get("content")),
            }
            for m in body["messages"]
        ]
        wanted = body.get("response_format") or {}
        if wanted.get("type") in {"json_object", "json_schema"}:
            schema = (wanted.get("json_schema") or {}).get("schema")
            fits = f" that fits this schema: {json.dumps(schema)}" if schema else "."
            messages[-1]["content"] += f"\n\nReply with nothing but a JSON object{fits}"
        try:
            encoded = self._tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
        except TemplateError as error:
            raise UpstreamError(400, str(error), param="messages") from None
        return encoded.to(self._model.device)

    def _token_limit(self, body: Json, prompt_tokens: int) -> int:
        context = getattr(self._model.config, "max_position_embeddings", None) or 2**31
        if prompt_tokens >= context:
            problem = f"the maximum context length is {context} tokens, and the prompt has {prompt_tokens}"
            raise UpstreamError(400, problem, code="context_length_exceeded", param="messages")
        asked = body.get("max_completion_tokens") or body.get("max_tokens") or _DEFAULT_MAX_TOKENS
        return int(min(asked, context - prompt_tokens))


class _PromptCache:
    """The key-value cache of the last prompt. A batch shares it, and the next prompt reuses its prefix."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._tokens: list[int] = []
        self._cache = DynamicCache(config=model.config)
        # The cache is reused only if it can be cut back, which a sliding window or a recurrent state cannot.
        self._can_rewind = all(type(layer) is DynamicLayer for layer in self._cache.layers)

    def prefill(self, prompt: Any, rows: int) -> Any:
        """Return a cache of all but the prompt's last token, repeated for each row."""
        if not self._can_rewind:
            return None
        tokens = prompt[0, :-1].tolist()
        shared = sum(1 for _ in takewhile(bool, map(operator.eq, tokens, self._tokens)))
        # `self._cache` stays empty until the prompt is processed, since an error would leave it half written.
        cache, self._cache, self._tokens = self._cache, DynamicCache(config=self._model.config), []
        if surplus := cache.get_seq_length() - shared:
            cache.crop(-surplus)
        if shared < len(tokens):
            with torch.no_grad():
                self._model.base_model(input_ids=prompt[:, shared:-1], cache=cache, use_cache=True)
        self._cache, self._tokens = cache, tokens
        batch = copy.deepcopy(cache)
        batch.batch_repeat_interleave(rows)
        return batch


class _GrowingReply:
    """One reply of a batch, as it grows."""

    def __init__(
        self, tokenizer: Any, end_tokens: set[int], stops: list[str], on_text: Callable[[str], object] | None
    ) -> None:
        self.tokens: list[int] = []
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        self._stops = [stop for stop in stops if stop]
        self._on_text = on_text
        self._text = ""
        self._emitted_chars = 0
        self._ended = False

    def add(self, token: int) -> bool:
        """Take the next token, and say whether the reply has ended."""
        if not self._ended:
            self.tokens.append(token)
            text = self._tokenizer.decode(self.tokens, skip_special_tokens=True)
            cut = min((text.index(stop) for stop in self._stops if stop in text), default=None)
            self._text, self._ended = text[:cut], cut is not None or token in self._end_tokens
            # Hold back half a character, and whatever may turn out to start a stop sequence.
            self._emit_text_up_to(len(self._text.rstrip("\ufffd")) - max(map(len, self._stops), default=0))
        return self._ended

    def finish(self) -> Json:
        self._emit_text_up_to(len(self._text))
        message = {"role": "assistant", "content": self._text}
        return {"message": message, "finish_reason": "stop" if self._ended else "length"}

    def _emit_text_up_to(self, end: int) -> None:
        if self._on_text and end > self._emitted_chars:
            self._on_text(self._text[self._emitted_chars : end])
            self._emitted_chars = end


# torch's 8-bit kernel reads this many weights at a time, so a layer's width must be a multiple of it.
_VECTOR_WIDTH = 32
# With more tokens than this at once, converting the weights to floats is faster than the 8-bit kernel.
_FEW_TOKENS = 12
# Weights are converted to floats this many rows at a time, which fit in the processor's cache.
_BLOCK_ROWS = 256
_MADV_PAGEOUT = 21


def use_8_bits(model: Any) -> None:
    """Make a model's linear layers compute with 8-bit copies of their weights."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.in_features % _VECTOR_WIDTH == 0:
            layer.forward = _Int8Linear(layer.weight.detach(), layer.bias)
            _page_out(layer.weight)


class _Int8Linear:
    """A linear layer with 8-bit weights and a scale for each row. Activations keep their 16 bits."""

    def __init__(self, weight: Any, bias: Any) -> None:
        self._bias = bias
        self._weight = torch.empty(weight.shape, dtype=torch.int8)
        self._scales = torch.empty(len(weight), dtype=torch.bfloat16)
        for rows, rounded, scales in zip(
            *map(_split_into_blocks, (weight, self._weight, self._scales)), strict=True
        ):
            floats = rows.to(torch.float32, copy=True)
            scales.copy_((floats.abs().amax(1) / 127).clamp_(min=1e-12))
            rounded.copy_(floats.div_(scales.float()[:, None]).round_().clamp_(-127, 127))

    def __call__(self, values: Any) -> Any:
        tokens = values.reshape(-1, values.shape[-1])
        if len(tokens) <= _FEW_TOKENS:
            result = torch._weight_int8pack_mm(tokens.bfloat16().contiguous(), self._weight, self._scales)
        else:
            tokens, floats = tokens.float(), torch.empty(_BLOCK_ROWS, tokens.shape[1])
            parts = [tokens @ floats[: len(rows)].copy_(rows).T for rows in _split_into_blocks(self._weight)]
            result = torch.cat(parts, 1) * self._scales
        result = result if self._bias is None else result + self._bias
        return result.to(values.dtype).reshape(*values.shape[:-1], -1)


def _split_into_blocks(rows: Any) -> Any:
    return rows.split(_BLOCK_ROWS)


def _page_out(weight: Any) -> None:
    """Free the memory of the original weights. They are mapped from a file, so Linux can reload them."""
    if sys.platform == "linux":
        into_page = weight.data_ptr() % mmap.PAGESIZE
        start, length = weight.data_ptr() - into_page, weight.nbytes + into_page
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_PAGEOUT)
