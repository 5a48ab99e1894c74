"""`steadfit audit`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from steadfit._report.inert import inert_csv
from steadfit.cli._options import Aim, Columns, Data, Reading, Training
from steadfit.cli._terminal import check_output, is_shown, output, tell

_NOT_NEGATIVE = Parameter(validator=validators.Number(gte=0))


def audit(
    data: Data,
    /,
    *,
    columns: Columns | None = None,
    out: Path | None = None,
    top: Annotated[int | None, _NOT_NEGATIVE] = None,
    sample: Annotated[int, _NOT_NEGATIVE] = 0,
    training: Training | None = None,
    reading: Reading = None,
) -> None:
    """List the rows whose labels look wrong, worst first, without keeping a model.

    Args:
        data: A table or a folder of images, as for fit.
        out: The CSV file to write, in place of stdout.
        top: How many suspects to list. By default all that are likelier wrong than right, and at
            least 5% of the rows.
        sample: Add this many rows drawn at random. Once checked, they measure the share of wrong
            labels, and the model.
    """
    check_output(out, inputs=[data])

    from steadfit._report.suspects import suspect_table
    from steadfit._report.words import noise_sentences
    from steadfit.cli._files import fit_file

    result = fit_file(data, columns or Columns(), Aim(), training or Training(), reading)
    table = suspect_table(result, top=top, sample=sample)
    with output(out, encoding="utf-8-sig") as file:
        file.write(inert_csv(table, shown=is_shown(file)))
    tell(
        *noise_sentences(result),
        f"Listed {len(table):,} rows{f' in {out}' if out else ''}. Write the right label in the "
        "'checked' column of those you look at, and pass the file to fit with --checked.",
    )
