"""Rows as the page shows them: one in full, or many in a list."""

import io
from typing import NamedTuple

import numpy as np

from steadfit._data.cells import cell_text
from steadfit._data.images import open_image
from steadfit._errors import InputError
from steadfit._learners.choice import choose_learners
from steadfit._pipeline.excerpts import short_text
from steadfit._pipeline.result import FitResult
from steadfit._report.inert import inert
from steadfit._report.resemblance import Resemblance
from steadfit._report.suspects import ranked
from steadfit._review.answers import Answers
from steadfit._review.figures import Json
from steadfit._review.questions import Question
from steadfit._review.source import Source
from steadfit.noise.internal import Draw

PAGE = 50
_SIMILAR, _LIKELIEST, _MIX_UPS = 4, 5, 40
_BRIEF_COLUMNS, _MOST_COLUMNS = 5, 300
_LONGEST_NUMBER = 40
_LOSSLESS_PIXELS = 300**2  # The page enlarges a small image, and JPEG's blocks with it.


class Filter(NamedTuple):
    """Which rows to list.

    Attributes:
        show: "open", "answered", "corrected" or "skipped".
        given: Only rows with this given label.
        mix_up: Only rows with this given label and this suggestion or, if they have one, answer.
        like: Sort by likeness to the row at this position, and not by suspicion or time.
        start: How many rows to pass over.
    """

    show: str = "open"
    given: str | None = None
    mix_up: tuple[str, str] | None = None
    like: int | None = None
    start: int = 0


class Cards:
    """Describes rows. Similar rows and the order of the columns wait for `compare_rows`."""

    def __init__(self, result: FitResult, source: Source, answers: Answers) -> None:
        self._source, self._answers, self._features = source, answers, result.predictor.features
        self.resemblance: Resemblance | None = None
        inputs, origin = result.predictor.input_columns, result.summary.origin
        assert origin is not None
        # Columns of probabilities or votes would be a suggestion.
        hidden = set(inputs) - set(
            choose_learners(result.summary.config.learner_list, inputs).features
        )
        hidden |= {
            source.target,
            *source.votes,
            *filter(None, [origin.id]),
            *(origin.checked or ()),
        }
        self._others = [name for name in source.frame if name not in hidden]
        self._arrange([*self._features.text_columns, *self._features.columns])

    def compare_rows(self, result: FitResult) -> None:
        """Encode the rows. That is slow if their embeddings are no longer in the cache."""
        given = result.require_rows().labels.given[: len(self._source)].numpy()
        found = Resemblance(result.predictor, self._features.transform(self._source.frame), given)
        self._arrange(found.columns)
        self.resemblance = found

    def _arrange(self, first: list[str]) -> None:
        images = self._features.image_columns
        names = [name for name in dict.fromkeys([*first, *self._others]) if name not in images]
        self._n_columns = len(names)
        self._columns = {name: self._source.frame[name].array for name in names[:_MOST_COLUMNS]}

    def question(self, question: Question, result: FitResult) -> Json:
        """One row in full. A random one comes with nothing that hints at its class."""
        row, rows = question.row, result.require_rows()
        card = self._row(row, result, whole=True) | {"random": question.draw == Draw.SAMPLE}
        if question.draw == Draw.SAMPLE:
            return card
        given, similar = rows.labels.given.numpy(), list[int]()
        if self.resemblance is not None:
            among = np.flatnonzero(given[: len(self._source)] >= 0)
            similar = self.resemblance.nearest(row, among[among != row])[:_SIMILAR].tolist()
        likeliest = given[similar].tolist()
        if result.summary.config.mode == "blend":  # A network has held out only some rows.
            chances = rows.held.probabilities[int((given[:row] >= 0).sum())]
            likeliest = chances.argsort(descending=True)[: _LIKELIEST + 1].tolist()
        neighbours = [self._row(each, result) for each in similar]
        card |= _suggestion(row, result) | {"similar": neighbours}
        # The answers for similar rows come early, as the model may never predict their classes.
        names = [card["suggested"], *(each["answer"] for each in neighbours)]
        names += [result.predictor.goal.classes[each] for each in likeliest]
        others = [name for name in dict.fromkeys(names) if name not in (None, card["given"])]
        return card | {"likeliest": others[:_LIKELIEST]}

    def listing(self, wanted: Filter, result: FitResult, hidden: list[int]) -> Json:
        """A page of rows, and the commonest mix-ups among all of their kind and class."""
        rows, by_row = result.require_rows(), self._answers.by_row
        labels, classes = self._answers.labels(result), self._answers.classes(result)
        given, other = labels.given.numpy(), labels.checked.numpy()
        if wanted.show == "open":
            order, other = ranked(rows), rows.suggested.numpy()
            order = order[~np.isin(order, [*by_row, *hidden])]
        else:
            order = np.array(sorted(by_row, key=lambda row: -by_row[row].round), dtype=int)
            kinds = {"answered": other >= 0, "corrected": labels.is_wrong.numpy()}
            marked = (kinds | {"skipped": other < 0})[wanted.show]
            order = order[(marked & (given >= 0) & ~labels.is_trusted.numpy())[order]]
        index = {name: position for position, name in enumerate(classes)}
        if wanted.given is not None:
            order = order[given[order] == index.get(wanted.given)]
        mix_ups = _mix_ups(given[order], other[order], classes)
        if wanted.mix_up is not None:
            first, second = map(index.get, wanted.mix_up)
            order = order[(given[order] == first) & (other[order] == second)]
        if wanted.like is not None and self.resemblance is not None:
            order = self.resemblance.nearest(wanted.like, order)
        start = min(wanted.start, max(len(order) - 1, 0) // PAGE * PAGE)
        listed = [
            self._row(row, result) | (_suggestion(row, result) if wanted.show == "open" else {})
            for row in order[start : start + PAGE].tolist()
        ]
        return {"rows": listed, "total": len(order), "start": start, "page": PAGE} | mix_ups

    def image(self, row: int, column: int, side: int) -> tuple[bytes, str]:
        """A row's image and its type. It is drawn anew, so no other kind of file can get out."""
        if row >= len(self._source) or column >= len(self._features.image_columns):
            raise InputError("there is no such row or column")
        name = self._features.image_columns[column]
        image = open_image(self._features.cells(self._source.frame.iloc[[row]], name)[0], side=side)
        image.thumbnail((side, side))
        image.info.clear()
        kind = "png" if image.width * image.height <= _LOSSLESS_PIXELS else "jpeg"
        output = io.BytesIO()
        image.save(output, kind, quality=90, compress_level=1)
        return output.getvalue(), f"image/{kind}"

    def _row(self, row: int, result: FitResult, *, whole: bool = False) -> Json:
        source, answer = self._source, self._answers.by_row.get(row)
        texts, cells = list[tuple[str, str]](), list[tuple[str, str]]()
        for name, column in list(self._columns.items())[: None if whole else _BRIEF_COLUMNS]:
            text = cell_text(column[row])
            text = text if whole and len(text) > _LONGEST_NUMBER else short_text(text)
            pair = inert(name), inert(text.replace("\r\n", "\n"), keep="\t\n")
            (texts if name in self._features.text_columns else cells).append(pair)
        return {
            "row": row,
            "name": str(source.frame.index[row]),
            "id": inert(source.ids[row]) if source.ids else "",
            "given": result.predictor.goal.classes[result.require_rows().labels.given[row]],
            "answer": answer and answer.label,
            "random": answer is not None and answer.draw == Draw.SAMPLE,
            "images": len(self._features.image_columns),
            "texts": texts,
            "cells": cells,
            "unshown": self._n_columns - len(texts) - len(cells),
        }


def _suggestion(row: int, result: FitResult) -> Json:
    return {"suggested": result.predictor.goal.classes[result.require_rows().suggested[row]]}


def _mix_ups(given: np.ndarray, other: np.ndarray, classes: list[str]) -> Json:
    pairs = (given * len(classes) + other)[(other >= 0) & (other != given)]
    pairs, counts = np.unique(pairs, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MIX_UPS]
    found = [
        (*(classes[each] for each in divmod(pairs[at], len(classes))), int(counts[at]))
        for at in commonest
    ]
    return {"mixUps": found}
