"""Peers that turn votes into one label a row. Votes are by [row, annotator], NaN for none."""

import warnings
from collections.abc import Callable

import numpy as np
from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
from scipy.special import softmax

from benchmarks.harness import Record
from benchmarks.real_noise._peers import Plain

Consensus = Callable[[np.ndarray, Plain], np.ndarray]
_EM_STEPS, _SMOOTHING = 50, 0.01


def score(consensus: Consensus, plain: Plain, votes: np.ndarray) -> Record:
    """Train the plain peer on a consensus, and say how much of that consensus is right."""
    with warnings.catch_warnings(action="ignore"):
        labels = consensus(votes, plain)
    problem = plain.problem
    right = {"right": 100 * np.mean(labels == problem.true)}
    if np.ptp(labels) == 0:  # Dawid-Skene, on rules that each know one label.
        return right | {"scores": [problem.score(np.full(len(problem.test), labels[0]))]}
    return right | plain.tuned(labels)


def majority(votes: np.ndarray, _plain: Plain) -> np.ndarray:
    np.random.seed(0)
    return get_majority_vote_label(votes, verbose=False)


def crowdlab(votes: np.ndarray, plain: Plain) -> np.ndarray:
    """Goh et al. (2022), with the plain peer's held-out probabilities of the majority."""
    labels = majority(votes, plain)
    held_out = plain.held_out(labels, plain.penalty(labels), seed=0)
    extras = dict.fromkeys(["return_detailed_quality", "return_annotator_stats", "verbose"], False)
    found = get_label_quality_multiannotator(votes, held_out, **extras)
    return found["label_quality"]["consensus_label"].to_numpy(int)


def dawid_skene(votes: np.ndarray, _plain: Plain | None = None) -> np.ndarray:
    """A confusion matrix for each annotator, by EM from the votes' shares."""
    said = (votes[:, :, None] == np.arange(np.nanmax(votes) + 1)).astype(float)
    posterior = said.sum(1) / said.sum((1, 2))[:, None]
    for _ in range(_EM_STEPS):
        counts = np.tensordot(posterior, said, (0, 0)) + _SMOOTHING
        log_confusion = np.log(counts / counts.sum(2, keepdims=True))
        logits = np.tensordot(said, log_confusion, ((1, 2), (1, 2)))
        posterior = softmax(logits + np.log(posterior.mean(0) + 1e-12), axis=1)
    return posterior.argmax(1)


PEERS: dict[str, Consensus] = {
    "majority": majority,
    "Dawid-Skene": dawid_skene,
    "CROWDLAB": crowdlab,
}
