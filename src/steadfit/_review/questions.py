"""Which row to ask for next, and a true record of how each answered row was drawn.

Each question is a round of its own. In an even round it is drawn uniformly among the rows that are
open at that moment, and in an odd one it is the top suspect or the closest call. Once drawn, it
stays until it is answered or skipped, so that neither a reload nor an undo gets round a hard row.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from steadfit._errors import InputError
from steadfit._pipeline.result import FitResult
from steadfit._report.suspects import TURNS, draw_rows, next_round
from steadfit._review.answers import Answer, Answers
from steadfit.noise.internal import Draw


class Question(NamedTuple):
    """A row that waits for its answer."""

    row: int
    draw: Draw
    round: int


class _Step(NamedTuple):
    """What one action replaced, the questions that it settled, and the round of its other rows."""

    before: dict[int, Answer | None]
    settled: list[Question]
    round: int


class Questions:
    """The open question, those behind it after an undo, and what can be undone."""

    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._waiting: list[Question] = []
        self._steps: list[_Step] = []

    @property
    def can_undo(self) -> bool:
        return bool(self._steps)

    @property
    def blind_rows(self) -> list[int]:
        """The random rows that are still to be answered, whose suggestions must show nowhere."""
        unanswered = [*self._waiting, *self._skipped(self._answers.by_row)]
        return [question.row for question in unanswered if question.draw == Draw.SAMPLE]

    def current(self, result: FitResult) -> Question | None:
        """The row to ask for, by this ranking if one has to be drawn. None if no row is left."""
        by_row, checked = self._answers.by_row, self._answers.checked
        self._waiting = [question for question in self._waiting if question.row not in checked]
        if not self._waiting:
            labels = self._answers.labels(result)
            labels.checked[list(by_row)] = 0  # So that a skipped row is closed too.
            rows = replace(result.require_rows(), labels=labels)
            number = next_round(rows)
            n_chosen, n_suspects = number % 2, int(number % (2 * TURNS) == 1)
            suspects, sample = draw_rows(
                replace(result, rows=rows), n_suspects, 1 - n_chosen, n_chosen - n_suspects
            )
            self._waiting = [Question(int(row), Draw.SUSPECT, number) for row in suspects]
            self._waiting += [Question(int(row), Draw.SAMPLE, number) for row in sample]
        return self._waiting[0] if self._waiting else None

    def ask_again(self, rows: Iterable[int]) -> None:
        """Put skipped rows first in line, each as it was drawn."""
        again = self._skipped(rows)
        self._waiting = again + [each for each in self._waiting if each not in again]

    def _skipped(self, rows: Iterable[int]) -> list[Question]:
        found = ((row, self._answers.by_row.get(row)) for row in rows)
        return [Question(row, a.draw, a.round) for row, a in found if a and a.label is None]

    def record(self, labels: Mapping[int, str | None], *, asked: bool) -> None:
        """Save answers, or with None skips. Only a row that was `asked` for can become random.

        A changed answer keeps its draw: a sample that lost its corrected rows would be biased.
        """
        by_row = self._answers.by_row
        settled = {each.row: each for each in self._waiting if each.row in labels}
        rounds = [each.round for each in by_row.values()] + [each.round for each in self._waiting]
        number, changes = max(rounds, default=0) + 2, {}  # So the kinds of question keep turns.
        for row, label in labels.items():
            if (earlier := by_row.get(row)) and earlier.label is not None:
                changes[row] = earlier._replace(label=label)
            elif question := settled.get(row):
                draw = question.draw if asked and len(labels) == 1 else Draw.SUSPECT
                changes[row] = Answer(label, draw, question.round)
            else:
                changes[row] = Answer(label, Draw.SUSPECT, number)
        before = {row: by_row.get(row) for row in labels}
        self._answers.save(changes)
        self._steps.append(_Step(before, list(settled.values()), number))
        self._waiting = [each for each in self._waiting if each.row not in labels]

    def undo(self) -> list[int]:
        """Take back the last action, ask its questions again, and give its rows."""
        if not self._steps:
            raise InputError("There is nothing to undo. Change earlier answers in the list.")
        before, settled, number = self._steps[-1]
        self._answers.save(before)
        self._steps.pop()
        if {row for row in before if before[row] is None} - {each.row for each in settled}:
            # Rows are open again that had no chance in the draws made since.
            self._waiting = [each for each in self._waiting if each.round < number]
        self._waiting = settled + self._waiting
        return list(before)
