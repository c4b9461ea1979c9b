"""Which column of a table is what: named by the user, or known by its name."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BeforeValidator

from trainshed.config.parts import Settings
from trainshed.config.validation import refuse
from trainshed.errors import UserError, suggest
from trainshed.files.text import EncodingName
from trainshed.market.table_times import find_time


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


Names = Annotated[tuple[str, ...] | None, BeforeValidator(_as_list)]

_ROLES = ("time", "user", "merchant", "amount", "features", "categories", "label", "id")
# In order of preference, as `_plain` spells them.
_USUAL = {
    "user": "cardid cardnumber ccnum customerid userid accountid clientid customer user card",
    "merchant": "merchantid terminalid merchantname merchant terminal",
    "amount": "amount txamount transactionamount transactionamt amt",
    "label": "isfraud txfraud fraud fraudlabel isfraudulent label",
    "id": "transactionid txid transnum",
}
_TABFORMER = ("user", "card", "merchantname", "usechip", "isfraud")
_TABFORMER_CATEGORIES = ("usechip", "mcc", "merchantstate", "errors")


class Columns(Settings):
    time: Names = None
    user: Names = None
    merchant: Names = None
    amount: str | None = None
    label: str | None = None
    id: str | None = None
    features: Names = None
    categories: Names = None
    dayfirst: bool | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: EncodingName | None = None

    def named(self, role: str) -> tuple[str, ...]:
        return tuple(_as_list(getattr(self, role)) or ())

    def inputs(self) -> dict[str, str]:
        """Each column that is read, and its role."""
        return {name: role for role in reversed(_ROLES) for name in self.named(role)}

    def described(self) -> str:
        return "; ".join(f"{r} {', '.join(self.named(r))}" for r in _ROLES if self.named(r))


def settle(given: Columns, table: pl.DataFrame) -> Columns:
    """The columns that the user named, and the others as they are found."""
    names = {_plain(name): name for name in reversed(table.columns)}
    found: dict[str, Any] = {
        role: next((names[word] for word in words.split() if word in names), None)
        for role, words in _USUAL.items()
    }
    if "user" in names and "card" in names:  # a card is numbered within its user
        found["user"] = [names["user"], names["card"]]
    if all(word in names for word in _TABFORMER):
        found["categories"] = [
            names[word]
            for word in _TABFORMER_CATEGORIES
            if word in names and names[word] not in given.inputs()
        ]
    found["time"] = given.time or find_time(table)
    stated = given.model_dump(include=set(Columns.model_fields), exclude_none=True)
    columns = Columns.model_validate(found | stated)
    refuse([*_unnamed(columns, table), *_misused(columns)])
    require(columns, table)
    return columns


def require(columns: Columns, table: pl.DataFrame) -> None:
    if missing := {k: role for k, role in columns.inputs().items() if k not in table.columns}:
        raise UserError(
            "\n".join(
                f"data.{role}: there is no column {name}. {suggest(name, table.columns, 20)}"
                for name, role in missing.items()
            )
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _unnamed(columns: Columns, table: pl.DataFrame) -> Iterator[str]:
    roles = ("time", "user", "merchant", "amount", "label")
    if missing := [role for role in roles if not columns.named(role)]:
        keys = " ".join(f"data.{role}=COLUMN" for role in missing)
        shown = ", ".join(table.columns[:30]) + (", ..." if table.width > 30 else "")
        yield f"No column is known as the {', '.join(missing)}. Add {keys}. The table has: {shown}."


def _misused(columns: Columns) -> Iterator[str]:
    if columns.label and (role := columns.inputs()[columns.label]) != "label":
        yield f"{columns.label} is the label, so it cannot be in data.{role}."
    declared = [*columns.named("features"), *columns.named("categories")]
    for name in declared:
        if declared.count(name) > 1:
            yield f"{name} stands twice in data.features and data.categories. Name it once."
        if _plain(name) == "txfraudscenario":
            yield f"{name} gives the label away, so it cannot be a feature."
