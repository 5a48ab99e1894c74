"""One review: the state that every tab shares, and the work that goes on behind it."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from steadfit._errors import InputError, suggest
from steadfit._notes import collecting_notes
from steadfit._pipeline.result import FitResult
from steadfit._pipeline.update import Checking, Update
from steadfit._progress import following_progress
from steadfit._review.answers import Answers, class_name
from steadfit._review.cards import Cards, Filter
from steadfit._review.figures import Json, before_and_after, figures, tally
from steadfit._review.questions import Questions
from steadfit._review.source import Source
from steadfit._storage.contents import REPORT_FILE
from steadfit.noise.internal import Labels

How = Literal["asked", "listed", "changed"]
# Fits again with the file of answers, and gives the result and its folder.
Refit = Callable[[], tuple[FitResult, Path]]
_FEW_ANSWERS, _PAUSE = 3, 1.5  # A ranking starts after so many answers, or so many seconds.
_HEAD_START = 3.0  # The seconds for which the first row waits for its similar ones.
_POINTS = 200  # The most that a chart of the figures gets.


class _Stopped(BaseException):
    """Ends a thread's work, wherever it is, when the review closes."""


class Review:
    """Takes answers at once, and ranks and fits in a thread of its own. Enter it to start that.

    Attributes:
        version: Rises whenever `state` changes.
        report: The page of the last refit.
    """

    def __init__(self, result: FitResult, source: Source, answers: Answers, refit: Refit) -> None:
        self.source, self.answers, self._refit = source, answers, refit
        self.cards, self._questions = Cards(result, source, answers), Questions(answers)
        self.version, self.report = 0, b""
        self._lock = threading.Condition()
        self._checking, self._result = Checking(result), result
        self._unranked, self._closed = 0, False
        self._history: list[Json] = []
        self._fitting: Json = {"status": None}
        self._troubles: dict[str, str] = {}
        self._threads = [
            threading.Thread(target=self._in_background, args=[job], daemon=True)
            for job in (self._compare, self._work)
        ]
        self.rank()

    def __enter__(self) -> "Review":
        for thread in self._threads:
            thread.start()
        self._threads[0].join(_HEAD_START)
        return self

    def __exit__(self, *_: object) -> None:
        with self._changing():
            self._closed = True
        for thread in self._threads:
            thread.join()

    @property
    def is_fitting(self) -> bool:
        return self._fitting["status"] == "running"

    def state(self) -> Json:
        """All that the page shows, but for the list."""
        with self._lock:
            result, question = self._result, self._questions.current(self._result)
            labels = self.answers.labels(result)
            return {
                "version": self.version,
                "data": self.source.path.resolve().name,
                "target": self.source.target,
                "file": str(self.answers.path),
                "classes": self.answers.classes(result),
                "question": question and self.cards.question(question, result),
                "canCompare": self.cards.resemblance is not None,
                "canFinish": self._has_news(labels),
                "canUndo": self._questions.can_undo,
                "tally": tally(labels, self.answers),
                "figures": self._figures,
                "history": self._history[:: -(len(self._history) // _POINTS + 1)][::-1],
                "fitting": self._fitting,
                "troubles": list(self._troubles.values()),
            }

    def listing(self, wanted: Filter) -> Json:
        """A page of the list."""
        with self._lock:
            blind = self._questions.blind_rows
            if wanted.like is not None:
                self._check_row(wanted.like)
                if wanted.like in blind:
                    raise InputError("That row was drawn at random. Answer it without hints first.")
            return self.cards.listing(wanted, self._result, blind)

    def answer(self, labels: Mapping[int, str | None], how: How, *, new: bool = False) -> str:
        """Save answers by position, or with None skips, and give anything unusual that happened.

        Args:
            labels: The true classes.
            how: Whether the row was "asked" for, or picked from the list as an open one ("listed")
                or as an answered one ("changed"). Only the last replaces an answer, so a tab that
                is behind spoils nothing.
            new: Whether a label may add a class.
        """
        with self._changing():
            remark, checked = self._take_in_edits(), self.answers.checked
            classes, fresh = self.answers.classes(self._result), {}
            for row, label in labels.items():
                self._check_row(row)
                if label is not None and label not in classes:
                    if not new:
                        raise InputError(f"There is no class {label!r}. {suggest(label, classes)}")
                    label = class_name(label, classes)
                if row not in checked or (how == "changed" and label is not None):
                    fresh[row] = label
                elif label != checked[row]:
                    remark = (
                        f"Row {self.source.frame.index[row]} had been answered {checked[row]!r} "
                        "elsewhere, and that answer stays. You can change it in the list."
                    )
            if fresh:
                self._questions.record(fresh, asked=how == "asked")
                self._unranked += len(fresh)
            return remark

    def ask_again(self, rows: Iterable[int]) -> None:
        """Have some skipped rows asked for next."""
        with self._changing():
            self._questions.ask_again(rows)

    def undo(self) -> str:
        """Take back the last action, and say which."""
        with self._changing():
            self._take_in_edits()
            rows = self._questions.undo()
            self._unranked += _FEW_ANSWERS
            if len(rows) > 1:
                return f"Took back the answers for {len(rows):,} rows."
            return f"Took back the answer for row {self.source.frame.index[rows[0]]}."

    def finish(self) -> None:
        """Start to fit again, unless that is under way."""
        with self._changing():
            self._take_in_edits()
            if self.is_fitting:
                return
            if not self._has_news(self.answers.labels(self._result)):
                raise InputError("The model would be the same. Check some rows first.")
            self.answers.save({})  # Someone may have moved the file away.
            self._fitting = {"status": "running", "stage": "Starting"}

    def _has_news(self, labels: Labels) -> bool:
        """Whether there are checks, and other ones than the latest model was fitted with."""
        known = self._checking.result.require_rows().labels
        return bool(self.answers.checked) and not labels.checked.equal(known.checked)

    def corrected(self) -> bytes:
        """The data with every answer in place of its label."""
        return self.source.corrected(self.answers.checked)

    def rank(self) -> None:
        """Take the answers so far into the ranking and the figures."""
        with self._lock:
            labels, self._unranked = self.answers.labels(self._checking.result), 0
        with collecting_notes():
            update = self._checking.update(labels)
        found = figures(update)
        point = {name: found[name] and found[name]["numbers"] for name in ("noise", "score")}
        with self._changing():
            self._result, self._figures = update.result, found
            self._history = [each for each in self._history if each["checked"] < found["checked"]]
            self._history.append(point | {"checked": found["checked"]})

    def _check_row(self, row: int) -> None:
        labels = self._result.require_rows().labels
        if not 0 <= row < len(self.source) or labels.given[row] < 0 or labels.is_trusted[row]:
            raise InputError(f"No labelled row has the position {row}. Reload the page.")

    def _take_in_edits(self) -> str:
        if not self.answers.take_in_edits():
            return ""
        self._unranked += _FEW_ANSWERS
        return f"Another program had changed {self.answers.path}. Its answers were taken in."

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:
                self.version += 1
                self._lock.notify_all()

    def _in_background(self, job: Callable[[], None]) -> None:
        with suppress(_Stopped), following_progress(self._stop_if_closed):
            job()

    def _stop_if_closed(self, *_: object) -> None:
        if self._closed:
            raise _Stopped

    def _compare(self) -> None:
        with self._telling("Similar rows cannot be shown."), collecting_notes():
            self.cards.compare_rows(self._result)

    def _work(self) -> None:
        def is_due(n_answers: int) -> bool:
            return self._closed or self.is_fitting or self._unranked >= n_answers

        while True:
            with self._lock:
                self._lock.wait_for(lambda: is_due(1))
                self._lock.wait_for(lambda: is_due(_FEW_ANSWERS), _PAUSE)
            self._stop_if_closed()
            if self.is_fitting:
                self._fit_again()
            with self._telling("The figures and the ranking are behind; the answers are saved."):
                self.rank()

    @contextmanager
    def _telling(self, consequence: str) -> Iterator[None]:
        """Show a failure on the page, until the same work succeeds. Checking can go on."""
        trouble = {}
        try:
            yield
        except Exception as error:
            trouble = {consequence: f"{consequence} {_cause(error)}"}
        with self._changing():
            self._troubles.pop(consequence, None)
            self._troubles |= trouble

    def _fit_again(self) -> None:
        def show(stage: str, done: int, total: int | None) -> None:
            self._stop_if_closed()
            with self._changing():
                self._fitting = {"status": "running", "stage": stage, "done": done, "total": total}

        try:
            with following_progress(show):
                result, folder = self._refit()
            page = folder / REPORT_FILE
            report = page.read_bytes() if page.exists() else b""
            outcome = {"status": "done", "folder": str(folder), "hasReport": bool(report)}
            with collecting_notes():
                outcome |= before_and_after(self._checking.result, result)
        except Exception as error:
            with self._changing():
                self._fitting = {"status": "failed", "error": _cause(error)}
            return
        with self._changing():  # Further checks go by the new model.
            self._checking, self._result = Checking(result), result
            self._figures = figures(Update(result, None))
            self._fitting, self.report = outcome, report
            self._history = [each | {"score": None} for each in self._history]


def _cause(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free disk space."
    logging.getLogger("steadfit").error("The review met an error.", exc_info=error)
    return f"{type(error).__name__}: {error!s:.300}. The terminal has the details."
