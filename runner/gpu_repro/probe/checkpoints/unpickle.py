"""Read the structure of a pickle without importing or calling anything that it names.

`pickle.Unpickler` allocates whatever sizes a file states, and holds every array and list whole. This reader counts the
memory that it takes, leaves long strings in the file, and reduces long runs of numbers to a digest.
"""

import codecs
import marshal
import os
import pickle
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from .errors import CannotRead, CannotSplit
from .parts import digest_of
from .streams import CHUNK, read_chunks, read_exactly

MAX_MEMORY = 96 << 20
OPCODE_COST, NODE_COST = 44, 200  # bytes: a number with its place on the stack, and a container
LONGEST_LOADED = 256  # bytes of a string
SHORTEST_RUN = 16  # numbers
NUMBER_TYPES = {int, float, bool, type(None)}
SETS = ("set", "frozenset")


@dataclass(frozen=True, slots=True)
class Global:
    """A class or a function that the pickle names."""

    name: str


@dataclass(slots=True, eq=False)
class Node:
    """A dict, a set or any other object, as the call that would make it and all that would be put into it."""

    kind: str  # the name of its class, or of the function that makes it
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] | None = None
    entries: list[Any] | None = None  # keys and values in turn

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        entries = iter(self.entries or ())
        return zip(entries, entries, strict=True)


@dataclass(frozen=True, slots=True)
class NumberRun:
    """Stands for consecutive numbers in a list."""

    digest: bytes


@dataclass(frozen=True, slots=True)
class LongString:
    """A text or bytes that were left in the file."""

    file: IO[bytes]
    start: int
    size: int
    is_text: bool

    def chunks(self) -> Iterator[bytes]:
        return read_chunks(self.file, self.start, self.size)


@dataclass(frozen=True, slots=True)
class Storage:
    """A reference to a torch storage, whose bytes lie outside the pickle."""

    kind: str  # such as FloatStorage
    key: str


@dataclass(frozen=True)
class Pickle:
    value: Any
    shared: set[int]  # the ids of the objects that occur more than once in it
    storages: dict[str, Storage]


def load(file: IO[bytes], memory: int = MAX_MEMORY) -> Pickle:
    """Read the next pickle in a file, which must stay open for as long as the result is used."""
    return _Reader(file).load(memory)


def as_text(value: Any) -> str | None:
    """Return an unpickled value if it is a text of a moderate length."""
    if isinstance(value, LongString) and value.is_text and value.size <= CHUNK:
        return b"".join(value.chunks()).decode(errors="surrogatepass")
    return value if isinstance(value, str) else None


def as_bytes(value: Any) -> Iterator[bytes] | None:
    """Return the chunks of an unpickled value if it is bytes. Protocol 2, which torch uses, stores them as text."""
    if isinstance(value, Node) and value.kind == "encode" and value.args[1:] == ("latin1",):
        text = value.args[0]
        pieces = codecs.iterdecode(text.chunks(), "utf-8") if isinstance(text, LongString) else [text]
        return (piece.encode("latin-1") for piece in pieces)
    if isinstance(value, Node) and value.kind == "bytes" and not value.args:
        return iter(())
    if isinstance(value, LongString) and not value.is_text:
        return value.chunks()
    return iter([value]) if isinstance(value, bytes) else None


class _Reader:
    """Carries out the opcodes of pickle protocols 1 to 5."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.stack: list[Any] = []
        self.below_marks: list[list[Any]] = []
        self.memo: list[Any] = []
        self.shared: set[int] = set()
        self.storages: dict[str, Storage] = {}
        self.memory = 0

    def load(self, allowed_memory: int) -> Pickle:
        read = self.file.read
        while (opcode := read(1)) != pickle.STOP:
            self.memory += OPCODE_COST
            if self.memory > allowed_memory:
                raise CannotSplit
            if not opcode:
                raise CannotRead("is cut short")
            layout, action = OPCODES[opcode]
            argument = layout.unpack(read(layout.size))[0] if layout else None
            if action:
                action(self, argument)
            else:
                self.stack.append(argument)
        return Pickle(self.stack.pop(), self.shared, self.storages)

    def push(self, value: object) -> None:
        self.memory += NODE_COST if isinstance(value, Node | LongString) else sys.getsizeof(value)
        self.stack.append(value)

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def mark(self) -> None:
        self.memory += NODE_COST
        self.below_marks.append(self.stack)
        self.stack = []

    def pop_to_mark(self) -> list[Any]:
        self.memory -= NODE_COST
        items, self.stack = self.stack, self.below_marks.pop()
        return items

    def line(self) -> str:
        return self.file.readline(LONGEST_LOADED).decode().removesuffix("\n")

    def string(self, size: int, is_text: bool) -> None:
        if size > LONGEST_LOADED:
            self.push(LongString(self.file, self.file.tell(), size, is_text))
            self.file.seek(size, os.SEEK_CUR)
        else:
            data = read_exactly(self.file, size)
            self.push(data.decode(errors="surrogatepass") if is_text else data)

    def integer(self, size: int) -> None:
        if size > LONGEST_LOADED:
            self.string(size, is_text=False)
        else:
            self.push(int.from_bytes(read_exactly(self.file, size), "little", signed=True))

    def put(self, index: int) -> None:
        if index > len(self.memo) + 1:  # picklers count up, from 0 or from 1
            raise ValueError("the index skips ahead")
        self.memo += [None] * (index + 1 - len(self.memo))
        self.memo[index] = self.stack[-1]

    def get(self, value: object) -> None:
        if isinstance(value, Node | list | tuple) and id(value) not in self.shared:
            self.memory += NODE_COST
            self.shared.add(id(value))
        self.stack.append(value)

    def name(self, module: str, name: str) -> None:
        """Push a class or a function by its bare name, which stays the same when it moves to another module."""
        if not isinstance(name, str):
            raise TypeError("the name is no text")
        self.memory += sys.getsizeof(name)
        self.push(Global(name))

    def call(self, function: object, args: tuple[Any, ...], keywords: Node | None = None) -> None:
        if not isinstance(args, tuple):
            raise TypeError("the arguments are no tuple")
        if isinstance(function, Global) and not (keywords and keywords.entries):
            self.push(Node(function.name, args))
        else:
            self.push(Node("call", (function, args, keywords)))

    def append(self, items: list[Any]) -> None:
        if len(items) >= SHORTEST_RUN and not self.is_in_set() and NUMBER_TYPES.issuperset(map(type, items)):
            self.memory += NODE_COST - OPCODE_COST * len(items)
            items = [NumberRun(digest_of([marshal.dumps(items, 2)]))]  # later versions depend on object identity
        target = self.stack[-1]
        if isinstance(target, list):
            target += items
        else:
            self.add(items)

    def is_in_set(self) -> bool:
        """Whether the list on top of the stack is the argument of `set`, which is how protocol 2 stores a set."""
        return len(self.stack) > 1 and isinstance(self.stack[-2], Global) and self.stack[-2].name in SETS

    def add(self, items: list[Any]) -> None:
        target = self.stack[-1]
        target.items = target.items or []
        target.items += items

    def set_items(self, entries: list[Any]) -> None:
        target = self.stack[-1]
        target.entries = target.entries or []
        target.entries += entries
        self.memory += OPCODE_COST * len(entries)  # for sorting them later

    def build(self) -> None:
        state = self.stack.pop()
        self.stack[-1].state = state

    def persistent(self) -> None:
        """Resolve one of torch's persistent ids, which for a storage is ("storage", its class, its key, ...)."""
        identity = self.stack.pop()
        if identity[0] == "storage" and isinstance(identity[2], str):
            self.stack.append(self.storages.setdefault(identity[2], Storage(identity[1].name, identity[2])))
            self.memory += NODE_COST
        else:  # the legacy format also keeps the source of a module's class
            self.stack.append(identity[1])


U8, U16, U32, U64, I32, F64 = map(struct.Struct, ("<B", "<H", "<I", "<Q", "<i", ">d"))

# For each opcode, the layout of its argument and what it does with that. Without an action, it pushes the argument.
OPCODES: dict[bytes, tuple[struct.Struct | None, Callable[[_Reader, Any], object] | None]] = {
    pickle.PROTO: (U8, lambda reader, _: None),
    pickle.FRAME: (U64, lambda reader, _: None),
    pickle.READONLY_BUFFER: (None, lambda reader, _: None),
    pickle.NONE: (None, None),
    pickle.BININT1: (U8, None),
    pickle.BININT2: (U16, None),
    pickle.BININT: (I32, None),
    pickle.BINFLOAT: (F64, None),
    pickle.NEWTRUE: (None, lambda reader, _: reader.stack.append(True)),
    pickle.NEWFALSE: (None, lambda reader, _: reader.stack.append(False)),
    pickle.INT: (None, lambda reader, _: reader.push(int(reader.line()))),
    pickle.LONG: (None, lambda reader, _: reader.push(int(reader.line().removesuffix("L")))),
    pickle.LONG1: (U8, _Reader.integer),
    pickle.LONG4: (U32, _Reader.integer),
    pickle.SHORT_BINUNICODE: (U8, lambda reader, size: reader.string(size, is_text=True)),
    pickle.BINUNICODE: (U32, lambda reader, size: reader.string(size, is_text=True)),
    pickle.BINUNICODE8: (U64, lambda reader, size: reader.string(size, is_text=True)),
    pickle.SHORT_BINBYTES: (U8, lambda reader, size: reader.string(size, is_text=False)),
    pickle.BINBYTES: (U32, lambda reader, size: reader.string(size, is_text=False)),
    pickle.BINBYTES8: (U64, lambda reader, size: reader.string(size, is_text=False)),
    pickle.BYTEARRAY8: (U64, lambda reader, size: reader.string(size, is_text=False)),
    pickle.MARK: (None, lambda reader, _: reader.mark()),
    pickle.POP: (None, lambda reader, _: reader.stack.pop() if reader.stack else reader.pop_to_mark()),
    pickle.POP_MARK: (None, lambda reader, _: reader.pop_to_mark()),
    pickle.BINPUT: (U8, _Reader.put),
    pickle.LONG_BINPUT: (U32, _Reader.put),
    pickle.MEMOIZE: (None, lambda reader, _: reader.put(len(reader.memo))),
    pickle.BINGET: (U8, lambda reader, index: reader.get(reader.memo[index])),
    pickle.LONG_BINGET: (U32, lambda reader, index: reader.get(reader.memo[index])),
    pickle.EMPTY_TUPLE: (None, lambda reader, _: reader.stack.append(())),
    pickle.TUPLE1: (None, lambda reader, _: reader.push(tuple(reader.pop(1)))),
    pickle.TUPLE2: (None, lambda reader, _: reader.push(tuple(reader.pop(2)))),
    pickle.TUPLE3: (None, lambda reader, _: reader.push(tuple(reader.pop(3)))),
    pickle.TUPLE: (None, lambda reader, _: reader.push(tuple(reader.pop_to_mark()))),
    pickle.EMPTY_LIST: (None, lambda reader, _: reader.push([])),
    pickle.APPEND: (None, lambda reader, _: reader.append(reader.pop(1))),
    pickle.APPENDS: (None, lambda reader, _: reader.append(reader.pop_to_mark())),
    pickle.EMPTY_DICT: (None, lambda reader, _: reader.push(Node("dict"))),
    pickle.SETITEM: (None, lambda reader, _: reader.set_items(reader.pop(2))),
    pickle.SETITEMS: (None, lambda reader, _: reader.set_items(reader.pop_to_mark())),
    pickle.EMPTY_SET: (None, lambda reader, _: reader.push(Node("set"))),
    pickle.ADDITEMS: (None, lambda reader, _: reader.add(reader.pop_to_mark())),
    pickle.FROZENSET: (None, lambda reader, _: reader.push(Node("frozenset", items=reader.pop_to_mark()))),
    pickle.GLOBAL: (None, lambda reader, _: reader.name(reader.line(), reader.line())),
    pickle.STACK_GLOBAL: (None, lambda reader, _: reader.name(*reader.pop(2))),
    pickle.REDUCE: (None, lambda reader, _: reader.call(*reader.pop(2))),
    pickle.NEWOBJ: (None, lambda reader, _: reader.call(*reader.pop(2))),
    pickle.NEWOBJ_EX: (None, lambda reader, _: reader.call(*reader.pop(3))),
    pickle.BUILD: (None, lambda reader, _: reader.build()),
    pickle.BINPERSID: (None, lambda reader, _: reader.persistent()),
}
