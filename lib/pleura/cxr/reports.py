"""Labelling a radiology report by rules, on medspaCy: sections, keywords, negation, doubt, then sides."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pleura.batch.tasks import TaskRunner
from pleura.cxr import report_rules as rules
from pleura.cxr.examples import FilmExample, refuse_to_overwrite, report_text
from pleura.cxr.labels import Answer
from pleura.errors import PleuraError
from pleura.table_reading import read_table
from pleura.tables import write_table

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Span

MAX_CHARACTERS = 20_000
# Characters that are judged together.
MAX_PASSAGE = 400
NEGATIVE, UNCERTAIN, POSITIVE = STATUSES = ("negative", "uncertain", "positive")
BOTH = frozenset({"right", "left"})


@dataclass(frozen=True)
class Mention:
    keyword: str
    status: str
    sides: frozenset[str]
    sentence: str


@dataclass(frozen=True)
class ReportLabel:
    answer: Answer
    # bilateral, right, left, unstated or none: where opacities are reported, surely or not.
    laterality: str
    # The strongest status of each keyword that is mentioned.
    keywords: dict[str, str]
    evidence: tuple[str, ...]


class Report(NamedTuple):
    id: str
    text: str
    place: str


def read_reports(table: Path) -> list[Report]:
    """From `report`, or `findings` and `impression`. Without an `id` column, rows are numbered from 1."""
    rows = read_table(
        table, ("report",), ("findings", "impression"), ("id", "findings"), ("id", "impression")
    )
    if not rows:
        raise PleuraError(f"{table} holds no reports.")
    if "id" not in rows[0].cells and any(name.endswith("_id") for name in rows[0].cells):
        raise PleuraError(f"{table} has no column 'id'. Give that name to the one that identifies a report.")
    return [
        Report(row.cells.get("id", str(number)), report_text(row), row.place)
        for number, row in enumerate(rows, 1)
    ]


def with_reports(examples: Sequence[FilmExample], table: Path) -> list[FilmExample]:
    """Each example with the report whose id is its file's name, with or without the extension."""
    texts: dict[str, str] = {}
    for report in read_reports(table):
        if texts.setdefault(report.id, report.text) != report.text:
            raise PleuraError(f"{report.place}: there is another report with the id {report.id}.")
    joined, taken = [], set()
    for example in examples:
        name = next((name for name in (example.path.name, example.path.stem) if name in texts), None)
        if name and name in taken:
            raise PleuraError(f"The id {name} in {table} fits several images. Use a 'report' column instead.")
        taken.add(name)
        joined.append(replace(example, report=texts[name]) if name else example)
    if taken == {None}:
        raise PleuraError(f"No id in {table} is the name of one of the images.")
    return joined


def write_report_labels(table: Path, output: Path, runner: TaskRunner) -> Counter[str]:
    """Label each report of a table, and count the labels."""
    refuse_to_overwrite(output, [table])
    reports, labeller = read_reports(table), ReportLabeller()

    def row(report: Report) -> dict[str, str]:
        label = labeller.label(report.text)
        columns = {"id": report.id, "label": label.answer.value, "laterality": label.laterality}
        return {**columns, **label.keywords, "evidence": " ".join(label.evidence)}

    if not (rows := runner.map(row, reports, name=lambda report: report.place, unit="report")):
        raise PleuraError("No report could be labelled.")
    write_table(output, ("id", "label", "laterality", *rules.KEYWORDS, "evidence"), rows)
    return Counter(row["label"] for row in rows)


class ReportLabeller:
    def __init__(self) -> None:
        self._language = _pipeline()
        # Reports are written from templates, so most sentences recur.
        self._mentions = lru_cache(10_000)(self._mentions_in)

    def label(self, report: str) -> ReportLabel:
        if not re.search(r"\w", report):
            raise PleuraError("The report is empty.")
        if len(report) > MAX_CHARACTERS:
            raise PleuraError(f"The report is longer than {MAX_CHARACTERS:,} characters.")
        passages = [passage for sentence in _findings(report) for passage in _passages(sentence)]
        return _decide([mention for passage in passages for mention in self._mentions(passage)])

    def _mentions_in(self, passage: str) -> list[Mention]:
        if not _KEYWORD.search(passage):
            return []
        document = self._language.make_doc(passage)
        for token in document:
            token.is_sent_start = token.i == 0
        things = list(self._language(document).ents)
        return [
            Mention(thing.label_, _status(thing), sides, passage)
            for thing, sides in zip(things, _sides(passage, things), strict=True)
            if thing.label_ != "other"
        ]


def _findings(report: str) -> Iterator[str]:
    """The sentences that are not under a heading such as History.

    If no other heading follows such a one, the findings may: then only its first sentence is left out.
    """
    before, *parts = _HEADING.split(re.sub(r"(?im)^ *(findings|impression) *$", r"\n\1:", report))
    yield from _sentences(before)
    for start in range(0, len(parts), 3):
        ignored, read, text = parts[start : start + 3]
        if read:
            yield from _sentences(f"{read}:{text}")
        elif ignored and start + 3 == len(parts):
            yield from _sentences(text)[1:]


def _sentences(text: str) -> list[str]:
    """With wrapped lines joined."""
    ends = r"(?<=[.!?])(?<!\b(?i:vs)\.)\s+|\n\s*\n|\n(?=\s*(?:[-*•]|[\w /]{1,30}:))|(?<=[a-z])\.(?=[A-Z])"
    lines = r"|(?<=[a-z])[ \t]*\n(?=[ \t]*[A-Z][a-z])"
    sentences = (" ".join(part.split()) for part in re.split(ends + lines, text))
    return [sentence.capitalize() for sentence in sentences if sentence]


def _passages(sentence: str) -> Iterator[str]:
    """A run-on sentence in pieces, since medspaCy compares every word of context with every finding.

    It is cut where a clause begins. Failing that, a negation or doubt in force is repeated after the cut.
    """
    while len(sentence) > MAX_PASSAGE:
        clauses = list(_CLAUSE.finditer(sentence, MAX_PASSAGE // 4, MAX_PASSAGE))
        gaps = (sentence.rfind(gap, MAX_PASSAGE // 2, MAX_PASSAGE) for gap in ", ")
        cut = clauses[-1].start() if clauses else next((gap for gap in gaps if gap > 0), MAX_PASSAGE)
        yield sentence[:cut]
        cues = [] if clauses else list(_CUE.finditer(sentence, 0, cut))
        sentence = f"{(cues and cues[-1]['forward']) or ''} {sentence[cut:]}".strip()
    yield sentence


def _words(pattern: str) -> str:
    return rf"(?<!\w(?=\w))(?:{pattern})(?!(?<=\w)\w)"


def _context(*directions: str) -> str:
    return _words("|".join(words for _, direction, words in rules.CONTEXT if direction in directions))


_KEYWORD = re.compile(_words("|".join(rules.KEYWORDS.values())), re.IGNORECASE)
_HEADING = re.compile(rf"\b(?:({rules.IGNORED_HEADINGS})|({rules.READ_HEADINGS})) ?:", re.IGNORECASE)
_CLAUSE = re.compile(rf"{_context('TERMINATE')}|\bno (?!longer)", re.IGNORECASE)
_CUE = re.compile(
    f"{_context('PSEUDO', 'TERMINATE', 'BACKWARD')}|(?P<forward>{_context('FORWARD')})", re.IGNORECASE
)


def _pipeline() -> Language:
    try:
        import medspacy
        from medspacy.context import ConTextRule
        from medspacy.ner import TargetRule
    except ImportError as error:
        raise PleuraError("Labelling reports needs medspaCy: pip install medspacy") from error

    language = medspacy.load(medspacy_enable=["medspacy_tokenizer"])
    language.add_pipe("medspacy_target_matcher").add(
        [
            TargetRule(name, name, pattern=_words(words))
            for name, words in {**rules.KEYWORDS, "other": rules.OTHER}.items()
        ]
    )
    language.add_pipe("medspacy_context", config={"rules": None}).add(
        [
            ConTextRule(category, category, pattern=_words(words), direction=direction)
            for category, direction, words in rules.CONTEXT
        ]
    )
    return language


def _status(thing: Span) -> str:
    return NEGATIVE if thing._.is_negated else UNCERTAIN if thing._.is_uncertain else POSITIVE


_PLACE = re.compile(
    "|".join(
        f"(?P<{name}>{_words(words)})"
        for name, words in {
            "both": rules.BOTH,
            "worse_side": rules.WORSE_SIDE,
            "worst_part": rules.WORST_PART,
            "spared_lung": rules.SPARED_LUNG,
            "spared_part": rules.SPARED_PART,
            "right": rules.RIGHT,
            "left": rules.LEFT,
            "opposite": rules.OPPOSITE,
            "one_side": rules.ONE_SIDE,
            "widespread": rules.WIDESPREAD,
            "paired": rules.PAIRED,
        }.items()
    ),
    re.IGNORECASE,
)
_POINTS_BACK = re.compile(
    r"\b(?:in|within|at|on|over|overlying|of|involving|throughout|along)\b", re.IGNORECASE
)
_BREAK = re.compile(r"[,;]|\bwith\b|\band\b(?! (?:right|left))", re.IGNORECASE)
_OPINION = re.compile(r"\b(?:which|may|could|likely|represent\w*|x{3,}|versus|or|to|for)\b", re.IGNORECASE)
_SAME_PLACE = re.compile(rules.SAME_PLACE, re.IGNORECASE)


def _sides(text: str, things: list[Span]) -> list[frozenset[str]]:
    """The sides of each thing that the sentence names."""
    places: list[set[str]] = [set() for _ in things]
    for match in _PLACE.finditer(text) if things else ():
        places[_owner(text, match, things)].update(_places_of(match))

    for earlier, place in zip([set(), *places], places, strict=False):
        if "opposite" in place and (named := (place & BOTH) or (earlier & BOTH)):
            place |= BOTH - named

    pairs = [(index, index + 1) for index in range(len(things) - 1)]
    joined = [
        (a, b) for a, b in pairs if _SAME_PLACE.fullmatch(text[things[a].end_char : things[b].start_char])
    ]
    for source, target in joined + [(b, a) for a, b in reversed(joined)]:
        in_lung = things[source].label_ not in {"effusion", "pneumothorax"}
        first, second = things[min(source, target)], things[max(source, target)]
        # "Edema with consolidation at the left base" names two findings, and the first has no side.
        is_added = text[first.end_char : second.start_char].strip(" ,").lower() in {"with", "and"}
        stands_alone = is_added and (
            things[target].label_ in rules.DIFFUSE
            or ("widespread" in places[target] and "with" in text[first.end_char : second.start_char])
        )
        if in_lung and not stands_alone and not places[target] & {"both", "right", "left"}:
            places[target] |= places[source]
    return [_resolve(place, thing) for place, thing in zip(places, things, strict=True)]


def _places_of(match: re.Match[str]) -> set[str]:
    side, other = ("right", "left") if re.search(r"(?i)\b(?:right|r.l)\b", match[0]) else ("left", "right")
    kind = str(match.lastgroup)
    meanings = {"worst_part": {f"worst_{side}"}, "worse_side": {f"worst_{side}", "widespread"}}
    return (meanings | {"spared_lung": {other}}).get(kind, {kind})


def _owner(text: str, place: re.Match[str], things: list[Span]) -> int:
    """Which thing a word of place describes: "left opacity" looks ahead, "opacity on the left" back."""
    before = sum(thing.end_char <= place.start() for thing in things)
    if before in {0, len(things)}:
        return max(before - 1, 0)
    lead = text[things[before - 1].end_char : place.end()]
    trail = text[place.end() : things[before].start_char]
    is_afterthought = place[0].lower().endswith("ly") or re.search(" than | the |sparing", place[0])
    if not (is_afterthought or _POINTS_BACK.search(lead)):
        return before
    ends_here = _BREAK.search(trail) or _OPINION.search(trail)
    return before - 1 if ends_here or not re.search(r"[,;]|\b(?:and|with)\b", lead) else before


def _resolve(place: set[str], thing: Span) -> frozenset[str]:
    if "both" in place:
        return BOTH
    worst = {side for side in BOTH if f"worst_{side}" in place}
    if named := place & BOTH:
        return frozenset(named | worst)
    is_plural = thing.text.lower().endswith(("ies", "tes", "ons"))
    is_wide = "widespread" in place or thing.label_ in rules.DIFFUSE or ("paired" in place and is_plural)
    return BOTH if is_wide and "one_side" not in place else frozenset(worst)


def _decide(mentions: list[Mention]) -> ReportLabel:
    """Present takes a sure opacity in each lung. A doubtful one, or bare atelectasis, gives equivocal."""
    seen = [m for m in mentions if m.status != NEGATIVE and m.keyword in {*rules.OPACITIES, "atelectasis"}]
    sure = {side for m in seen if m.status == POSITIVE and m.keyword in rules.OPACITIES for side in m.sides}
    possible = {side for mention in seen for side in mention.sides}
    answer = Answer.PRESENT if sure == BOTH else Answer.EQUIVOCAL if possible == BOTH else Answer.ABSENT
    laterality = "bilateral" if possible == BOTH else next(iter(possible), "unstated" if seen else "none")
    weakest_first = sorted(mentions, key=lambda mention: STATUSES.index(mention.status))
    keywords = {mention.keyword: mention.status for mention in weakest_first}
    return ReportLabel(answer, laterality, keywords, tuple(dict.fromkeys(m.sentence for m in seen)))
