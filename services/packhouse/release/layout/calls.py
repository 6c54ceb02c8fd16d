"""What an app can call of a model, in terms that Swift and Kotlin share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from packhouse.release.layout.entries import Entry, words_of
from packhouse.release.layout.tokenizer import TokenizerSetup, read_setup, token_texts
from packhouse_shared.interface import Dimension, Feature, Method, Port, Range, format_shape
from packhouse_shared.task_file import TASK_FILE, TOKENIZER_FILE, TaskFile, parse_task_file

# Gives the bytes of a file that travels with a package, by its path from the package's folder.
Reader = Callable[[Entry, str], bytes]

_TASK, _TOKENIZER = f"assets/{TASK_FILE}", f"assets/{TOKENIZER_FILE}"

# The words of both languages, and the members of the generated classes.
_RESERVED = frozenset(
    """
    as associatedtype break case catch class continue default defer deinit do else enum extension
    fallthrough false fileprivate for fun func guard if import in init inout interface internal is let nil
    null object operator package precedencegroup private protocol public repeat rethrows return self static
    struct subscript super switch this throw throws true try typealias typeof val var when where while close
    equals hashCode outputs engine toString
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class TaskCall:
    name: str
    # The type of what it lists, or None for numbers.
    answer: str | None
    summary: str


_LANGUAGE_RUNNERS = ("executorch", "coreml")
_CLASSIFY = TaskCall("classify", "Classification", "Every label, the likeliest first.")
_CALLS = {
    "image-classification": _CLASSIFY,
    "text-classification": _CLASSIFY,
    "token-classification": TaskCall("entities", "NamedEntity", "In the order of the text."),
    "object-detection": TaskCall("detect", "Detection", "The surest first."),
    "sentence-similarity": TaskCall(
        "embed", None, "Texts that mean the same get vectors with a high cosine."
    ),
}


@dataclass(frozen=True)
class Value:
    """A tensor as the package has it."""

    name: str
    element: str
    # What the source calls it.
    port: str
    feature: Feature

    @property
    def shape(self) -> str:
        return format_shape(self.feature.shape)


@dataclass(frozen=True)
class TypedMethod:
    name: str
    function: str
    inputs: list[Value]
    outputs: list[Value]

    @property
    def result(self) -> str:
        return f"{self.name[0].upper()}{self.name[1:]}Outputs"

    def output(self, port: str) -> str:
        return next(each.name for each in self.outputs if each.port == port)


@dataclass(frozen=True)
class CallableModel:
    entry: Entry
    methods: list[TypedMethod]
    # Why a method has no function.
    notes: list[str]
    # Of a task that takes one call.
    task: TaskFile | None = None
    tokenizer: TokenizerSetup | None = None
    # Of a task that writes text, with the texts of the tokens that end one.
    writer: TaskFile | None = None
    stop_texts: Sequence[str] = ()

    @property
    def is_language_model(self) -> bool:
        """Then the platform's own runner calls it, and its class has no tensors."""
        return bool(self.writer and self.writer.task == "text-generation")

    @property
    def supplied(self) -> str | None:
        """The type of the tokenizer that the app must bring."""
        if self.writer:
            return "TextCodec" if self.writer.text else None
        return "TextTokenizer" if self.tokenizer and not self.tokenizer.kind else None

    @property
    def constant(self) -> str:
        return self.entry.identifier

    @property
    def name(self) -> str:
        name = self.constant[0].upper() + self.constant[1:]
        return f"{name}Calls" if name.lower() == "bundledmodel" else name

    @property
    def call(self) -> TaskCall | None:
        return _CALLS[self.task.task] if self.task else None

    @property
    def has_state(self) -> bool:
        return any(method.state for method in self.entry.package.methods)

    @property
    def has_test(self) -> bool:
        return bool(self.task and self.task.examples and not self.supplied)

    @property
    def lengths(self) -> Dimension:
        assert self.task and self.task.text
        return self.task.text.lengths or Range(min=self.task.text.min_length, max=self.task.text.max_length)

    @property
    def needs(self) -> set[str]:
        """The shared source files that its class calls, by their stem."""
        wanted = {
            "Tensors": True,
            "Answers": self.task,
            "Pictures": self.task and self.task.image,
            "Texts": self.tokenizer,
            "Tokenizers": self.tokenizer and self.tokenizer.kind,
            "Writing": self.writer and not self.is_language_model,
        }
        return {stem for stem, needed in wanted.items() if needed}

    def method(self, name: str) -> TypedMethod:
        names = [each.name for each in self.entry.package.methods]
        return self.methods[names.index(name)]

    @staticmethod
    def decoder_argument(value: Value) -> str:
        return {"input_ids": "token", "encoder_output": "encoded", "cache_position": "position"}[value.port]

    def part(self, value: Value) -> str:
        """Which member of a prepared input goes to this tensor."""
        text = self.task.text if self.task else None
        return (
            {text.ids: ".ids", text.mask: ".mask", text.token_types: ".tokenTypes"}[value.port]
            if text
            else ""
        )


def callable_model(entry: Entry, elements: Mapping[str, str], read: Reader) -> CallableModel:
    """`elements` has the language's name for each dtype that the package's runtime can be given there."""
    package = entry.package
    methods, notes = [], []
    for method, name in zip(package.methods, _identifiers(package.methods, "method"), strict=True):
        features = [port.feature for port in (*method.inputs, *method.outputs) if port.feature]
        if lacking := sorted({each.dtype for each in features} - set(elements)):
            notes.append(
                f"There is no {name}(): the runtime's API here has no {' or '.join(lacking)} tensor."
            )
            continue
        inputs, outputs = (_values(ports, elements) for ports in (method.inputs, method.outputs))
        methods.append(TypedMethod(name, method.function or method.name, inputs, outputs))
    plain = CallableModel(entry, methods, notes)
    if notes or _TASK not in package.shipped_files():
        return plain
    task = parse_task_file(read(entry, _TASK), _TASK)
    if task.task in _CALLS:
        return replace(plain, task=task, tokenizer=read_setup(read(entry, _TOKENIZER)) if task.text else None)
    if task.task != "text-generation":
        return replace(plain, writer=task)
    if not task.generation or package.format not in _LANGUAGE_RUNNERS:
        return plain
    return replace(
        plain, writer=task, stop_texts=token_texts(read(entry, _TOKENIZER), task.generation.stop_tokens)
    )


def _values(ports: Sequence[Port], elements: Mapping[str, str]) -> list[Value]:
    return [
        Value(name, elements[port.feature.dtype], port.name, port.feature)
        for port, name in zip(ports, _identifiers(ports, "tensor"), strict=True)
        if port.feature
    ]


def _identifiers(named: Sequence[Port] | Sequence[Method], filler: str) -> list[str]:
    found: list[str] = []
    for each in named:
        first, *others = words_of(each.name, filler)
        name = first + "".join(word.capitalize() for word in others)
        while name in _RESERVED or name in found:
            name += filler.capitalize()
        found.append(name)
    return found
