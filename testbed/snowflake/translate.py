"""Snowflake's SQL as DuckDB's. sqlglot does the work, and these rewrites fill its gaps.

docs/stand-ins.md lists them.
"""

import re

from sqlglot import ErrorLevel, exp
from sqlglot.dialects import Snowflake
from sqlglot.errors import UnsupportedError

SHOW_PARAMETER = re.compile(r"SHOW PARAMETERS LIKE '(\w+)' IN ACCOUNT", re.IGNORECASE)
ACCOUNT_PARAMETERS = "(VALUES ('READ_CONSISTENCY_MODE', 'GLOBAL')) AS parameters(key, value)"
TYPEOF = (
    "CASE json_kind({0}) WHEN 'string' THEN 'VARCHAR' WHEN 'number' THEN 'DECIMAL' "
    "WHEN 'null' THEN 'NULL_VALUE' ELSE upper(json_kind({0})) END"
)


def to_duckdb(statement: exp.Expr) -> list[str]:
    """Translates a statement, mutating its tree. Raises on anything that it cannot translate."""
    if isinstance(statement, exp.Alter) and statement.kind == "SESSION":
        return []
    if isinstance(statement, exp.Command):
        rest = statement.text("expression")
        show = SHOW_PARAMETER.fullmatch(f"{statement.this} {rest.strip()}")
        if not show:
            raise UnsupportedError(f"sqlglot cannot parse this {statement.this} statement")
        return [f"SELECT * FROM {ACCOUNT_PARAMETERS} WHERE key = upper('{show[1]}')"]
    # Children first, so that a rewrite sees them rewritten.
    for node in reversed(list(statement.walk())):
        rewrite(node)
    return [
        part.sql("duckdb", copy=False, unsupported_level=ErrorLevel.RAISE)
        for part in one_action_each(statement)
    ]


def rewrite(node: exp.Expr) -> None:
    match node:
        case exp.DataType() if node.is_type("variant"):
            node.replace(exp.DataType.build("json"))
        # DuckDB's own JSON functions round long numbers, where its casts keep the text.
        case exp.ParseJSON():
            node.replace(exp.cast(node.this, "json", copy=False))
        case exp.JSONFormat():
            node.replace(exp.cast(node.this, "text", copy=False))
        case exp.Cast(this=exp.Bracket() as element) if node.to.is_type("varchar"):
            node.replace(call("json_extract_string", element.this, *element.expressions))
        case exp.Cast() if node.to.is_type("varchar") and is_member(node.this):
            node.replace(call("json_text", node.this))
        case exp.GetExtract():
            node.replace(call("json_field", node.this, node.expression))
        case exp.Typeof():
            node.replace(exp.var(TYPEOF.format(node.this.sql("duckdb"))))
        case exp.Lateral(this=exp.Explode(expressions=[exp.Kwarg(expression=mode)]) as flatten):
            if mode.name == "ARRAY":
                members = call("json_members", flatten.this.expression)
                node.replace(exp.var(f"{members.sql('duckdb')} AS {node.alias}"))
        case exp.ToChar() if node.text("format") == "TME":
            node.replace(call("printf", exp.Literal.string("%.16E"), node.this))
        case exp.ToChar() if pattern := node.args.get("format"):
            node.replace(call("strftime", node.this, Snowflake.format_time(pattern)))
        case exp.ColumnConstraint(kind=exp.CollateColumnConstraint(name="")):
            node.pop()
        case exp.CopyGrantsProperty() | exp.TransientProperty():
            node.pop()
        case exp.Table() if node.db.upper() == "INFORMATION_SCHEMA":
            node.set("catalog", exp.to_identifier("system"))
        case exp.Select():
            unnest_flatten(node)


def is_member(node: exp.Expr) -> bool:
    """Returns whether the node is the VALUE of a FLATTEN, or a field of that value."""
    return node.name.lower() in ("value", "json_field")


def unnest_flatten(select: exp.Select) -> None:
    """`FROM p, LATERAL FLATTEN(INPUT => array) AS c` becomes a subquery `c` that has only VALUE.

    A lateral join would copy the whole array for each of its elements.
    """
    match select.args.get("joins"):
        case [exp.Join(this=exp.Lateral(this=exp.Explode(this=exp.Kwarg() as array)) as flatten)]:
            elements = call("unnest", exp.cast(array.expression, "JSON[]", dialect="duckdb"))
            rows = exp.select(elements.as_("value")).from_(select.args["from_"].this, copy=False)
            select.set("joins", None)
            select.from_(rows.subquery(flatten.alias, copy=False), copy=False)


def one_action_each(statement: exp.Expr) -> list[exp.Expr]:
    if not isinstance(statement, exp.Alter):
        return [statement]
    actions = statement.args.pop("actions")
    parts = [statement.copy() for _ in actions]
    for part, action in zip(parts, actions, strict=True):
        part.set("actions", [action])
    return parts


def call(function: str, *arguments: exp.Expr | None) -> exp.Anonymous:
    return exp.Anonymous(this=function, expressions=list(arguments))
