"""A table as text: for a terminal, a spreadsheet or a program."""

import json
import math
import re

import pandas as pd

from trainlab.errors import last_line

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]\d*\.?\d+([eE][-+]?\d+)?")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {"[": "{[}", "*": "{*}"}  # at a row's start, they would be options of the break before
    | {"–": "--", "−": "$-$", "×": r"$\times$"}
)


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so such text gains a quote."""

    def inert(value: object) -> object:
        runs = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
        return f"'{value}" if runs and not _NUMBER.fullmatch(str(value)) else value

    text = {name: table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    return str(table.assign(**text).rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def as_json(table: pd.DataFrame) -> str:
    """Not `DataFrame.to_json`, which rounds. JSON has no NaN or infinity, so they become null."""

    def valid(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    rows = [{name: valid(value) for name, value in row.items()} for row in table.to_dict("records")]
    return json.dumps(rows) + "\n"


def in_latex(text: str) -> str:
    return text.translate(_LATEX)


def as_latex(texts: pd.DataFrame, labels: int = 1) -> str:
    """A tabular for the package booktabs. Its first `labels` columns are words, and not numbers."""
    head, *body = (
        " & ".join(map(in_latex, row)) + r" \\"
        for row in [texts.columns, *texts.itertuples(index=False)]
    )
    start = rf"\begin{{tabular}}{{{'l' * labels}{'r' * (texts.shape[1] - labels)}}}"
    lines = [start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def as_text(table: pd.DataFrame) -> str:
    """What every row shares is said once, above the rest."""
    if table.empty:
        return "The table is empty.\n"
    table = table.dropna(axis="columns", how="all").drop(
        columns=["cell", "provenance"], errors="ignore"
    )
    for name in table.filter(like="message"):
        table[name] = table[name].map(last_line, na_action="ignore")
    shared = [name for name in table if table[name].nunique(dropna=False) == 1]
    heading = ", ".join(f"{name} = {table[name].iloc[0]}" for name in shared)
    rest = table.drop(columns=shared)
    body = (
        "" if rest.empty else rest.to_string(index=False, na_rep="", float_format="{:.4g}".format)
    )
    return "\n\n".join(filter(None, [heading, body])) + "\n"
