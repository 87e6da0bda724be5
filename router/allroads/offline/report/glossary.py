"""The terms of the research tables."""

from allroads.offline.report.model import Report
from allroads.offline.report.parts import Glossary

_TITLE = "Research tables"
_BRACKETS = "Figures are percentages. Brackets are 95% intervals, from resampling the requests."
_AUROC = "The chance that a right {0} gets a higher score than a wrong one. 50 is guessing, 100 is perfect."
_ECE = "Expected calibration error: the mean gap between a score and how often it proves right. 0 is best."
_MEASURES = {
    "AUROC": _AUROC.format("answer"),
    "Brier": "The mean squared gap between the score and the outcome, right or wrong. 0 is best.",
    "ECE": _ECE,
}
METHODS = {
    "p_true": ("p(true)", "How likely the model is to say “True” when asked whether its answer is right."),
    "verbalised": ("Verbalised", "The confidence that the model states when asked."),
    "vote": ("Self-consistency", "The share of the samples that give the answer: a vote."),
    "deg": ("Deg", "Degree: how much wording the reply shares with the other samples."),
    "ecc": ("Ecc", "Eccentricity: how near the reply lies to the samples' centre, by shared wording."),
    "luq": ("LUQ", "Long-text uncertainty: how far the other samples' words bear out each step."),
    "deg_nli": ("Deg (NLI)", "Deg, by a model that tells whether one text follows from another (NLI)."),
    "ecc_nli": ("Ecc (NLI)", "Ecc, by the same model."),
    "luq_nli": ("LUQ (NLI)", "LUQ, by the same model."),
    "cenconf": ("CenConf", "The paper's: how central the answer is in the graph of all samples' steps."),
    "pathconv": ("PathConv", "The paper's: the share of the paths through that graph that reach the answer."),
    "pathweight": ("PathWeight", "The paper's: the same, with steps that samples share weighing more."),
    "fused": ("Fused", "Ours: votes, graph and wording, weighed by a model fitted to public benchmarks."),
}
_ABLATIONS = {
    "Ablation": "The same score with one setting changed, to see how much that setting matters.",
    "N, α, L": "The number of samples; how much a distant step counts; the longest path that is followed.",
    "Centrality": "A way to measure how central a node is. CenConf uses Katz's; the others are for contrast.",
    "Matcher": "What decides that two steps say the same: equal text (exact), shared words (lexical), or a "
    "model (embedding, nli, and llm as in the paper).",
}


def of_recording(report: Report) -> Glossary:
    introduction = (
        "You need none of these to choose. They ask how well each confidence score tells right answers from "
        "wrong ones, as the paper “All Roads Lead to Rome” does. They use your recording and match steps by "
        f"their words, so they neither confirm nor refute the paper's results. {_BRACKETS}"
    )
    shown = {method for scores in report.scores.values() for method in scores}
    methods = dict(entry for method, entry in METHODS.items() if method in shown)
    return Glossary(_TITLE, introduction, _MEASURES | methods | (_ABLATIONS if report.ablations else {}))


OF_STEPS = Glossary(
    "Terms",
    "How well each step scorer finds the first wrong step of a chain. These are your file's chains, so the "
    "figures neither confirm nor refute the paper on stepwise confidence.",
    {
        "nibs": "Our own scorer, with weights fitted to labelled errors. It is not the paper's NIBS.",
        "nibs-cosine, nibs-nli": "The paper's NIBS: how alike a step is to those of the other chains.",
        "gibs": "The paper's trained network. Ours also sees agreement, unless trained without it.",
        "AUROC": _AUROC.format("step"),
        "AUCPR": "The mean share of wrong steps among those flagged, over every cut-off. 100 is perfect.",
        "Accuracy at 80%": "The share of right steps among the 80% with the highest scores.",
        "ECE": _ECE,
    },
)
