"""The page, made from synthetic held-out predictions so that nothing is trained."""

import html
import io
import json
import os
import re
import subprocess
from base64 import b64encode
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix

from steadfit._data.options import ReadOptions
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.attack import ModelSelection
from steadfit._pipeline.assess import Performance, Robust
from steadfit._pipeline.config import Config
from steadfit._pipeline.excerpts import SUSPECTS_SHOWN, Excerpt
from steadfit._pipeline.fit import retune
from steadfit._pipeline.predictor import Predictor
from steadfit._pipeline.result import FitResult, Origin, RowResults, Summary
from steadfit._report import plots
from steadfit._report.alternatives import compare_objectives
from steadfit._report.page import render
from steadfit.noise.internal import Labels, NoiseFit
from steadfit.objectives.internal import UnsavedFunction
from tests.browser import find_chromium

SCRIPT = "<script>document.title='ran'</script>"
AWKWARD = [SCRIPT, "$5_$10", "日本語のクラス", "🙂", '"><img src=x>', "{{ 7 * 7 }}", "w" * 300]
AWKWARD += ["a\u202eb\x1b\ud800"]


def synthetic(names, n_rows, *, flips=0.0, objective="balanced_accuracy", require=(), text="x"):
    """A fit with exact probabilities, in which a label is wrong by naming the next class."""
    n_classes, generator = len(names), torch.Generator().manual_seed(0)
    prior = torch.linspace(4, 1, n_classes, dtype=torch.float64)
    prior /= prior.sum()
    true = prior.multinomial(n_rows, replacement=True, generator=generator)
    identity, apart = torch.eye(n_classes, dtype=torch.float64), 2 + np.log(n_classes) / 2.5
    inputs = apart * identity[true] + torch.randn(n_rows, n_classes, generator=generator)
    chances = (apart * inputs + prior.log()).softmax(1)
    transition = (1 - flips) * identity + flips * identity.roll(1, 1)
    given = (true + (torch.rand(n_rows, generator=generator) < flips)) % n_classes
    posterior = torch.nn.functional.normalize(chances * transition.T[given], p=1)
    p_wrong, labels = 1 - posterior[range(n_rows), given], Labels.of(given, n_classes)
    noise = NoiseFit("estimated", transition, prior, flips)
    stages = {"trees alone": (inputs + 0.6 * inputs.roll(1, 0)).argmax(1)}
    folds = torch.arange(n_rows) % 3
    held = OutOfFold(labels, folds, noise, chances, chances, posterior, stages=stages)
    jpeg = io.BytesIO()
    Image.new("RGB", (9, 9), "teal").save(jpeg, "JPEG")
    excerpt = Excerpt({text[:40]: text}, b64encode(jpeg.getvalue()).decode())
    worst = p_wrong.argsort(descending=True, stable=True)[:SUSPECTS_SHOWN].tolist()
    rows = RowResults(
        index=pd.RangeIndex(n_rows),
        ids=[f"{text[:40]}-{row}" for row in range(n_rows)],
        labels=labels,
        suggested=posterior.argmax(1),
        p_wrong=p_wrong,
        excerpts=dict.fromkeys(worst, excerpt),
        held=held,
    )
    origin = Origin(f"{text[:40]}.csv", text[:40], None, (), None, None, ReadOptions())
    notes = [f"A note on {text}"], [f"A caution on {text}"]
    summary = Summary(Config(), origin, labels.counts.tolist(), 0, *notes)
    predictor = Predictor(np.array(names, dtype=object), [text], None, None, None, None)
    unjudged = FitResult(predictor, noise, Performance([], {}, [], None), summary, rows)
    return retune(unjudged, objective, require)


def section(page, name):
    """The words of one section."""
    markup = re.search(f'<section id="{name}".*?</section>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup.replace("<wbr>", ""))).split())


def page_of(fitted, **figures):
    return render(replace(fitted, performance=fitted.performance._replace(**figures))).decode()


@pytest.fixture(scope="module")
def binary():
    rules = ["recall[fraud]>=0.95", "precision[fraud]>=0.99"]
    return synthetic(["fine", "fraud"], 600, require=rules)


@pytest.fixture(scope="module")
def clean():
    return synthetic(["ant", "bee", "cow"], 600, objective="accuracy")


@pytest.fixture(scope="module")
def noisy():
    return synthetic(["ant", "bee", "cow"], 3000, flips=0.2)


@pytest.fixture(scope="module")
def pages(binary):
    many = [*AWKWARD, *(f"intent_{number}" for number in range(77 - len(AWKWARD)))]
    return {
        "binary": page_of(binary),
        "awkward": page_of(synthetic(AWKWARD, 300, flips=0.2, text=SCRIPT + "y" * 250)),
        "many": page_of(synthetic(many, 1200, flips=0.1)),
    }


def test_the_verdict_comes_first_with_its_interval_and_its_labels(noisy):
    page, (given, what_if) = page_of(noisy), noisy.performance.assessments
    verdict = section(page, "verdict")
    assert re.findall('<section id="(.*?)"', page)[0] == "verdict"
    value, low, high = given.score
    assert verdict.startswith(
        f"Balanced accuracy {value:.1%} 90% interval {low:.1%} to {high:.1%} as agreement with"
    )
    assert f"it is about {what_if.score.value:.1%}. That is a what-if." in verdict
    assert "Wrong labels in the data Not measured" in verdict
    assert "and no others, it is about 20%" in section(page, "labels")
    assert "Warning. A caution on x" in verdict
    assert "A note on x" in section(page, "notes")


def test_counts_agree_with_scikit_learn(clean):
    held, page = clean.rows.held, page_of(clean)
    counts = confusion_matrix(held.labels.given, held.cross_fitted.argmax(1))
    classes, matrix = section(page, "classes"), section(page, "confusion")
    for position, name in enumerate(["ant", "bee", "cow"]):
        hits, true, named = counts[position, position], counts.sum(1), counts.sum(0)
        found = f"{name} {true[position]} {hits / true[position]:.1%} {hits} of {true[position]} "
        assert found in classes
        assert f"{hits / named[position]:.1%} {hits} of {named[position]} " in classes
        assert " ".join([name, *(str(cell or "·") for cell in counts[position])]) in matrix


def test_scaled_counts_are_marked(noisy):
    measured = replace(noisy.performance.assessments[0], labels="checked")
    assert section(page_of(noisy), "classes").count("≈") == 0
    assert "scaled up" in section(page_of(noisy, assessments=[measured]), "classes")


def test_label_mix_ups_point_from_the_true_class_to_the_label(noisy):
    labels = section(page_of(noisy), "labels")
    assert "ant bee ≈ 320 20.0% bee cow ≈ 200 20.0% cow ant ≈ 80 20.0% All pairs" in labels


def test_suspects_are_listed_worst_first(noisy):
    listed = re.findall(r"row (\d+) ·", section(page_of(noisy), "suspects"))
    worst = np.argsort(-noisy.rows.p_wrong.numpy(), kind="stable")[:SUSPECTS_SHOWN]
    assert list(map(int, listed)) == worst.tolist()


def test_steps_are_compared_with_the_first(clean):
    stages = {"trees alone": 0.8, "a new learner": 0.75, "decision rule": 0.9}
    page = page_of(clean, stages=stages, baseline=0.845)
    assert "A new learner 75.0% \N{MINUS SIGN}5.0 points" in section(page, "stages")
    assert "+10.0 points which scores 84.5%, tuned for the same" in section(page, "verdict")


def test_rules_are_shown_as_met_or_missed(clean, pages):
    assert ">=0.99: MISSED, at" in section(pages["binary"], "verdict")
    assert "cannot be met" in section(pages["binary"], "verdict")
    easy = page_of(retune(clean, "accuracy", "recall[bee]>=0.5"))
    assert "recall[bee]>=0.5: met, at" in section(easy, "verdict")
    close = page_of(retune(clean, "accuracy", "recall[cow]>=0.99"))
    assert "recall[cow]>=0.99: unproven, at" in section(close, "verdict")


def test_the_verdict_has_the_figures_under_a_threat(clean, noisy):
    attacked = replace(noisy.performance.assessments[0], labels="given")
    contest = ModelSelection("accuracy", {"a": 0.7, "b": 0.6})
    robust = Robust("linf:0.1", "accuracy", attacked, exact=False, selection=contest)
    verdict = section(page_of(clean, robust=robust), "verdict")
    assert f"Under the attack linf:0.1, accuracy is {attacked.score.value:.1%}" in verdict
    assert "upper bound" in verdict
    assert "{:.1%} {:.1%} to {:.1%}".format(*attacked.recall[2]) in verdict
    assert "attack" not in section(page_of(clean), "verdict")


def test_a_network_without_its_rows_claims_no_exact_counts(clean):
    network = replace(
        clean, rows=None, summary=replace(clean.summary, config=Config(mode="network"))
    )
    page = page_of(network, assessments=[replace(clean.performance.assessments[0], n_rows=None)])
    assert re.search("Scores come from held-out +rows", page)
    assert section(page, "classes").count("≈") == 6


def test_an_unknown_noise_rate_gives_no_figure(noisy):
    page = page_of(replace(noisy, noise=replace(noisy.noise, source="uncertain", rate=None)))
    assert "Not measured" in section(page, "verdict")
    assert "Training allows for 20%" in section(page, "labels")
    assert section(page, "labels").count("%") == 1  # What the model allows for, and no matrix.
    assert "likely wrong" not in page


def test_a_model_without_its_rows_says_what_is_missing(clean):
    page = page_of(replace(clean, rows=None))
    assert section(page, "classes") == section(page_of(clean), "classes")
    for name in ("suspects", "objectives"):
        assert "held_out.safetensors" in section(page, name)


def test_an_own_function_is_shown_before_and_after_loading(clean):
    def profit(confusion):
        return 40 * confusion[0, 0] - 7 * confusion[1, 0]

    fitted = retune(clean, profit, ())
    goal, score = fitted.predictor.goal, fitted.performance.assessments[0].score.value
    assert f"profit this model {score:.3g}" in section(page_of(fitted), "objectives")
    loaded = replace(fitted.predictor, goal=replace(goal, objective=UnsavedFunction("profit")))
    assert f"profit {score:.3g}" in section(page_of(replace(fitted, predictor=loaded)), "verdict")


@pytest.mark.parametrize("objective", ["accuracy", "min_recall"])
def test_another_objective_gives_what_retuning_gives(noisy, objective):
    comparison = compare_objectives(noisy)
    column = [measure.name for measure in comparison.measures].index(objective)
    retuned = retune(noisy, objective, ()).performance.assessments[0].score.value
    assert comparison.others[objective][column] == pytest.approx(retuned)
    assert not comparison.shortened


def test_large_data_are_sampled_without_shifting_the_class_shares(monkeypatch):
    fitted, seen = synthetic(["common", "rare"], 120_000, objective="g_mean"), []
    cross_fit = OutOfFold.predict
    monkeypatch.setattr(
        OutOfFold,
        "predict",
        lambda held, goal: seen.append(len(held.labels.given)) or cross_fit(held, goal),
    )
    comparison, held = compare_objectives(fitted), fitted.rows.held
    column = [measure.name for measure in comparison.measures].index("accuracy")
    accuracy = (held.cross_fitted.argmax(1) == held.labels.given).double().mean().item()
    assert comparison.shortened
    assert max(seen) <= 30_000
    assert comparison.others["accuracy"][column] == pytest.approx(accuracy, abs=0.004)


def test_a_thousand_classes_are_all_listed_in_a_page_that_can_be_mailed(monkeypatch):
    monkeypatch.setattr("steadfit._pipeline.figures.interval", lambda f, counts: [f(counts)] * 3)
    page = page_of(synthetic([f"c{number}" for number in range(1000)], 2000))
    assert "#1000 c999" in section(page, "classes")
    assert len(page) < 1_000_000


def test_a_single_mistake_survives_the_shrinking_of_a_large_matrix():
    cells = np.zeros((1000, 1000))
    cells[999, 3] = 0.4
    assert np.argwhere(plots._pooled(cells) == 0.4).tolist() == [[124, 0]]


def test_the_same_fit_gives_the_same_bytes_whatever_the_users_matplotlib_settings():
    fitted = synthetic([f"c{number}" for number in range(16)], 500, flips=0.1)
    first = render(fitted)
    with mpl.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert render(fitted) == first
    assert first.count(b"data:image/svg+xml") == 3


def test_users_text_stays_text(pages):
    for page in (pages["awkward"], pages["many"]):
        classes = section(page, "classes")
        assert all(name in classes for name in AWKWARD[:6])
        assert r"a\u202eb\x1b\ud800" in classes
        assert "<script" not in page
        assert all(re.match("data:|#", url) for url in re.findall('(?:src|href)="(.*?)"', page))


INSPECTOR = """<script>
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")]
  .map(({name, contentDocument: page, contentWindow: view}) => {
    page.querySelectorAll("details").forEach(details => details.open = true);
    return {
      name,
      title: page.title,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      images: [...page.images].map(image => image.naturalWidth),
      requests: view.performance.getEntriesByType("resource").length,
      layout: view.getComputedStyle(page.querySelector(".tiles")).display,
    };
  }));
</script>"""


def test_in_chromium_nothing_runs_loads_or_overflows(pages, tmp_path):
    chromium = find_chromium()
    # Were the escaping ever to fail, the page's policy would still stop the script.
    pages = pages | {"unescaped": pages["binary"].replace("<main>", f"<main>{SCRIPT}")}
    frames = "".join(
        f'<iframe name="{name} {width}" width="{width}" srcdoc="{html.escape(page)}"></iframe>'
        for name, page in pages.items()
        for width in (360, 1100)
    )
    inspector = tmp_path / "inspector.html"
    inspector.write_text(f'<meta charset="utf-8">{INSPECTOR}{frames}', encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'user'}", inspector.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()
    views = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert len(views) == 8
    for view in views:
        assert view["title"].startswith("steadfit report"), view
        assert (view["overflow"], view["requests"], view["layout"]) == (0, 0, "grid"), view
        assert len(view["images"]) >= SUSPECTS_SHOWN, view
        assert all(view["images"]), view


@pytest.mark.parametrize("n_classes", [3, 20])
def test_only_a_matrix_of_true_classes_calls_them_so(n_classes):
    fitted = synthetic([f"c{each}" for each in range(n_classes)], 900, flips=0.2)
    as_given = section(page_of(fitted), "confusion").lower()
    assert "given label" in as_given
    assert "true class" not in as_given
    corrected = fitted.performance.by("corrected")
    assert "true class" in section(page_of(fitted, assessments=[corrected]), "confusion").lower()


def test_the_threshold_is_told_for_the_class_that_is_plotted():
    page = page_of(synthetic(["fine", "fraud"], 600, require="recall[fine]>=0.8"))
    assert "The model names fine from" in section(page, "thresholds")
    assert "fine at each threshold" in section(page, "thresholds")
