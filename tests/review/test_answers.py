"""Which rows are asked for, how their draw is recorded, and what `fit` makes of the file."""

import io
import shutil
from pathlib import Path

import pytest

from steadfit import InputError
from steadfit._report.comparison import compare
from steadfit._review.cards import Filter
from steadfit._storage.model import load_model
from steadfit.cli import main
from tests.review.kit import TABLE, TABLE_FLAGS, TRUE, answer_truly, finished, fit, opened, read_csv

pytestmark = pytest.mark.usefixtures("table")


def listed(review, **wanted):
    return [row["row"] for row in review.listing(Filter(**wanted))["rows"]]


def test_fit_reads_the_file_with_the_draws_that_the_page_measured_with(tiny_effort):
    review, first = opened(), load_model(Path("model"))
    asked = answer_truly(review, 38)
    review.rank()
    assert [each["random"] for each in asked] == [False, True] * 19
    assert asked[0]["row"] == first.rows.p_wrong.argmax()
    assert (review.state()["figures"]["noise"], review.state()["figures"]["score"]) == (None, None)

    review.answer({row: TRUE[row] for row in listed(review)[5:15]}, "listed")
    answer_truly(review, 22)
    review.rank()
    state = review.state()
    assert (state["tally"]["checked"], state["tally"]["random"]) == (70, 30)
    _, low, high = state["figures"]["noise"]["numbers"]
    assert low < (TABLE.given != TABLE.true).mean() < high
    assert state["figures"]["score"]["basis"] == "measured on the checked rows"

    fit("data.csv", *TABLE_FLAGS, "--checked", "checks.csv", "--out", "second")
    second, ours = load_model(Path("second")), review.answers.labels(first)
    for record in ("checked", "drawn", "rounds"):
        assert getattr(second.rows.labels, record).equal(getattr(ours, record))
    own = second.performance.assessments[0].score
    assert compare(second, second) == (pytest.approx(own, abs=1e-4), (0, 0, 0))
    assert compare(second, first) == (None, None)
    before, gain = compare(first, second)
    assert gain.low < gain.value == pytest.approx(own.value - before.value, abs=1e-4)

    # The second model carries its checks into a new file, and asks for none of them again.
    later = opened(model="second", out="later.csv")
    assert not later.state()["canFinish"]
    assert answer_truly(later, 1)[0]["row"] not in review.answers.by_row
    assert read_csv("later.csv")["reason"].tolist().count("random") >= 30


def test_a_random_row_has_no_hint_anywhere():
    with opened() as review:
        suspect = answer_truly(review, 1)[0]
        question = review.state()["question"]
        hints = {"suggested", "likeliest", "similar"}
        assert hints <= set(suspect)
        assert question["random"]
        assert not hints & set(question)
        pages = [listed(review, start=start) for start in range(0, 200, 50)]
        assert sum(map(len, pages)) == 198
        assert not any(question["row"] in page for page in pages)
        review.answer({question["row"]: None}, "asked")
        assert not hints & set(review.listing(Filter("skipped"))["rows"][0])
        with pytest.raises(InputError, match="without hints"):
            review.listing(Filter(like=question["row"]))


def test_a_random_row_cannot_be_dodged_and_only_a_question_counts_as_random():
    review = opened()
    answer_truly(review, 1)
    row = review.state()["question"]["row"]
    review.undo()
    answer_truly(review, 1)
    assert review.state()["question"]["row"] == opened().state()["question"]["row"] == row

    def n_random_after(how, label=TRUE[row]):
        review.answer({row: label}, how)
        return review.state()["tally"]["random"]

    assert n_random_after("listed") == 0
    review.undo()
    assert n_random_after("asked", None) == 0
    assert n_random_after("listed") == 0
    review = opened()
    review.answer({row: None}, "changed")  # A skip never replaces an answer.
    assert review.answers.checked[row] == TRUE[row]


def test_skipped_rows_are_warned_of_and_can_be_asked_for_again_after_a_restart():
    review = opened()
    for _ in range(6):
        review.answer({review.state()["question"]["row"]: None}, "asked")
    review = opened()
    assert "You skipped 3 of 3 random rows" in review.state()["tally"]["caution"]
    assert not review.state()["canFinish"]
    review.ask_again(skipped := listed(review, show="skipped"))
    asked = answer_truly(review, 6)
    assert [each["row"] for each in asked] == skipped
    assert (review.state()["tally"]["random"], review.state()["tally"]["caution"]) == (3, None)
    review.answer({each["row"]: "rare" for each in asked}, "changed")
    assert review.state()["tally"]["random"] == 3


def test_a_tab_that_is_behind_replaces_no_answer():
    review = opened()
    review.answer({4: "rare"}, "listed")
    assert "answered 'rare' elsewhere" in review.answer({4: "common", 5: "common"}, "listed")
    assert review.answers.checked == {4: "rare", 5: "common"}
    assert review.answer({4: "common"}, "changed") == ""
    review.undo()
    assert opened().answers.checked == {4: "rare", 5: "common"}


def test_what_a_spreadsheet_or_a_second_server_wrote_is_kept():
    review, other = opened(), opened()
    review.answer({1: "rare", 2: "rare"}, "listed")
    assert "Another program" in other.answer({3: "common"}, "listed")
    edited = read_csv().assign(checked=["Middling", "rare", "common"], comment=["mine", "", ""])
    edited.assign(id=edited["id"].astype(int)).to_csv("checks.csv", index=False, sep=";")
    review.answer({4: "rare"}, "listed")
    assert review.answers.checked == {1: "middling", 2: "rare", 3: "common", 4: "rare"}
    assert read_csv()["comment"].tolist() == ["mine", "", "", ""]

    Path("checks.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="left as it is"):
        review.answer({5: "rare"}, "listed")
    assert Path("checks.csv").read_text() == "a,b\n1,2\n"


def test_a_new_class_is_asked_for_in_so_many_words_and_runs_in_no_spreadsheet():
    review = opened()
    with pytest.raises(InputError, match="Did you mean 'rare'"):
        review.answer({0: "rar"}, "listed")
    for name in ("skip", " ", "two\nlines", "x" * 300):
        with pytest.raises(InputError, match=r"another name|one line"):
            review.answer({0: name}, "listed", new=True)
    review.answer({0: " RARE ", 1: "=1+1"}, "listed", new=True)
    assert read_csv()["checked"].tolist() == ["rare", "'=1+1"]
    assert opened().state()["classes"] == ["common", "middling", "rare", "=1+1"]
    expected = read_csv("data.csv")
    expected.loc[:1, "label"] = ["rare", "'=1+1"]
    assert read_csv(io.BytesIO(review.corrected())).equals(expected)


def test_checks_stop_paying_and_the_last_row_makes_a_census():
    review = opened()
    for n_rows, enough in [(40, False), (110, True)]:
        answer_truly(review, n_rows)
        review.rank()
        figures = review.state()["figures"]
        assert figures["enough"] == ("good place to stop" in figures["advice"]) == enough
    for start in range(0, 200, 50):
        review.answer({row: TRUE[row] for row in range(start, start + 50)}, "listed")
    review.rank()
    state = review.state()
    assert (state["question"], state["figures"]["left"]["value"]) == (None, "0")
    assert state["figures"]["noise"]["value"] == f"{(TABLE.given != TABLE.true).mean():.1%}"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:-1], "it has 199 rows, and the model was fitted to 200"),
        (lambda data: data[::-1], "its rows are in another order"),
        (lambda data: data.drop(columns="size"), "it lacks the columns 'size'"),
        (lambda data: data.assign(extra=1), "it has the new columns 'extra'"),
        (lambda data: data.assign(size="7"), "cells have changed in 200 of its rows"),
        (lambda data: data.replace("rare", "common"), "the label has changed in"),
        (lambda data: data.drop(columns="label"), "no column 'label'"),
    ],
)
def test_other_data_are_refused_with_the_cause(change, cause, capsys):
    change(read_csv("data.csv")).to_csv("other.csv", index=False)
    assert main(["review", "model", "other.csv"]) == 2
    error = capsys.readouterr().err
    assert cause in error
    assert "data.csv" in error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("model data.csv --out data.csv", "would overwrite the data"),
        ("model data.csv --out model", "a file that ends in .csv"),
        ("model data.csv --out other.csv", "has no column 'checked'"),
        ("model data.csv --port 0", "--port"),
        ("bare data.csv", "held_out.safetensors"),
    ],
)
def test_bad_arguments_are_refused_before_any_answer(arguments, cause, capsys):
    shutil.copy("data.csv", "other.csv")
    shutil.copytree("model", "bare", ignore=shutil.ignore_patterns("held_out.*"))
    assert main(["review", *arguments.split()]) == 2
    assert cause in capsys.readouterr().err


def test_earlier_checks_trusted_rows_and_unlabelled_rows_survive_a_refit(tiny_effort):
    data = read_csv("data.csv").assign(truth=[*TRUE[:6], *[""] * 194])
    data.loc[[5, 6], "label"] = ""
    data[:170].to_csv("part.csv", index=False)
    data[170:].assign(label=TRUE[170:]).drop(columns="truth").to_csv("gold.csv", index=False)
    fit("part.csv", *TABLE_FLAGS, "--checked", "truth", "--trusted", "gold.csv", "--out", "mixed")
    with opened("part.csv", "mixed") as review:
        assert (review.state()["tally"]["rows"], review.state()["tally"]["checked"]) == (168, 5)
        assert "truth" not in dict(review.state()["question"]["cells"])
        for row in (5, 6, 170):
            with pytest.raises(InputError, match="No labelled row"):
                review.answer({row: "rare"}, "listed")
        answer_truly(review, 4)
        review.finish()
        assert finished(review)["status"] == "done"
    summary = load_model(Path("mixed-reviewed")).summary
    assert (summary.n_checked, summary.n_trusted) == (5 + 4 + 31, 31)
