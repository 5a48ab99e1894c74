import torch

from steadfit._notes import collecting_notes
from steadfit.noise._minimise import minimise


def notes_after(cost, size):
    x = torch.full((size,), -1.0, dtype=torch.float64, requires_grad=True)
    with collecting_notes() as notes:
        minimise(lambda: cost(x), [x], torch.tensor(1.0))
    return x.detach(), str(notes)


def test_a_fit_that_converges_finds_the_minimum_and_says_nothing():
    x, notes = notes_after(lambda x: (x - 2).square().sum(), 5)
    assert torch.allclose(x, torch.full_like(x, 2))
    assert "converged" not in notes


def test_a_fit_that_runs_out_of_steps_leaves_a_note():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    x, notes = notes_after(rosenbrock, 90)
    assert rosenbrock(x) > 1
    assert "before it had converged" in notes
