"""Detects what a request demands of the form of its reply.

A comparer overlooks some differences, such as letter case or the order of columns. If the request is about
one of them, the difference counts. Detection is by keywords, and errs on the side of a match, because a false
match only makes the comparison stricter.
"""

import re

from propcache.api import cached_property

_WORDING = re.compile(
    r"capitali[sz]|\bcapital letter|\bcapitals\b|\bcaps\b|\bcasing\b|\bcase[- ]sensitiv"
    r"|\b(?:upper|lower|title|sentence|letter|camel|snake|kebab|pascal|proper|correct|right)[ _-]?case"
    r"|\baccent|diacriti|umlaut|\btildes?\b|\bspell|misspel|\btypos?\b|gramma|proofread|copy-?edit"
    r"|\bre(?:write|word|phrase|type|format)|translat|translit|transcri|romani[sz]|conjugat|\bplural|\btense\b"
    r"|\b(?:correct|fix|edit|polish|tidy|clean|normali[sz]e|format)(?: up)?(?::| (?:the|this|these|my|it)\b)"
    r"|\bprints?\b|\bdecod|possessive|\bpassive\b|active voice"
    r"|verbatim|word for word|as written|\bhow (?:do|would) (?:you|i) (?:say|write)"
    r"|\bin (?:spanish|french|german|italian|portuguese|polish|czech|turkish|vietnamese|pinyin)\b"
    r"|\b(?:variable|identifier|constant|enum|slug|password|passphrase|username|hashtag|keyword|header)s?\b"
    r"|\b(?:function|method|class|file|branch|package|module|field|key|column|table|user)(?:'s)? ?name"
)
_COMPUTING = re.compile(
    r"\b(?:files?|func|package|folder|directory|literal|command|code|python|java(?:script)?|sql|git|docker|linux|bash|json|yaml)\b"
)
_PUNCTUATION = re.compile(
    r"punctuat|\bcommas?\b|apostrophe|hyphen|semicolon|full stop|(?:question|quotation|exclamation) mark"
    r"|ponctu|puntua|pontua|punteggi|zeichensetz|interpunk|\bkomma|virgul|пунктуац|запят|标点|句読点"
)
_NOTATION = re.compile(
    r"\b(?:re)?format (?!as follows|below|is\b)(?:the|this|these|it|as|\W?\d)|\bconvert|\biso\b|\byyyy|\bhh:"
    r"|\b(?:as|to|into) an? (?:\w+ )?(?:fraction|decimal|mixed number)|lowest terms|simplest form"
    r"|\b(?:simplify|reduce) (?:the fraction |\d+/\d)|decimal places?|sig(?:nificant)? (?:fig|digit)"
    r"|\bround\b|reduced (?:form|fraction)|trailing zero|scientific notation"
    r"|separator|leading zero|zero[- ]pad|percent(?:age)? (?:sign|symbol)|% sign"
    r"|currency (?:sign|symbol)|\bin (?:words|digits|figures|numerals)|spell out"
    r"|\b(?:12|24)[- ]hour (?:cl|t|f)"
)
_ALGEBRAIC_FORM = re.compile(
    r"\b(?:factor(?:i[sz]e)?(?!s| of)|expand|rationali[sz]e|(?:vertex|standard|factored|expanded) form)\b"
)
_CODE_LAYOUT = re.compile(
    r"\b(?:add|write|fix|update|translate|remove|strip|improve)\b[^.\n]{0,30}\b(?:comment|docstring|jsdoc)|doctest"
    r"|\w\(\w+=|\bnoqa|\bflake8|\bpylint|\bmypy"
    r"|\b(?:document|comment|annotate|format) (?:th|my)|\brenam|\breformat|\b(?:re)?indent|\bpep ?8|minif"
    r"|\btype (?:hint|annotation)|(?:snake|camel|pascal)[ _-]?case|\b(?:variable|better|descriptive) names"
    r"|\b(?:single|double) quotes|semicolons|\b(?:sort|order)\w* (?:the |my |these )?imports"
)
_CODE_QUALITY = re.compile(
    r"\b(?:refactor|rewrite|optimi[sz]e|speed (?:\w+ )?up|vectori[sz]e|faster|clean (?:\w+ )?up"
    r"|more (?:efficient|readable|pythonic|idiomatic|secure)|thread.safe"
    r"|(?:time|space) complexity|o\((?:n|1|log))"
)
_ORDER = re.compile(
    r"\b(?:order|reorder|sort|arrange|rank|sequence|respectively|next\b|first\b|top\b|priorit|alphabetic"
    r"|chronolog|ascending|descending|followed by|procedure|what happens|\btokens\b"
    r"|\bsteps\b|how (?:do i|to)\b"
    r"|(?:most|least|best|\w+est)\b[^.?\n]{0,30}\bto\b)"
)
_KEY_ORDER = re.compile(
    r"\bin (?:\w+ ){0,2}order\b|\border (?:of|the|them|by)\b|\b(?:reorder|sort|rank|arrange|alphabetic)"
)
_STEPS = re.compile(r"\b(?:then|after(?:wards)?|before|first|finally|once|in (?:that|this) order)\b")
_WORKING = re.compile(
    r"step[- ]by[- ]step|\breasoning\b|show your work|explain your|chain of thought|\bthink\b"
)
_ENGLISH = re.compile(
    r"\b(?:the|what|which|who|how|is|are|of|and|for|with|from|about|it|this|that|my|you|each|all|please"
    r"|solve|find|list|give|write|extract|classify|compute|calculate|simplify|evaluate|return|reply)\b"
)
_COLUMN_ORDER = re.compile(
    r"\b(?:first(?![ _]?name)|second|third|last(?![ _]?(?:name|year|month|week))|then|followed|position|index"
    r"|columns?|fields|header|csv|export|sheet|tuples?|unpack\w*|fetch\w*|left(?:most)?|rightmost|swap\w*"
    r"|ahead|preced\w+|pairs?|before|after|(?:start|begin|end|lead)\w* with|reorder\w*"
    r"|(?:this|that|same|following|given|exact) order|in order(?! (?:to|of)))\b|\[\d\]"
    r"|\b(?:feed|chart|plot|my code)|\bfor \w+, ?\w+ in\b"
)
_COLUMN_NAMES = re.compile(
    r"\b(?:alias|renam|label|header|heading|titled|my code|row\.\w"
    r"|(?:call|name) (?:it|them|the (?:\w+ )?(?:column|result|output))"
    r"|(?:columns?|fields?|result|output) (?:\w+ ){0,3}(?:named|called|names?)\b|as [`\"']|as \w+_\w)"
)
_EXPLANATION = re.compile(
    r"\b(?:why\b(?![\"'`])|justify|explain(?! (?:your|step|how you))|(?:say|tell \w+|state) what|root cause"
    r"|feedback|the method"
    r"|(?:reason|explanation|analysis)s? (?:the|of|that|we|is|will"
    r"|for (?!your|the (?:label|answer|choice)))\b"
    r"|(?:extract|state|record|find|list|report|what is|what was) (?:the|its|his|her|their) (?:\w+ )?reason"
    r"|(?:shown|sent|displayed|addressed|given) to|(?:customer|user|patient)-facing)"
)
_PROBABILITY = re.compile(r"\b(?:how likely|probabilit|threshold|above|below|calibrat|0\.[1-9])")
_CITATIONS = re.compile(r"\b(?:cit(?:e|es|ing|ations?)|which (?:source|document|passage)|source numbers?)\b")
_FEW_WORDS = 4


class Demands:
    """The demands of one request. Each property searches the text on first use."""

    def __init__(self, text: str) -> None:
        """Take the system prompt and the question as one text, in lower case."""
        self._text = text

    @cached_property
    def wording(self) -> bool:
        """Whether the exact letters may count, as in a correction, a translation or a variable's name."""
        return self.punctuation or self._mentions(_WORDING) or self.is_foreign

    @cached_property
    def computing(self) -> bool:
        """Whether it is about programs, where a one-word answer may have to be typed as it is."""
        return self._mentions(_COMPUTING)

    @cached_property
    def punctuation(self) -> bool:
        """Whether the request is about punctuation."""
        return self._mentions(_PUNCTUATION)

    @cached_property
    def notation(self) -> bool:
        """Whether it matters how a number or a date is written."""
        return self._mentions(_NOTATION)

    @cached_property
    def algebraic_form(self) -> bool:
        """Whether an expression is to be rewritten, so that an equal one need not be the answer."""
        return self._mentions(_ALGEBRAIC_FORM)

    @cached_property
    def code_layout(self) -> bool:
        """Whether a program's comments, names, types or layout are the point."""
        return self._mentions(_CODE_LAYOUT)

    @cached_property
    def code_quality(self) -> bool:
        """Whether a program is to be improved or written in a certain way, which running it cannot show."""
        return self.code_layout or self._mentions(_CODE_QUALITY)

    @cached_property
    def order(self) -> bool:
        """Whether the order of a list's items may count.

        It is assumed to in any request that is not English.
        """
        return self._mentions(_ORDER) or self.is_foreign

    @cached_property
    def key_order(self) -> bool:
        """Whether even named fields must be in the same order."""
        return self._mentions(_KEY_ORDER)

    @cached_property
    def steps(self) -> bool:
        """Whether the request lists things to do one after another."""
        return self._mentions(_STEPS)

    @cached_property
    def working(self) -> bool:
        """Whether the model is told to show its reasoning."""
        return self._mentions(_WORKING)

    @cached_property
    def column_order(self) -> bool:
        """Whether the order of a query's columns may count."""
        return self._mentions(_COLUMN_ORDER) or self.is_foreign

    @cached_property
    def column_names(self) -> bool:
        """Whether the names of a query's result columns may count."""
        return self._mentions(_COLUMN_NAMES)

    def quotes(self, name: str) -> bool:
        """Return whether the request has this name in quotes, as when the user's code looks it up."""
        return any(f"{mark}{name.lower()}{mark}" in self._text for mark in "'`\"")

    @cached_property
    def explanation(self) -> bool:
        """Whether a reason or an analysis is wanted for its own sake, and not as the model's working."""
        return self._mentions(_EXPLANATION)

    @cached_property
    def probability(self) -> bool:
        """Whether a stated confidence is a result that somebody will act on."""
        return self._mentions(_PROBABILITY)

    @cached_property
    def citations(self) -> bool:
        """Whether the reply is to cite its sources."""
        # This runs for most requests, so test for substrings first, which is quicker than the pattern.
        is_possible = any(map(self.contains, ("cit", "source", "document", "passage")))
        return is_possible and self._mentions(_CITATIONS)

    @cached_property
    def is_foreign(self) -> bool:
        """Whether the request is not in English, so that the keywords would miss its demands."""
        words = re.findall(r"[^\W\d]{2,}", self._text[:200])
        is_worded = len(words) > _FEW_WORDS or not "".join(words).isascii()
        return is_worded and not self._mentions(_ENGLISH)

    def contains(self, word: str) -> bool:
        """Return whether the request contains this text anywhere."""
        return word in self._text

    def _mentions(self, words: re.Pattern[str]) -> bool:
        return bool(words.search(self._text))
