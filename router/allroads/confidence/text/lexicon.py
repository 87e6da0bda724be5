"""The word lists that the readers share. A word that is in none of them is compared by its stem."""

import re


def _map_to_first_of_group(text: str) -> dict[str, str]:
    """Map each word to the first word of its group. Groups are separated by commas."""
    return {word: group.split()[0] for group in text.split(",") for word in group.split()}


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CLAUSE_NEGATIONS = ("not", "never", "neither")
NEGATIONS = _word_set(
    """no none nor nobody nothing without neq ≠ ¬ nicht kein keine keinen nie pas non jamais aucun nunca
    ningún não niet geen не нет ни 不 没 沒 无 無 非 नहीं 않다 않습니다 아니다 아닙니다"""
).union(_CLAUSE_NEGATIONS)

REJECTION = re.compile(
    rf"\b(?:{'|'.join(_CLAUSE_NEGATIONS)}|cannot|incorrect|wrong|unlikely)\b|n't\b", re.IGNORECASE
)
"""Finds a sentence that rules a value out. Other negations do not: "5 eggs with no cracks" still states 5."""

_OPPOSITES = _map_to_first_of_group(
    """safe unsafe dangerous harmful, valid invalid, eligible ineligible, available unavailable, open closed,
    possible impossible, legal illegal, reversible irreversible, allowed forbidden prohibited banned,
    enabled disabled, included excluded, required optional, approved rejected denied"""
)
DENIALS = dict.fromkeys(NEGATIONS | {"avoid", "unable"}, "") | {
    word: denied for word, denied in _OPPOSITES.items() if word != denied
}
"""Words that deny something. Each maps to the word that it denies ("unsafe" to "safe"), or else to ""."""

SEQUENCE_WORDS = _word_set(
    "then first second third next finally lastly afterwards step dann puis luego затем"
)
"""Words which show that a text describes steps, whose order then counts."""

# Filler words carry no content. `CLAIM_FILLER`, `ANSWER_FILLER` and `STEP_FILLER` each extend this list.
_FILLER = _word_set("a an the is are be of it this that so therefore thus hence")
CLAIM_FILLER = _FILLER | _word_set(
    """am been being 's its these those there here as also just please and which who whom whose they them
    their do does having get gets getting got then indeed actually currently simply really itself yourself
    well about approximately around roughly exactly located situated called named known according based answer
    kindly"""
)
"""Ignored when the claims of two texts are compared. Tense, person and prepositions do count there."""
ANSWER_FILLER = _FILLER | _word_set(
    """was were been in on at by to for from as its it's he she they his her their has have had does did do
    called named known located well sure actually i think believe would will city el la le les de du es est
    ist die der das von"""
)
"""Never the answer itself, when a name is picked out of a sentence."""
STEP_FILLER = _FILLER | _word_set("was were then now next first finally we can to since text")
"""Ignored when the wording of two reasoning steps is compared. "text" is the LaTeX command."""

ROLES = _map_to_first_of_group(
    "in on at during inside, to into onto, from, by, for, with via through, than, per"
)
"""Prepositions, grouped by meaning. They are not terms themselves, but "to Berlin" is not "from Berlin"."""

CONTRASTS = {
    word: (contrast, side)
    for contrast, sides in {
        "time": "will, was were had did has have 've, can able, should, would, could",
        "party": "i we me us my our, you your",
        "gender": "he him his, she her hers",
    }.items()
    for word, side in _map_to_first_of_group(sides).items()
}
"""Words of tense, person and gender, each with its (contrast, side). They make a difference only if one reply
has one side of a contrast and the other reply has another.
"""

QUALIFIERS = _map_to_first_of_group(
    """only solely exclusively, except excepting, unless, if provided assuming, but however although though,
    or either, before prior earlier, after later afterwards, until till, since, within, over above upwards,
    under below, more greater, less fewer, most, least, all every everything everyone, some, any anytime
    whenever, always, sometimes, usually typically generally normally, rarely seldom, often, already, still,
    yet, again, may might maybe perhaps possibly, probably likely, unlikely, must required require requires
    need needs mandatory, optional, even, both, once, twice, daily, weekly, monthly, yearly annually annual,
    hourly, full fully entire entirely complete completely, partial partially partly, permanent permanently,
    temporary temporarily, immediately instantly, free, extra additional, maximum max, minimum min, up,
    down, off, out, increase increases increased rise rises rose risen grow grows grew gain gains gained,
    decrease decreases decreased fall falls fell fallen drop drops dropped decline declines declined reduce
    reduces reduced, higher raise raises raised, lower lowers lowered, larger bigger, smaller, faster
    quicker, slower, older, younger, cheaper, better, worse, profit, loss lose loses lost, north, south,
    east, west, left, right, true, false, positive, negative, approve approved approves accept accepted
    accepts, reject rejected rejects deny denied denies refuse refused, cancel cancelled canceled cancels,
    allow allowed allows permitted, forbidden prohibited banned, enable enabled, disable disabled, succeed
    succeeded successful successfully success, fail failed fails failure, open, closed, safe, unsafe
    dangerous, valid, invalid, eligible, ineligible, available, unavailable, exclude excluded excludes
    excluding, avoid, delete deleted deletes remove removed erased, unable"""
)
"""Words that limit or reverse a claim, grouped by meaning. One that only one reply has is a difference."""

SYNONYMS = _map_to_first_of_group(
    """keep kept retain retained retains, buy bought purchase purchased, send sent, ship shipped dispatched,
    shop store, big large, begin began begun start starts started, end ends ended finish finishes finished,
    choose chose select pick, click tap press, help assist, use using utilize, show shows display displays,
    cost costs price priced, fee fees charge charges, write wrote written, pay paid, make made, take took
    taken, give gave given, go went, find found, say said, sell sold, build built, hold held, win won,
    mention mentions mentioned specify specifies specified, link linked associated, contact reach, happen
    happened occur occurred, quick fast, email e-mail, refund reimburse reimbursed, invoice bill, include
    includes included contain contains, child children, person people, photo picture, near nearby, fix
    repair, change modify, each apiece, remain remains remaining stay stays, total altogether overall"""
)
"""Ordinary words that mean the same, each mapped to the first of its group."""

MAY_BE_ADDED = _word_set(
    "issue process provide offer confirm note go come make take look seem appear mean use now today"
)
"""Words that add so little that one reply may have them, if the other has nothing in their place."""

COURTESY = re.compile(
    r"""(?:(?:hi|hello|hey)(?:\ there)?|dear\ \w+|sure(?:\ thing)?|ok(?:ay)?|of\ course|certainly
    |absolutely|great|perfect|wonderful|awesome|got\ it|no\ problem|no\ worries|unfortunately|good\ news
    |(?:good|great)\ question|you're\ welcome|(?:best|kind)\ regards|cheers|good\ luck
    |(?:thanks|thank\ you)(?:\ (?:so|very)\ much)?(?:\ for\ (?:asking|waiting|reaching\ out|contacting\ us
        |getting\ in\ touch|your\ (?:patience|question|message|understanding)))?
    |(?:(?:i'm\ |i\ am\ |we're\ )?(?:so\ |very\ )?sorry|(?:i|we)\ apologi[sz]e)
        (?:\ to\ hear\ .{1,40}|\ about\ that
        |\ for\ (?:the|any)\ (?:delay|inconvenience|trouble|wait|confusion))?
    |(?:i\ )?hope\ (?:this|that|it)\ (?:helps|is\ correct)
    |have\ a\ (?:great|good|nice|wonderful)\ \w+
    |(?:i'm\ |i'd\ be\ )?(?:happy|glad)\ to\ (?:help|assist)(?:\ you)?(?:\ with\ that)?
    |how\ can\ i\ (?:help|assist)(?:\ you)?(?:\ today)?|is\ there\ anything\ else.{0,40}
    |(?:please\ )?feel\ free\ to\ (?:ask|reach\ out)(?:\ if\ you\ .{1,40})?
    |if\ you\ (?:have|need)\ (?:any\ )?(?:more\ |further\ |other\ )?
        (?:questions|help|assistance|anything\ else)
    |here(?:'s|\ is|\ are)\ (?:a|an|the|your)\b.{0,80}:)$
    |(?P<closing>(?:please\ |just\ )?let\ (?:me|us)\ know(?:$|\ if\ you(?:'d|\ (?:have|need|want|would))))""",
    re.VERBOSE,
)
"""Matches a clause that is only polite, or only announces what follows. If the group `closing` matches, the
rest of the sentence is a courtesy too.
"""
