"""What a call can cost, and the token limit that keeps it within what a budget has reserved."""

from typing import NamedTuple, Self

from allroads.engine.request.parse import count_media
from allroads.models.compat.remedies import TOKEN_LIMITS
from allroads.models.replies.parse import Completion
from allroads.models.upstream import Upstream
from allroads.prices import Price, cost_of
from allroads.schema import Json
from allroads.usage import Usage
from allroads.wire import dumps, most_tokens

# A tokeniser may do worse than our estimate, most of all on code.
_PROMPT_MARGIN = 2
# An image or a file is not measured here, and may fill a context.
_MEDIA_TOKENS = 200_000
# Servers count tokens in their own ways, so a reply that is cut this near to a limit was cut by it.
_NEAR_THE_LIMIT = 0.9


class Quote(NamedTuple):
    """The cost of one call, in USD."""

    usual: float
    most: float
    prompt: float
    per_token: float
    """Of a reply, over all its choices."""
    reply_tokens: int
    """The most that the call asks for: its token limit, or else the model's longest reply."""

    @classmethod
    def of(cls, model: Upstream, price: Price, body: Json, prompt: int) -> Self:
        """`body` is as the model will get it, and `prompt` is our estimate of its tokens."""
        sizes, choices = model.sizes, body.get("n", 1)
        # Of two limits, a server may heed either.
        limit = max((body[name] for name in TOKEN_LIMITS if isinstance(body.get(name), int)), default=None)
        if "messages" not in body:
            usd = cost_of(Usage(prompt), price)
            return cls(usd, cost_of(Usage(_PROMPT_MARGIN * prompt), price), usd, 0, 0)
        prompt += sum(
            most_tokens(dumps(body[k]).decode()) for k in ("response_format", "prediction") if k in body
        )
        media = (model.settings.context_tokens or _MEDIA_TOKENS) if count_media(body["messages"]) else 0
        longest_prompt = _PROMPT_MARGIN * prompt + sizes.most_unseen + media
        per_token = cost_of(Usage(longest_prompt, choices), price) - cost_of(Usage(longest_prompt), price)
        return cls(
            cost_of(sizes.usual(prompt, limit, choices, guess=1), price),
            _dearest(longest_prompt, price) + per_token * sizes.most_written(limit),
            _dearest(prompt + sizes.most_unseen, price),
            per_token,
            limit or sizes.most_written(None),
        )

    def limit_within(self, usd: float) -> int | None:
        """The token limit that keeps the call within this much, or None if it needs none."""
        if usd >= self.most or not self.per_token:
            return None
        tokens = max(1, int((usd - self.prompt) / self.per_token))
        return tokens if tokens < self.reply_tokens else None


def with_limit(body: Json, limit: int) -> Json:
    """Lower the token limit, under whichever names the body has for it."""
    lowered = {name: min(body[name], limit) for name in TOKEN_LIMITS if name in body}
    return body | (lowered or {"max_tokens": limit})


def is_cut_at(reply: Completion, limit: int) -> bool:
    is_near = reply.usage.estimated or reply.usage.completion >= _NEAR_THE_LIMIT * limit
    return is_near and any(choice.finish_reason == "length" for choice in reply.choices)


def _dearest(prompt: int, price: Price) -> float:
    """The cost of a prompt at its highest rate, which may be that of a write to the provider's cache."""
    written = Usage(prompt, cache_written=prompt, cache_written_1h=prompt)
    return max(cost_of(Usage(prompt), price), cost_of(written, price))
