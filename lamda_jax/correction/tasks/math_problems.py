"""Word problems as GSM8K, MultiArith and SVAMP write them, and the programs that their solutions imply."""

import ast
import math
import operator
import re
import string
from typing import Any

from lamda_jax.correction.tasks.columns import first_column, first_text, lacks
from lamda_jax.correction.tasks.numbers import as_number, is_same
from lamda_jax.data.cells import unpacked
from lamda_jax.data.records import Record

QUESTION_COLUMNS = ("question", "squestion", "problem", "prompt", "input", "text")
GOLD_COLUMNS = ("answer", "lsolutions", "final_ans", "target")

_LONGEST_EXPRESSION = 300
_CALCULATOR_NOTE = re.compile(r"<<([^<>=]+)=[^<>]*>>")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def question_of(record: Record) -> str:
    """SVAMP keeps a problem's body apart from its question, often with no full stop."""
    body, question = first_text(record, "body").strip(), first_text(record, *QUESTION_COLUMNS).strip()
    if body and question:
        return f"{body}{'.' if body[-1].isalnum() and question[0].isupper() else ''} {question}"
    return question


def gold_of(record: Record) -> float:
    if not (name := first_column(record, *GOLD_COLUMNS)):
        raise lacks(record, "answer")
    value = _only(record.fields[name])
    if isinstance(value, str):  # GSM8K's answer ends its worked solution.
        value = value.rpartition("####")[2]
    if (gold := as_number(value)) is None:
        raise record.error(f"{name} is {value!r:.60}, and must be one number, such as 1,250.5, or end in #### and one.")
    return gold


def derived_program(record: Record) -> str | None:
    """From the row's equation or calculator notes, if they give its gold answer."""
    if not first_column(record, *GOLD_COLUMNS):
        return None
    gold, equation = gold_of(record), _only(record.fields.get(first_column(record, "equation", "lequations") or ""))
    if isinstance(equation, str):
        expressions = [re.sub(r"^\s*[A-Za-z]\s*=|=\s*[A-Za-z]\s*$", "", equation)]
    else:
        expressions = _CALCULATOR_NOTE.findall(str(record.fields.get("answer")))
    if not 0 < len(expressions) <= len(string.ascii_lowercase):
        return None
    lines: list[str] = []
    earlier: dict[float, str] = {}
    for name, expression in zip([*string.ascii_lowercase[: len(expressions) - 1], "answer"], expressions, strict=True):
        if len(expression) > _LONGEST_EXPRESSION:
            return None
        try:
            tree, value = _step(ast.parse(expression.strip(), mode="eval").body, earlier)
        except (SyntaxError, ValueError, ArithmeticError):
            return None
        lines.append(f"{name} = {ast.unparse(tree)}")
        earlier[round(value, 9)] = name
    return "\n".join(lines) if math.isfinite(value) and is_same(value, gold) else None


def _step(node: ast.expr, earlier: dict[float, str]) -> tuple[ast.expr, float]:
    """An expression with the names of earlier results in place of their numbers, and its value."""
    match node:
        case ast.Constant(int() | float() as number):
            value = float(number)
            name = earlier.get(round(value, 9))
            return ast.Name(name) if name else ast.Constant(int(value) if value.is_integer() else value), value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            tree, value = _step(operand, earlier)
            return ast.UnaryOp(op, tree), _OPERATORS[type(op)](value)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            (left, first), (right, second) = _step(left, earlier), _step(right, earlier)
            return ast.BinOp(left, sign, right), _OPERATORS[type(sign)](first, second)
    raise ValueError("not arithmetic")


def _only(value: Any) -> Any:
    """MultiArith keeps its one equation and its one solution in lists."""
    return listed[0] if isinstance(listed := unpacked(value), list) and len(listed) == 1 else value
