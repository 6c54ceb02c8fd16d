"""Parses MIL text, as in a compiled model's model.mil."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

from packhouse_shared.errors import InputError
from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil.literals import literal, scalars, unquote
from packhouse_shared.readers.mil.pasted import find_program
from packhouse_shared.readers.mil.program import (
    BITS,
    MAX_NESTING,
    Blob,
    Block,
    Constant,
    Container,
    Definition,
    Operand,
    Operation,
    Program,
    Scope,
    TensorType,
    Type,
    Variable,
    ios_version,
    make_operation,
)

T = TypeVar("T")

_LIMITS = ((";", "operations", 200_000), (",", "arguments and values", 2_000_000))
_TOKEN = re.compile(r'[^\W\d][\w@]*+|[<>\[\](),=;]|"(?:[^"\\\n]|\\.)*+"?|->|//.*|[-+.\d][-+.\w]*+|\S')
_CONTAINERS = ("list", "tuple", "dict", "state")
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_END = ""
_CUT_SHORT = "the text ends in the middle of the program; it may be cut short"


def parse_text(text: str, name: str) -> Program:
    text = find_program(text, name)
    for mark, what, limit in _LIMITS:
        if text.count(mark) > limit:
            raise InputError(f"{name}: the program has over {limit:,} {what}, which is the limit")
    parser = _Parser(text)
    try:
        return parser.program()
    except DamagedError as error:
        problem = _CUT_SHORT if parser.is_at_end() else error
        raise InputError(f"{name}:{parser.line()}: {problem}") from None


class _Parser:
    """Recursive descent, since a grammar library takes seconds on a large model."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[str] = _TOKEN.findall(text)
        if "//" in text:
            self._tokens = [token for token in self._tokens if not token.startswith("//")]
        self._tokens += [_END, _END]
        self._at = 0

    def line(self) -> int:
        """The line of the token that was taken last."""
        starts = (match.start() for match in _TOKEN.finditer(self._text) if not match[0].startswith("//"))
        start = next(islice(starts, max(self._at - 1, 0), None), len(self._text.rstrip()))
        return self._text.count("\n", 0, start) + 1

    def is_at_end(self) -> bool:
        return self._peek() == _END and self._peek(-1) != "}"

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead]

    def _take(self) -> str:
        token = self._tokens[self._at]
        self._at += 1
        if token == _END:
            raise DamagedError(_CUT_SHORT)
        return token

    def _accept(self, token: str) -> bool:
        if self._tokens[self._at] == token:
            self._at += 1
            return True
        return False

    def _expect(self, wanted: str) -> None:
        if (found := self._take()) != wanted:
            raise DamagedError(f"expected {wanted!r}, found {found[:40]!r}")

    def _name(self) -> str:
        token = self._take()
        if token[0] == '"':
            return unquote(token)
        if not (token[0].isalpha() or token[0] == "_"):
            raise DamagedError(f"expected a name, found {token[:40]!r}")
        return token

    def _sequence(self, opener: str, closer: str, item: Callable[[], T]) -> list[T]:
        self._expect(opener)
        items = []
        while not self._accept(closer):
            items.append(item())
            if not self._accept(","):
                self._expect(closer)
                break
        return items

    def program(self) -> Program:
        self._expect("program")
        self._sequence("(", ")", self._take)
        build = self._attributes().get("buildInfo")
        self._expect("{")
        functions = {}
        while not self._accept("}"):
            self._expect("func")
            name = self._name()
            if name in functions:
                raise DamagedError(f"the function {name!r} is defined twice")
            functions[name] = self._function()
        if not functions:
            raise DamagedError("the program has no function")
        if any(self._tokens[i : i + 2] == ["program", "("] for i in range(self._at, len(self._tokens))):
            raise DamagedError("a second program follows this one; keep one to a file")
        pairs = build.data if build and isinstance(build.data, list) else []
        return Program(
            functions, {str(p[0]): str(p[1]) for p in pairs if isinstance(p, list) and len(p) == 2}
        )

    def _function(self) -> Definition:
        self._expect("<")
        opset = re.fullmatch(r"ios([0-9]{2})|coreml([0-9]{1,2})", self._name().lower())
        if not opset:
            raise DamagedError("expected an opset such as ios17")
        self._expect(">")
        inputs = self._sequence("(", ")", self._variable)
        attributes = {key: value.data for key, value in self._attributes().items()}
        block = self._block(inputs, Scope())
        self._accept(";")
        return Definition(int(opset[1] or ios_version(int(opset[2]))), block, attributes)

    def _block(self, inputs: list[Variable], scope: Scope) -> Block:
        scope.define(inputs)
        self._expect("{")
        operations = []
        while not self._accept("}"):
            operations.append(self._operation(scope))
        self._expect("->")
        return Block(inputs, operations, self._sequence("(", ")", lambda: scope.find(self._name())))

    def _operation(self, scope: Scope) -> Operation:
        outputs = []
        if self._peek() == _END or self._peek(1) != "(":
            outputs.append(self._variable())
            while self._accept(","):
                outputs.append(self._variable())
            self._expect("=")
        kind = self._name()
        inputs = dict(self._sequence("(", ")", lambda: self._argument(scope)))
        attributes = self._attributes()
        blocks = []
        while not self._accept(";"):
            blocks.append(self._nested_block(scope))
        scope.define(outputs)
        return make_operation(kind, inputs, attributes, outputs, blocks)

    def _nested_block(self, scope: Scope) -> Block:
        if self._peek().startswith("block"):
            self._take()
        if self._peek() not in ("(", "{"):
            raise DamagedError(f"expected ';' before {self._peek()[:40]!r}")
        inputs = self._sequence("(", ")", self._variable) if self._peek() == "(" else []
        self._attributes()
        block = self._block(inputs, Scope(scope))
        self._accept(",")
        return block

    def _argument(self, scope: Scope) -> tuple[str, list[Operand]]:
        key = self._name()
        self._expect("=")
        if self._peek() == "(":
            return key, self._sequence("(", ")", lambda: self._operand(scope))
        return key, [self._operand(scope)]

    def _operand(self, scope: Scope) -> Operand:
        return self._constant() if self._peek(1) in ("<", "(") else scope.find(self._name())

    def _attributes(self) -> dict[str, Constant]:
        return dict(self._sequence("[", "]", self._attribute)) if self._peek() == "[" else {}

    def _attribute(self, depth: int = 0) -> tuple[str, Constant]:
        key = self._name()
        self._expect("=")
        return key, self._constant(depth)

    def _variable(self) -> Variable:
        type_ = self._type()
        return Variable(self._name(), type_)

    def _type(self, depth: int = 0) -> Type:
        _check_depth(depth)
        kind = self._take()
        if kind in BITS:
            return TensorType(kind)
        if kind != "tensor" and kind not in _CONTAINERS:
            raise DamagedError(f"expected a type, found {kind[:40]!r}")
        self._expect("<")
        if kind == "tensor":
            if (dtype := self._take()) not in BITS:
                raise DamagedError(f"{dtype[:40]!r} is not a type of tensor element")
            self._expect(",")
            shape = tuple(self._sequence("[", "]", self._size))
            self._expect(">")
            return TensorType(dtype, shape)
        members = [self._type(depth + 1)]
        while self._accept(","):
            if kind == "list":
                self._size()
            else:
                members.append(self._type(depth + 1))
        self._expect(">")
        return Container(kind, tuple(members))

    def _size(self) -> int | None:
        token = self._take()
        if token == "?":
            return None
        if not (token.isascii() and token.isdigit() and len(token) < 19):
            raise DamagedError(f"expected a size, found {token[:40]!r}")
        return int(token)

    def _constant(self, depth: int = 0) -> Constant:
        _check_depth(depth)
        type_ = self._type()
        self._expect("(")
        data: list[Any] | Blob
        if self._accept("BLOBFILE"):
            data = self._blob(depth)
        elif isinstance(type_, TensorType):
            data = scalars(self._nested(str), type_.dtype)
        else:
            nested = self._nested(literal)
            data = nested if isinstance(nested, list) else [nested]
        self._expect(")")
        return Constant(type_, data)

    def _blob(self, depth: int) -> Blob:
        fields = dict(self._sequence("(", ")", lambda: self._attribute(depth + 1)))
        match [fields[key].data for key in ("path", "offset") if key in fields]:
            case [[str(path)], [int(offset)]]:
                return Blob(path, offset)
        raise DamagedError("BLOBFILE needs a path and an offset")

    def _nested(self, leaf: Callable[[str], Any], depth: int = 0) -> Any:
        _check_depth(depth)
        if closer := _CLOSERS.get(self._peek()):
            return self._sequence(self._peek(), closer, lambda: self._nested(leaf, depth + 1))
        return leaf(self._take())


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise DamagedError(f"brackets are nested over {MAX_NESTING} deep")
