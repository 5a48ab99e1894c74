"""`steadfit audit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from steadfit._errors import InputError
from steadfit._report.inert import inert_csv
from steadfit._storage.contents import holds_model
from steadfit.cli._options import Aim, Columns, Data, Reading, Training
from steadfit.cli._terminal import check_output, is_shown, output, tell

_NOT_NEGATIVE = Parameter(validator=validators.Number(gte=0))


def audit(
    data: Data,
    /,
    *,
    columns: Columns | None = None,
    out: Path | None = None,
    rows: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    top: Annotated[int | None, _NOT_NEGATIVE] = None,
    sample: Annotated[int, _NOT_NEGATIVE] = 0,
    training: Training | None = None,
    reading: Reading = None,
) -> None:
    """List rows for someone to check, without keeping a model.

    Args:
        data: A table or a folder of images, as for fit. Or a model folder, which takes seconds.
        out: The CSV file to write, in place of stdout.
        rows: List this many: a random half to measure, and suspects and close calls to teach.
        top: Or list this many suspects, worst first. By default all that are likelier wrong than
            right, and at least 50 or 5% of the rows, whichever is more.
        sample: Add this many rows drawn at random. Once checked, they measure the share of wrong
            labels, and the model.
    """
    check_output(out, inputs=[data])
    if rows is not None and (top is not None or sample):
        raise InputError("--rows makes its own mix. Pass either that, or --top and --sample.")

    from steadfit._report.suspects import suspect_table
    from steadfit._report.words import noise_sentences
    from steadfit._storage.model import load_model
    from steadfit.cli._files import fit_file

    if not holds_model(data):
        result = fit_file(data, columns or Columns(), Aim(), training or Training(), reading)
    elif columns or training or reading:
        raise InputError(
            f"{data} is a fitted model, so flags for columns, training and reading have no effect. "
            "Leave them out, or name the data. New checks reach a model through fit --checked."
        )
    else:
        result = load_model(data)
    table = suspect_table(result, top=top, sample=sample, mixed=rows)
    with output(out, encoding="utf-8-sig") as file:
        file.write(inert_csv(table, shown=is_shown(file)))
    tell(
        *noise_sentences(result),
        f"Listed {len(table):,} rows{f' in {out}' if out else ''}. Write the right label in the "
        "'checked' column of those you look at, and pass the file to fit with --checked.",
    )
