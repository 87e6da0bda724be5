"""The result of a step evaluation, as tables and as JSON."""

from dataclasses import asdict, dataclass

from allroads.evaluation.report.text import cell
from allroads.evaluation.statistics import Estimate
from allroads.evaluation.steps.metrics import Figures
from allroads.schema import Json
from allroads.tables import Table


@dataclass(frozen=True, slots=True)
class Method:
    scorer: str
    consensus: str | None
    """None for a baseline."""
    figures: Figures

    @property
    def label(self) -> str:
        return (
            self.scorer if self.consensus in {None, "leading"} else f"{self.scorer}, {self.consensus} chains"
        )


@dataclass(frozen=True, slots=True)
class StepReport:
    wrong_chains: int
    correct_chains: int
    left_out: int
    """Chains whose question a GIBS head was trained on."""
    methods: list[Method]

    def to_json(self) -> Json:
        return asdict(self)

    @property
    def tables(self) -> list[Table]:
        notes = ["Steps count up to and including the first error. AUCPR is for finding the wrong step."]
        if self.left_out:
            notes.append(
                f"Left out of every row: {self.left_out} chains whose questions GIBS was trained on."
            )
        if any(method.consensus == "correct" for method in self.methods):
            notes.append("Correct chains are picked by the gold answer, which a proxy does not have.")
        return [
            Table(
                f"Step scores on {self.wrong_chains} wrong chains",
                ["Scorer", "AUROC", "AUCPR", "Accuracy at 80%", "ECE", "First error named"],
                self._rows("auroc", "aucpr", "accuracy_at_80", "ece", "first_error"),
                " ".join([*notes, "Figures are percentages, with 95% intervals in brackets."]),
            ),
            Table(
                f"With the {self.correct_chains} correct chains too",
                ["Scorer", "AUROC", "ECE", "False alarms", "Chains scored"],
                self._rows("auroc_all_chains", "ece_all_chains", "false_alarms", "scored"),
                "A false alarm is a suspect step in a correct chain. A chain with none to compare with has "
                "no score: its steps are not counted, and its first error counts as missed.",
            ),
        ]

    def _rows(self, *names: str) -> list[list[str]]:
        return [[m.label, *(_cell(getattr(m.figures, name)) for name in names)] for m in self.methods]


def _cell(figure: Estimate | float | None) -> str:
    return f"{100 * figure:.1f}" if isinstance(figure, float) else cell(figure)
