import numpy as np
import pytest
import torch

from steadfit.noise.internal import Draw, Labels, Votes


def votes_of(table):
    """From a row-by-annotator table, with -1 for no vote."""
    table = torch.as_tensor(table)
    rows, annotators = (table >= 0).nonzero().T
    names = tuple(map(str, range(table.shape[1])))
    return Votes(len(table), names, rows, annotators, table[rows, annotators])


def crowd(skills, n_rows=4000, seed=0):
    rng, shares = np.random.default_rng(seed), [0.6, 0.3, 0.1]
    true, shape = rng.choice(3, n_rows, p=shares), (n_rows, len(skills))
    table = np.where(rng.random(shape) < skills, true[:, None], rng.choice(3, shape, p=shares))
    return torch.tensor(true), np.where(rng.random(shape) < 0.7, table, -1)


def test_agreement_leaves_a_vote_itself_out():
    agreement = votes_of([[0, 0, 1], [1, -1, -1], [-1, 1, 0]]).agreement()
    np.testing.assert_array_equal(agreement, [0.5, 0.5, 0, np.nan, 0, 0])


def test_skills_are_found_in_order_and_their_winners_beat_the_majority():
    skills = [0.9, 0.6, 0.4, 0.2, 0.0]
    true, table = crowd(skills)
    votes = votes_of(table)
    assert votes.skills().tolist() == pytest.approx(skills, abs=0.15)
    assert (votes.skills().diff() < 0).all()
    counts = (table[:, :, None] == np.arange(3)).sum(1)
    assert (votes.winners() == true).sum() > (counts.argmax(1) == true.numpy()).sum() + 100


def test_random_checks_expose_annotators_who_share_their_mistakes():
    true, table = crowd([0.9, 0.4])
    votes = votes_of(table[:, [0, 1, 1]])
    assert votes.skills()[0] < votes.skills()[1]
    skills = votes.skills(true.where(torch.arange(len(true)) < 200, -1))
    assert skills[0] > skills[1] + 0.2


def test_ties_favour_no_class():
    winners = votes_of([[0, 1], [1, 0]] * 500).winners()
    assert 0.45 < winners.double().mean() < 0.55


def test_picked_rows_keep_their_own_votes():
    _, table = crowd([0.9, 0.5, 0.5], 50)
    for rows in (np.array([7, 3, 40]), torch.arange(50) % 2 == 0, slice(10, 20)):
        found, wanted = votes_of(table)[rows], votes_of(table[np.arange(50)[rows]])
        cells = (
            sorted(zip(*(c.tolist() for c in (v.rows, v.annotators, v.labels)), strict=True))
            for v in (found, wanted)
        )
        assert next(cells) == next(cells)
        assert found.n_rows == wanted.n_rows


def test_a_row_is_trained_on_its_check_or_else_its_votes_or_else_its_label():
    table = torch.tensor([[0, 1], [1, 0], [0, 0], [1, 1], [-1, -1]] * 20)
    given, checked = torch.tensor([0, 0, 0, 1, 0] * 20), torch.tensor([1] + [-1] * 99)
    drawn = torch.where(checked >= 0, Draw.SUSPECT, 0)
    labels = Labels(2, given, checked, torch.ones(100), drawn, drawn, votes_of(table))
    rows, classes, shares = labels.targets()
    dense = torch.zeros(100, 2).double().index_put_((rows, classes), shares)
    assert dense.sum(1).tolist() == pytest.approx([1] * 100)
    assert dense[[0, 3, 4]].tolist() == [[0, 1], [0, 1], [1, 0]]
    assert dense[1, 0] == pytest.approx(0.5, abs=0.1)
