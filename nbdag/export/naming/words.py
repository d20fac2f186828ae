"""Turns identifiers, headings and labels into the snake_case phrases from which task names are built."""

import re
from collections.abc import Sequence

MAX_IDENTIFIER_WORDS = 5
MAX_PHRASE_CHARACTERS = 48
MAX_JOINED_VARIABLES = 2
WORD_PATTERN = re.compile(r"[^\W_]+")
FILLER_WORDS = frozenset(WORD_PATTERN.findall("a an the our your its their this these some plt np pd sns"))
LINKING_WORDS = frozenset(
    WORD_PATTERN.findall(
        "of and or in on to for by with via using from as at into per based vs versus than whose which that"
    )
)
# A heading that consists of these words does not say what its section does.
GENERIC_HEADING_WORDS = frozenset(
    WORD_PATTERN.findall(
        """
        introduction overview summary conclusion background example examples exercise exercises aside todo
        chapter part section step setup imports import preliminaries appendix solution code notes question
        analysis to do
        """
    )
)
# A variable with one of these names, or with fewer than three letters, does not say what it holds.
GENERIC_VARIABLE_WORDS = frozenset(
    WORD_PATTERN.findall(
        """
        data dat tmp temp res result results val vals value values arr obj ser vec clf imp est reg mod fig
        figure axes axs foo bar baz out ans var idx ind tup lst seq item items grouped merged frame model
        new old cur ret rng color colors final handle path file
        """
    )
)
HEADING_VERBS = WORD_PATTERN.findall(
    """
    access add aggregate analyze apply assess build calculate check choose clean cluster combine compare
    compute concatenate convert count create customize define download encode estimate evaluate explore
    extract fetch fill filter find fit generate handle identify inspect join load locate make measure merge
    normalize perform plot predict prepare preprocess process rank read rearrange remove reshape save scale
    select simulate solve sort specify split summarize test train transform tune validate verify visualize
    write
    """
)
VERBS_BY_FORM = {
    form: verb
    for verb in HEADING_VERBS
    for form in (verb, f"{verb.removesuffix('e')}ing", f"{verb}{verb[-1]}ing")
}


def split_identifier(identifier: str) -> list[str]:
    """Return the lowercase words of `identifier`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", "_", identifier).lower()
    return WORD_PATTERN.findall(text)


def describe_identifier(identifier: str) -> str:
    return "_".join(split_identifier(identifier)[:MAX_IDENTIFIER_WORDS])


def describe_variable(name: str) -> str:
    """Return the phrase for the variable `name`, or an empty string if `name` is not descriptive."""
    words = [word for word in split_identifier(name) if word != "df"]
    stems = [word.rstrip("0123456789") for word in words]
    if len("".join(stems)) < 3 or all(len(stem) < 2 or stem in GENERIC_VARIABLE_WORDS for stem in stems):
        return ""
    return f"{words[0]}_data" if words in (["train"], ["test"]) else "_".join(words[:MAX_IDENTIFIER_WORDS])


def describe_variables(names: Sequence[str]) -> str:
    """Return a phrase for all of `names`, or "" if there are too many, or if one is not descriptive."""
    phrases = dict.fromkeys(map(describe_variable, names))
    text = "_and_".join(phrases)
    return (
        text
        if all(phrases) and len(phrases) <= MAX_JOINED_VARIABLES and len(text) <= MAX_PHRASE_CHARACTERS
        else ""
    )


def describe_text(text: str) -> str:
    """Return the words of `text`, which is a title or a label, or "" if they cannot be part of a name.

    A long text is cut before a preposition or a conjunction, and never in the middle of a phrase.
    """
    text = re.sub(r"(?<!\w)\(.*?\)|\[.*?\]|\$.*?\$|\{.*?\}|%\S*|['’]s\b", " ", text.lower(), flags=re.DOTALL)
    words = [word for word in WORD_PATTERN.findall(text) if word not in FILLER_WORDS]
    words = words[1:] if words[:1] in (["using"], ["of"]) else words
    while words and (len("_".join(words)) > MAX_PHRASE_CHARACTERS or words[-1] in LINKING_WORDS):
        del words[max((index for index, word in enumerate(words) if word in LINKING_WORDS), default=0) :]
        if len(words) > 2 and words[-1].endswith("ed"):
            words.pop()  # For "test scores obtained by ...", the cut would leave a dangling "obtained".
    phrase = "_".join(words)
    return phrase if f"_{phrase}".isidentifier() else ""


def describe_heading(heading: str) -> tuple[str, str]:
    """Return the verb and the noun phrase of `heading`. Each is empty if `heading` has none."""
    for clause in re.split(r"[:?;]| [-–—] ", heading):
        clause = re.sub(r"^[\W\d]*(?<!\d)(?=\w)", "", clause)
        first_word, _, remainder = clause.partition(" ")
        if (verb := VERBS_BY_FORM.get(first_word.lower())) and (phrase := describe_text(remainder)):
            return verb, phrase
        words = re.findall(r"[^\W\d_]+", phrase := describe_text(clause))
        if not GENERIC_HEADING_WORDS.issuperset(words):
            return "", phrase
    return "", ""
