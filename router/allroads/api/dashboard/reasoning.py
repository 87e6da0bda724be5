"""A decision's reasoning graph, rebuilt from its samples."""

from collections.abc import Sequence

from allroads.confidence import stepwise
from allroads.confidence.assessor import Assessor
from allroads.confidence.samples import Assessment, Candidate, Sample
from allroads.confidence.settings import ScoringSettings
from allroads.errors import InputError
from allroads.schema import Json


def reasoning(
    assessor: Assessor,
    samples: Sequence[Sample],
    answers: Sequence[Candidate],
    reference: int | None,
    settings: ScoringSettings,
    *,
    clears: bool,
) -> Json:
    """The `graph` and the `chains`, whose steps are judged against the answer in the place `reference`.

    With none, no step is suspect. With `clears`, nor is any of that answer's own.
    """
    ranked = sorted(answers, key=lambda each: each is not answers[reference or 0])
    assessment = Assessment(assessor.assess(samples).chains, tuple(ranked))
    question = assessor.asked.question.text
    try:
        found = stepwise.attribute(question, assessment, settings.step_scorer, weights=settings.step_weights)
    except InputError:
        # The step scorers that use a model have a size limit, which the default has not.
        found = stepwise.attribute(question, assessment)
    cleared = range(len(samples)) if reference is None else answers[reference].samples if clears else ()
    chains = [
        {
            "source": samples[index].source,
            "complete": chain.complete,
            "steps": list(chain.steps),
            "confidences": found.steps[index],
            "suspect": None if index in cleared else found.suspects[index],
        }
        for index, chain in enumerate(assessment.chains)
    ]
    return {"graph": assessor.graph(samples).with_answers(answers).to_json(), "chains": chains}
