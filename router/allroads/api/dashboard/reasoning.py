"""A decision's reasoning graph, rebuilt from its samples."""

from allroads.confidence import stepwise
from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Assessment, Candidate, Sample
from allroads.confidence.settings import ScoringSettings
from allroads.schema import Json


def rebuild(text: Json, settings: ScoringSettings) -> Json:
    """The `graph` and `chains` of a decision's stored text. It can take seconds, so call it on a thread."""
    question, samples = text["question"], [_sample(stored) for stored in text["samples"]]
    # Looking at a decision must cost nothing, so no judge is asked.
    without_judge = settings.matcher == "llm"
    assessor = Assessor(
        question, settings.model_copy(update={"matcher": "lexical"}) if without_judge else settings
    )
    graph = assessor.graph(samples)
    # The confidences that were acted on, which a tuned policy, a judge or an older config may have given.
    if logged := text.get("answers"):
        graph = graph.with_answers(
            Candidate(a["answer"], a["confidence"], tuple(a["samples"])) for a in logged
        )
    assessment = Assessment(assessor.assess(samples, scorer="vote").chains, graph.answers)
    found = stepwise.attribute(question, assessment, settings.step_scorer, weights=settings.step_weights)
    chains = [
        {
            "source": sample.source,
            "text": sample.text,
            "complete": chain.complete,
            "steps": chain.steps,
            "confidences": confidences,
            "suspect": suspect,
        }
        for sample, chain, confidences, suspect in zip(
            samples, assessment.chains, found.steps, found.suspects, strict=True
        )
    ]
    is_structured = any(sample.canonical for sample in samples)
    served = None if is_structured else assessor.assess([Sample(text["reply"])], scorer="vote").leader
    return {
        "graph": graph.to_json(),
        "chains": chains,
        "served_answer": served and served.answer,
        "without_judge": without_judge,
    }


def _sample(stored: Json) -> Sample:
    steps = stored.get("steps")
    return Sample(**stored | {"steps": None if steps is None else tuple(steps)})
