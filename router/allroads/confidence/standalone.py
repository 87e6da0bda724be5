"""Scoring samples that the caller already has: `allroads.score`, `allroads score` and `POST /v1/score`."""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from allroads.confidence.assessor import Assessor
from allroads.confidence.request_view import RequestView
from allroads.confidence.samples import Assessment, Sample, calls_in
from allroads.confidence.scoring import stepwise
from allroads.confidence.scoring.matchers import Judge, MatcherName
from allroads.confidence.scoring.scorers import ScorerName
from allroads.confidence.scoring.stepwise import StepScorerName
from allroads.confidence.settings import Pick, ScoringSettings
from allroads.schema import Json, Settings, validate
from allroads.wire import replace_lone_surrogates, text_of

MAX_SAMPLES = 1000
MAX_STEPS = 20_000
"""Steps given already split, over all samples."""
MAX_CHARS = 4_000_000
"""The question and all samples together."""

_Text = Annotated[str, AfterValidator(replace_lone_surrogates)]


class _LenientSettings(Settings):
    """Ignores unknown keys, since data sets carry many, but refuses one that looks like a misspelling."""

    @model_validator(mode="wrap")
    @classmethod
    def _drop_unknown_keys(cls, data: object, handler: Any) -> Any:
        if isinstance(data, Mapping):
            known = list(cls.model_fields)
            data = {
                key: value
                for key, value in data.items()
                if key in known or (len(data) < 100 and _is_misspelt(str(key), value, set(known) - set(data)))
            }
        return handler(data)


def _is_misspelt(key: str, value: object, names: set[str]) -> bool:
    # A column of numbers called "score" is not an attempt at "scorer".
    if len(key) > 40 or isinstance(value, int | float):
        return False
    return bool(difflib.get_close_matches(key.lower(), names, cutoff=0.88))


def _bool_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


class _GivenSample(_LenientSettings):
    text: _Text = ""
    reasoning: _Text = ""
    steps: tuple[_Text, ...] | None = Field(None, max_length=MAX_STEPS)
    answer: Annotated[_Text | None, BeforeValidator(_bool_as_text)] = None
    tool_calls: tuple[Json, ...] | None = None

    @model_validator(mode="after")
    def _require_content(self) -> Self:
        if not self.model_fields_set:
            raise ValueError('should have "text", "steps" or "answer", unless it is an assistant message')
        return self

    @property
    def size(self) -> int:
        parts = *(self.steps or ()), *map(str, self.tool_calls or ())
        return sum(map(len, (self.text, self.reasoning, self.answer or "", *parts)))

    def sample(self) -> Sample:
        return Sample(self.text, self.reasoning, self.steps, self.answer, calls_in(self.tool_calls or ()))


class _Message(BaseModel):
    role: str
    content: _Text | list[Json] | None = None


class _Chat(BaseModel):
    """The parts of a chat body that bear on a comparison."""

    messages: list[_Message] = Field(min_length=1)
    tools: list[Json] | None = None
    functions: list[Json] | None = None
    tool_choice: str | Json | None = None
    function_call: str | Json | None = None
    parallel_tool_calls: bool | None = None
    response_format: Json | None = None


def _sample_as_mapping(sample: object) -> object:
    """Accept a sample as a text, an assistant message, or an object with the fields of `_GivenSample`."""
    if not isinstance(sample, str | Mapping):
        raise ValueError('should be a text, or an object such as {"steps": [...], "answer": "..."}')
    if isinstance(sample, str):
        return {"text": sample}
    if "role" not in sample or "text" in sample:
        return sample
    thinking = sample.get("reasoning_content") or sample.get("reasoning") or ""
    text = text_of(sample.get("content"))
    return {"text": text, "reasoning": thinking, "tool_calls": sample.get("tool_calls")}


def _check_sample_count(samples: object) -> object:
    if isinstance(samples, list | tuple) and not 1 <= len(samples) <= MAX_SAMPLES:
        raise ValueError(f"should hold from 1 to {MAX_SAMPLES:,} samples (got {len(samples):,})")
    return samples


class ScoreOptions(_LenientSettings):
    """The choices that any caller may make about scoring."""

    scorer: ScorerName = "pathweight"
    matcher: MatcherName = "lexical"
    pick: Pick = "vote"
    step_scorer: StepScorerName | None = None
    """Adds `steps` and `suspect_steps` to the result."""
    graph: Literal["json", "dot"] | None = None
    """Adds the graph to the result."""


class ScoreRequest(ScoreOptions):
    """The body of `POST /v1/score`, and a row of the input of `allroads score`."""

    question: _Text | None = None
    request: _Chat | None = None
    samples: Annotated[
        tuple[Annotated[_GivenSample, BeforeValidator(_sample_as_mapping)], ...],
        BeforeValidator(_check_sample_count),
    ]
    id: int | _Text | None = None
    """Copied to the result."""

    @property
    def asked(self) -> RequestView:
        return RequestView(
            self.request.model_dump(exclude_none=True) if self.request else self.question or ""
        )

    @model_validator(mode="after")
    def _check_input_and_limits(self) -> Self:
        if (self.question is None) == (self.request is None):
            raise ValueError('give either "question" (a text) or "request" (a chat body)')
        if (steps := sum(len(sample.steps or ()) for sample in self.samples)) > MAX_STEPS:
            raise ValueError(f"the samples hold {steps:,} steps, and the limit is {MAX_STEPS:,}")
        if (size := len(self.asked.text) + sum(sample.size for sample in self.samples)) > MAX_CHARS:
            raise ValueError(
                f"the question and samples hold {size:,} characters, and the limit is {MAX_CHARS:,}"
            )
        return self


def local_settings(answer_pattern: str | None, step_weights: object, where: str) -> ScoringSettings:
    """Validate the settings that only a local caller may choose: a regular expression and a file path."""
    return validate(ScoringSettings, {"answer_pattern": answer_pattern, "step_weights": step_weights}, where)


def score_request(
    request: ScoreRequest, judge: Judge | None = None, local: ScoringSettings | None = None
) -> Json:
    """Score a validated request, and return the result as JSON."""
    chosen = request.model_dump(include={"scorer", "matcher", "pick", "step_scorer"}, exclude_none=True)
    settings = (local or ScoringSettings()).model_copy(update=chosen)
    samples, asked = [given.sample() for given in request.samples], request.asked
    assessor = Assessor(asked, settings, judge)
    assessment = assessor.assess(samples)
    result: Json = {} if request.id is None else {"id": request.id}
    result["answer"] = assessment.leader and assessment.leader.answer
    result["confidence"] = assessment.leader and assessment.leader.confidence
    result["answers"] = [candidate.to_json() for candidate in assessment.candidates]
    result["support"] = list(assessment.support)
    result["compared_as"] = assessment.compared_as and assessment.compared_as.value
    result["differs_in"] = assessment.differs_in
    if request.step_scorer:
        result |= step_scores(asked.question.text, assessment, settings)
    if request.graph:
        graph = assessor.graph(samples)
        result["graph"] = graph.to_dot() if request.graph == "dot" else graph.to_json()
    return result


def step_scores(question: str, assessment: Assessment, settings: ScoringSettings) -> Json:
    """The `steps` and `suspect_steps` of a result."""
    found = stepwise.attribute(question, assessment, settings.step_scorer, weights=settings.step_weights)
    steps = [
        [
            {"text": text, "confidence": confidence}
            for text, confidence in zip(chain.steps, scores, strict=True)
        ]
        for chain, scores in zip(assessment.chains, found.steps, strict=True)
    ]
    return {"steps": steps, "suspect_steps": list(found.suspects)}


def score(
    question: str | Mapping[str, Any] | None = None,
    samples: Sequence[str | Mapping[str, Any]] | None = None,
    *,
    request: Mapping[str, Any] | None = None,
    scorer: ScorerName | None = None,
    matcher: MatcherName | None = None,
    pick: Pick | None = None,
    step_scorer: StepScorerName | None = None,
    graph: Literal["json", "dot"] | None = None,
    answer_pattern: str | None = None,
    step_weights: str | os.PathLike[str] | None = None,
    judge: Judge | None = None,
) -> Json:
    """Return the answer that the samples support, and the confidence in it.

    Give `question` as a text, or `request` as a chat body. The first argument may also be the whole body of a
    `POST /v1/score`. The llm matcher needs `judge`, a function from a list of prompts to a list of replies. A
    wrong argument raises `InputError`.
    """
    given = {
        "samples": samples,
        "request": request,
        "scorer": scorer,
        "matcher": matcher,
        "pick": pick,
        "step_scorer": step_scorer,
        "graph": graph,
    }
    body = dict(question) if isinstance(question, Mapping) else {"question": question}
    body |= {key: value for key, value in given.items() if value is not None}
    local = local_settings(answer_pattern, step_weights, "score")
    return score_request(validate(ScoreRequest, body, "score"), judge, local)
