"""What the votes say of each row, and of each annotator."""

import pandas as pd
import torch

from steadfit._pipeline.result import FitResult

_MIX_UPS, _LEAST_ROWS = 3, 3  # A mix-up on one or two rows is no habit.


def consensus(result: FitResult) -> pd.DataFrame:
    """Every row in its own order: its likeliest class, the confidence in that, and its votes."""
    rows, classes = result.require_rows(), pd.Series(result.predictor.classes)
    assert rows.labels.votes is not None
    assert rows.confidence is not None
    columns = {
        "consensus": classes.reindex(rows.suggested.numpy()).to_numpy(),
        "confidence": rows.confidence.numpy(),
        "votes": rows.labels.votes.counts.numpy(),
    }
    return pd.DataFrame(columns, index=rows.index)


def consensus_table(result: FitResult) -> pd.DataFrame:
    """The same for a spreadsheet, with each row's number and id."""
    rows, names = result.require_rows(), pd.Series(result.predictor.goal.classes, dtype=object)
    table = consensus(result).assign(consensus=names.reindex(rows.suggested.numpy()).to_numpy())
    table.insert(0, "id", rows.ids or "")
    table.insert(0, "row", list(map(str, rows.index)))
    return table


def annotators(result: FitResult) -> pd.DataFrame:
    """Each annotator, the most skilled first.

    The columns are its `votes`; their `agreement` with the other votes on the same rows; its
    estimated `skill`; its votes on rows `checked` at random, and how many of those were `right`;
    and its commonest `mix_ups`, each as (consensus, vote, rows).
    """
    rows, classes = result.require_rows(), result.predictor.classes.tolist()
    votes, true = rows.labels.votes, rows.labels.sampled
    assert votes is not None
    agreement, truth = votes.agreement(), true[votes.rows]
    compared = votes.by_annotator(~agreement.isnan())
    columns = {
        "votes": votes.by_annotator(torch.ones(len(truth))).long(),
        "agreement": votes.by_annotator(agreement.nan_to_num(0)) / compared,
        "skill": votes.skills(true),
        "checked": votes.by_annotator(truth >= 0).long(),
        "right": votes.by_annotator(truth == votes.labels).long(),
    }
    table = pd.DataFrame({name: each.numpy() for name, each in columns.items()})
    cells = torch.stack([votes.annotators, rows.suggested[votes.rows], votes.labels], 1)
    counts = pd.DataFrame(cells[cells[:, 1] != cells[:, 2]].numpy()).value_counts(sort=False)
    counts = counts[counts >= _LEAST_ROWS].sort_index().sort_values(ascending=False, kind="stable")
    mix_ups: list[list[tuple]] = [[] for _ in votes.names]
    for (who, agreed, said), count in counts.groupby(level=0).head(_MIX_UPS).items():
        mix_ups[who].append((classes[agreed], classes[said], count))
    table = table.assign(mix_ups=mix_ups).set_axis(pd.Index(votes.names, name="annotator"))
    return table[table["votes"] > 0].sort_values("skill", ascending=False, kind="stable")
