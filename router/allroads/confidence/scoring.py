"""Scoring samples that the caller already has: `allroads.score`, `allroads score` and `POST /v1/score`."""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from allroads.confidence import stepwise
from allroads.confidence.assessor import Assessor
from allroads.confidence.matchers import Judge
from allroads.confidence.samples import Assessment, Sample
from allroads.confidence.settings import MatcherName, Pick, ScorerName, ScoringSettings, StepScorerName
from allroads.schema import Json, Settings, validate
from allroads.surrogates import mend

MAX_SAMPLES = 1000
MAX_STEPS = 20_000
"""Steps given already split, over all samples."""
MAX_CHARS = 4_000_000
"""The question and all samples together."""

_Text = Annotated[str, AfterValidator(mend)]


class _Row(Settings):
    """Ignores keys that are not ours, as data sets carry many, but refuses what looks like a misspelling."""

    @model_validator(mode="wrap")
    @classmethod
    def _without_foreign_keys(cls, data: object, handler: Any) -> Any:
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


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


class _GivenSample(_Row):
    text: _Text = ""
    reasoning: _Text = ""
    steps: tuple[_Text, ...] | None = Field(None, max_length=MAX_STEPS)
    answer: Annotated[_Text | None, BeforeValidator(_as_text)] = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if not self.model_fields_set:
            raise ValueError('should have "text", "steps" or "answer"')
        return self

    @property
    def size(self) -> int:
        return sum(map(len, (self.text, self.reasoning, self.answer or "", *(self.steps or ()))))


def _as_mapping(sample: object) -> object:
    if not isinstance(sample, str | Mapping):
        raise ValueError('should be a text, or an object such as {"steps": [...], "answer": "..."}')
    return {"text": sample} if isinstance(sample, str) else sample


def _counted(samples: object) -> object:
    if isinstance(samples, list | tuple) and not 1 <= len(samples) <= MAX_SAMPLES:
        raise ValueError(f"should hold from 1 to {MAX_SAMPLES:,} samples (got {len(samples):,})")
    return samples


class ScoreOptions(_Row):
    scorer: ScorerName = "pathweight"
    matcher: MatcherName = "lexical"
    pick: Pick = "vote"
    step_scorer: StepScorerName | None = None
    """Adds `steps` and `suspect_steps` to the result."""
    graph: Literal["json", "dot"] | None = None
    """Adds the graph to the result."""


class ScoreRequest(ScoreOptions):
    question: _Text
    samples: Annotated[
        tuple[Annotated[_GivenSample, BeforeValidator(_as_mapping)], ...], BeforeValidator(_counted)
    ]
    id: int | _Text | None = None
    """Copied to the result."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if (steps := sum(len(sample.steps or ()) for sample in self.samples)) > MAX_STEPS:
            raise ValueError(f"the samples hold {steps:,} steps, and the limit is {MAX_STEPS:,}")
        if (size := len(self.question) + sum(sample.size for sample in self.samples)) > MAX_CHARS:
            raise ValueError(
                f"the question and samples hold {size:,} characters, and the limit is {MAX_CHARS:,}"
            )
        return self


def local_settings(answer_pattern: str | None, step_weights: object, where: str) -> ScoringSettings:
    """The settings that a remote client must not choose."""
    return validate(ScoringSettings, {"answer_pattern": answer_pattern, "step_weights": step_weights}, where)


def score_request(
    request: ScoreRequest, judge: Judge | None = None, local: ScoringSettings | None = None
) -> Json:
    chosen = request.model_dump(include={"scorer", "matcher", "pick", "step_scorer"}, exclude_none=True)
    settings = (local or ScoringSettings()).model_copy(update=chosen)
    samples = [Sample(given.text, given.reasoning, given.steps, given.answer) for given in request.samples]
    assessor = Assessor(request.question, settings, judge)
    assessment = assessor.assess(samples)
    result: Json = {} if request.id is None else {"id": request.id}
    result["answer"] = assessment.leader and assessment.leader.answer
    result["confidence"] = assessment.leader and assessment.leader.confidence
    result["answers"] = [candidate.to_json() for candidate in assessment.candidates]
    if request.step_scorer:
        result |= step_scores(request.question, assessment, settings)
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
    question: str | Mapping[str, Any],
    samples: Sequence[str | Mapping[str, Any]] | None = None,
    *,
    scorer: ScorerName | None = None,
    matcher: MatcherName | None = None,
    pick: Pick | None = None,
    step_scorer: StepScorerName | None = None,
    graph: Literal["json", "dot"] | None = None,
    answer_pattern: str | None = None,
    step_weights: str | os.PathLike[str] | None = None,
    judge: Judge | None = None,
) -> Json:
    """The answer that the samples support, and the confidence in it.

    The first argument may instead be a whole request, as sent to `POST /v1/score`. The llm matcher needs
    `judge`, a function from a list of prompts to a list of replies. A wrong argument raises `InputError`.
    """
    given = {
        "samples": samples,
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
