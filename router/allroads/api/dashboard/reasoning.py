"""A decision's reasoning graph, rebuilt from its samples."""

from dataclasses import replace

from allroads.confidence import stepwise
from allroads.confidence.asked import Asked
from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Assessment, Candidate, Kind, Sample
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError
from allroads.schema import Json


def rebuild(text: Json, settings: ScoringSettings) -> Json:
    """The `graph` and `chains` of a decision's stored text. It can take seconds, so call it on a thread."""
    asked, samples = Asked(text.get("request") or text["question"]), [*map(_sample, text["samples"])]
    question = asked.question.text
    # Looking at a decision must cost nothing, so no judge is asked.
    without_judge = settings.matcher == "llm"
    matcher = "lexical" if without_judge else settings.matcher
    assessor = Assessor(asked, settings.model_copy(update={"matcher": matcher, "scorer": "vote"}))
    # Not scored again: a tuned policy, a judge or an older config may have given these confidences.
    answers = tuple(Candidate(a["answer"], a["confidence"], tuple(a["samples"])) for a in text["answers"])
    graph = assessor.graph(samples).with_answers(answers)
    assessment = Assessment(assessor.assess(samples).chains, answers)
    try:
        found = stepwise.attribute(question, assessment, settings.step_scorer, weights=settings.step_weights)
    except InputError:
        # The step scorers that use a model have a size limit, which the default has not.
        found = stepwise.attribute(question, assessment)
    chains = [
        {
            "source": sample.source,
            "text": sample.text,
            "complete": chain.complete,
            "steps": list(chain.steps),
            "confidences": confidences,
            "suspect": suspect,
        }
        for sample, chain, confidences, suspect in zip(
            samples, assessment.chains, found.steps, found.suspects, strict=True
        )
    ]
    served = assessor.comparison.read(Sample(text["reply"] or ""))
    return {
        "graph": graph.to_json(),
        "chains": chains,
        "served_answer": served.answer if served and served.kind == Kind.SHORT_ANSWER else None,
        "without_judge": without_judge,
    }


def _sample(stored: Json) -> Sample:
    sample = Sample.stored(**stored)
    return sample if sample.steps is None else replace(sample, steps=tuple(sample.steps))
