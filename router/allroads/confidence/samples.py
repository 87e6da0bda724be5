"""The data that goes into scoring (`Sample`) and comes out of it (`Assessment`)."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Final, NamedTuple

from allroads.confidence.request_view import function_of
from allroads.usage import Usage

_CALL_OPENS = re.compile(r"[\s;)]*([\w.-]+)\(\s*")


class Kind(StrEnum):
    """What a reply is compared as."""

    SHORT_ANSWER = auto()
    TOOL_CALL = auto()
    JSON = auto()
    FIELDS = auto()
    SQL = auto()
    CODE = auto()
    PROSE = auto()


OPEN_ENDED = (Kind.SQL, Kind.CODE, Kind.PROSE)
"""The kinds that have no short answer, so that two right replies often disagree."""


def without_lone_prose(groups: Iterable[Sequence[int]], kinds: Sequence[Kind | None]) -> list[Sequence[int]]:
    """Drop each group that is a single prose reply, unless there are several and they are the majority.

    Beside short answers, a lone prose reply is usually a model that failed to answer.
    """
    is_prose = 2 * kinds.count(Kind.PROSE) > max(len(kinds) - kinds.count(None), 2)
    return [group for group in groups if is_prose or len(group) > 1 or kinds[group[0]] != Kind.PROSE]


class ToolCall(NamedTuple):
    """A call in a reply, with its arguments as JSON text."""

    name: str
    """Empty for a malformed call."""
    arguments: str


def calls_in(given: Iterable[object]) -> tuple[ToolCall, ...]:
    """Read the `tool_calls` of a message."""
    calls = []
    for function in map(function_of, given):
        arguments = {"input": function["input"]} if "input" in function else function.get("arguments") or "{}"
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        calls.append(ToolCall(function.get("name", ""), text))
    return tuple(calls)


def stated_calls(text: str) -> tuple[ToolCall, ...]:
    """Read calls from text: `name({…}); other({…})`, or the JSON of a message or of its calls."""
    calls: Any = []
    try:
        if text.lstrip().startswith(("{", "[")):
            given = json.loads(text)
            calls = given.get("tool_calls", [given]) if isinstance(given, dict) else given
        position = 0
        while opening := _CALL_OPENS.match(text, position):
            arguments, position = json.JSONDecoder().raw_decode(text, opening.end())
            calls.append(
                {
                    "name": opening[1],
                    "arguments": arguments if isinstance(arguments, dict) else {"input": arguments},
                }
            )
    except (ValueError, RecursionError):
        return ()
    if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
        return ()
    return calls_in({"function": call} if "name" in call else call for call in calls)


SELF_CHECK = "self_check"
"""The name of the check in which a model rates its own reply. A tuned policy asks for it, not a config."""


class CheckStatus(StrEnum):
    PASSED = auto()
    FAILED = auto()
    UNKNOWN = auto()
    """The check could not tell. This never counts as a pass or as a failure."""


@dataclass(frozen=True, slots=True)
class CheckResult:
    """What one check found when it ran one reply."""

    status: CheckStatus
    fingerprint: str | None = None
    """A hash of what the reply does, or None if that is not known.

    Replies with equal fingerprints agree. Replies with different ones were seen to do different things.
    """
    feedback: str = ""
    """Why it failed, in words that a model can act on. It never holds rows of the user's database."""
    unavailable: bool = False
    """True if the status is unknown because the check, or something that it needs, is down."""
    check: str = ""
    """The check's name."""
    covers: Kind | None = None
    """The kind of reply whose code the fingerprint stands for. None if it stands for the whole reply."""
    score: float | None = None
    """From a check that gives only an opinion: the probability that the reply is right."""
    usage: Usage = field(default_factory=Usage)
    """The tokens that the check used. If replies share a model's call, only the first of them has them."""

    @classmethod
    def stored(cls, check: str, status: str, covers: str | None = None, **fields: Any) -> "CheckResult":
        """Build a result from what `recorded_results` wrote."""
        return cls(CheckStatus(status), check=check, covers=Kind(covers) if covers else None, **fields)


def recorded_results(results: Iterable[CheckResult]) -> dict[str, dict[str, Any]]:
    """Return results as recordings and the log hold them. Self-checks and outages are left out."""
    fields = ("status", "fingerprint", "feedback", "covers")
    return {
        result.check: {name: str(value) for name in fields if (value := getattr(result, name))}
        for result in results
        if result.check != SELF_CHECK and not result.unavailable
    }


@dataclass(frozen=True, slots=True)
class Sample:
    """One reply of a model."""

    text: str = ""
    reasoning: str = ""
    """A separate thinking field. It can supply steps, never the answer."""
    steps: tuple[str, ...] | None = None
    """Steps already split, which are kept as given."""
    answer: str | None = None
    """An answer already known, to be compared by meaning."""
    tool_calls: tuple[ToolCall, ...] = ()
    usable: bool = True
    """False for a failed or truncated reply, which has no answer."""
    source: str = ""
    """The configured name of the model that wrote it."""
    checks: tuple[CheckResult, ...] = ()
    """The result of each check that applied to it."""

    @property
    def failure(self) -> CheckResult | None:
        """The first check that it failed. Such a reply has no answer."""
        return next((each for each in self.checks if each.status == CheckStatus.FAILED), None)

    def result_of(self, check: str) -> CheckResult | None:
        return next((each for each in self.checks if each.check == check), None)

    def with_result(self, result: CheckResult) -> "Sample":
        """Return the sample with this result, in place of any earlier one of the same check."""
        by_name = {each.check: each for each in (*self.checks, result)}
        return replace(self, checks=tuple(by_name.values()))

    def without_failures(self) -> "Sample":
        """Return the sample as it would be if the checks that it failed had not been run."""
        kept = tuple(each for each in self.checks if each.status != CheckStatus.FAILED)
        return self if kept == self.checks else replace(self, checks=kept)

    def passes_where_fails(self, other: "Sample") -> bool:
        """Whether it fails no check, and passes one that the other reply fails."""
        passed = {each.check for each in self.checks if each.status == CheckStatus.PASSED}
        failed = {each.check for each in other.checks if each.status == CheckStatus.FAILED}
        return bool(passed & failed) and not self.failure

    def to_stored(self) -> dict[str, Any]:
        """Return the sample as the decision log holds it."""
        calls = [*map(list, self.tool_calls)]
        return asdict(replace(self, checks=())) | {
            "tool_calls": calls,
            "checks": recorded_results(self.checks),
        }

    @classmethod
    def stored(cls, canonical: str | None = None, **fields: Any) -> "Sample":
        """Build a sample from a recording or the decision log.

        `canonical` is its tool calls or its JSON in a normalised spelling.
        """
        fields["tool_calls"] = tuple(ToolCall(*call) for call in fields.get("tool_calls", ()))
        results = fields.get("checks", {}).items()
        fields["checks"] = tuple(CheckResult.stored(name, **result) for name, result in results)
        if canonical and _CALL_OPENS.match(canonical):
            fields["tool_calls"] = stated_calls(canonical)
        elif canonical:
            fields["text"] = canonical
        return cls(**fields)


class Chain:
    """A sample's steps, answer and kind.

    The steps can be given as a function, so that they are split only if somebody reads them.
    """

    __slots__ = ("_steps", "answer", "kind")

    def __init__(
        self, steps: tuple[str, ...] | Callable[[], tuple[str, ...]], answer: str | None, kind: Kind | None
    ) -> None:
        self._steps = steps
        self.answer: Final = answer
        self.kind: Final = kind
        """None for a reply that is cut, empty, looping, or unfit for its client."""

    @property
    def complete(self) -> bool:
        """Whether the reply could be read."""
        return self.kind is not None

    @property
    def steps(self) -> tuple[str, ...]:
        steps = self._steps
        if callable(steps):
            steps = self._steps = steps()
        return steps


@dataclass(frozen=True, slots=True)
class GraphChain:
    """One sample, as the input from which the reasoning graph is built."""

    working: tuple[str, ...] = ()
    """The steps of its reasoning."""
    parts: tuple[str, ...] = ()
    """The fields, clauses or statements of a structured answer. They follow the working as further steps."""
    is_given: bool = False
    """Whether the caller supplied the steps already split."""
    is_prose: bool = False
    states_answer: bool = False
    """Whether the last step of the working contains the answer."""


@dataclass(frozen=True, slots=True)
class AnonymousChain:
    """A `GraphChain` with ids in place of texts. A promise stores these, so the field names are a format."""

    order: int
    """Its position among the request's chains, when they are sorted by content."""
    chain: GraphChain
    adds_no_number: tuple[str, ...]
    """The steps that hold no number beyond those of the question."""
    repeats_question: tuple[str, ...]
    """Those of them that consist mostly of the question's words."""
    matches: tuple[tuple[int, float, str, str], ...]
    """Its steps that match a step of an earlier chain: that chain's order, the similarity and the two ids."""


@dataclass(frozen=True, slots=True)
class Candidate:
    """One distinct answer, and the indexes of the samples that give it."""

    answer: str
    confidence: float
    samples: tuple[int, ...]
    features: dict[str, float] = field(default_factory=dict, compare=False)
    """What the fused scorer saw of this answer; empty for the other scorers."""

    def to_json(self) -> dict[str, object]:
        return {"answer": self.answer, "confidence": self.confidence, "samples": list(self.samples)}


@dataclass(frozen=True, slots=True)
class Assessment:
    """The result of scoring one request's samples."""

    chains: tuple[Chain, ...]
    """One for each sample, in order."""
    candidates: tuple[Candidate, ...]
    """The answer to serve comes first. Empty when no sample has an answer."""
    unfinished: bool = False
    """A check ran out of time, so answers that are apart here may be the same."""
    measure_support: Callable[[], Sequence[float]] = tuple
    """Computes `support`. It is a function because a choice between short answers does not need it."""
    differs_in: str | None = None
    """A field in which the two leading answers differ."""
    copied: tuple[str, ...] = ()
    """The models whose samples are all one long text, which suggests a cache or a fixed seed."""
    are_copies: bool = False
    """Whether all samples come from one such model."""
    unfit: tuple[int, ...] = ()
    """The samples that break the format which the request sets, or could not be checked against it."""
    failed_a_check: bool = False
    """Whether any sample has no answer because it failed a check."""
    agreeing_runs: int = 0
    """How many samples with the leading answer are programs or queries that were run, and behaved alike."""

    measures: tuple[dict[str, float], ...] = ()
    """For each sample, what a learned policy's signals have measured in its text."""
    likeness: Sequence[Sequence[float]] = ()
    """For each two samples, how far the second supports the first. Only for a learned policy."""
    anonymous_chains: Sequence[AnonymousChain | None] = ()
    """For each sample, what the PathWeight signal is computed from. Empty if no graph was needed."""
    pathweight_over_vote: Callable[[], Sequence[float]] = tuple
    """Gives the PathWeight signal of each sample. It is a function so that it costs nothing unless used."""

    @property
    def support(self) -> Sequence[float]:
        """For each sample, how far the other samples and the request's sources support it."""
        return self.measure_support()

    @property
    def leader(self) -> Candidate | None:
        """The answer to serve."""
        return self.candidates[0] if self.candidates else None

    @property
    def confidence(self) -> float:
        return self.candidates[0].confidence if self.candidates else 0.0

    @property
    def features(self) -> dict[str, float]:
        return self.candidates[0].features if self.candidates else {}

    @property
    def compared_as(self) -> Kind | None:
        """The kind of the leading answer, or None if there was no other reply to compare it with."""
        is_checked = self.leader and sum(chain.complete for chain in self.chains) > 1 and not self.are_copies
        return self.chains[self.candidates[0].samples[0]].kind if is_checked else None

    @property
    def open_ended(self) -> bool:
        """Whether there are at least two complete replies, and all of them are prose, code or SQL."""
        kinds = [chain.kind for chain in self.chains if chain.kind]
        return len(kinds) > 1 and all(kind in OPEN_ENDED for kind in kinds)
