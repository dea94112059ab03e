"""Joins a Lua script to its libraries, so that a call pays only for the parts that it uses.

Redis runs a script from the top on every call, and defining three functions takes as long as a command. So a
library's top-level functions and CONSTANTS become slots of the table `lib`, each defined when it is first
read. Those that nearly every call needs are cheaper as plain locals, and a line `-- hot: <names>` keeps them
so. To define a function, Lua searches the enclosing function's locals for each one that it uses, so a line
`-- new frame` puts all that follows in a function of its own, where the search is short.

Both lines change only speed. The sources remain ordinary Lua.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

_HOT = re.compile(r"^-- hot: (.*)", re.MULTILINE)
_NEW_FRAME = "return (function()\n"
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
_STRING = r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+\""""
# Group 1 is a name that is read. The other branches pass over text, fields, and the keys of a new table.
_NAME = re.compile(rf"{_STRING}|--.*|\.\.+|[.:]\w+|(\w++)(?! = )|\w+", re.ASCII)
_DECLARED = re.compile(r"\b(?:local (?:function )?|for )(\w+(?:, \w+)*)", re.ASCII)
_PARAMETERS = re.compile(r"function(?<!\wfunction) ?[\w.]*\(([^)]*)\)")
_TAG = "--@"
_LINE_END = rf"(?:{_TAG}\d+)?\n"
_DEFINITION = re.compile(
    rf"^(?:local )?function (?P<function>\w+)(?P<body>(?:\(.* |\(.*\n(?:(?: .*)?\n)*+)end{_LINE_END})"
    r"|^local (?P<constants>[A-Z][A-Z\d_]+(?:, [A-Z\d_]+)*) = (?P<values>.*\n(?:[ }].*\n)*)",
    re.MULTILINE,
)
# Variables that start the same whenever they are declared.
_EMPTY_TABLES = r"\{(?:\w+ = \{\}(?:, )?)*\}"
_STATE = re.compile(
    rf"^local (\w+(?:, \w+)*)(?: = (?:(?:{_EMPTY_TABLES}|\d+|false|nil)(?:, )?)+)?{_LINE_END}", re.MULTILINE
)
# Lua allows a function 60 upvalues, which includes those of the functions inside it.
_SLOTS_IN_A_DEFINER = 128
_LAZY = """local lib, definers = {{}}, nil
{libraries}
setmetatable(lib, {{__index = function(_, slot)
if not definers then
{state}
definers = {{{definers}}}
end
return definers[(slot - slot % {size}) / {size} + 1](slot)
end}})
"""


@dataclass(frozen=True, slots=True)
class _Definition:
    names: tuple[str, ...]
    value: str

    @staticmethod
    def of(match: re.Match[str]) -> "_Definition":
        if match["function"]:
            return _Definition((match["function"],), "function" + match["body"])
        return _Definition(tuple(match["constants"].split(", ")), match["values"])


class Libraries:
    """All that stands before a script's own statements. Its first line, the shebang, stays first."""

    def __init__(self, source: str) -> None:
        code = _COMMENT.sub("", source.replace("-- new frame\n", _NEW_FRAME))
        self._shebang, self._source = code.split("\n", 1)
        found = map(_Definition.of, _DEFINITION.finditer(self._source))
        self._definitions = {name: definition for definition in found for name in definition.names}
        constants = filter(str.isupper, self._definitions)
        self._hot = {*" ".join(_HOT.findall(source)).split(), *constants}

    def used_by(self, code: str, among: Collection[str] | None = None) -> set[str]:
        """The definitions that this code names, however indirectly, by way of those in `among`."""
        used: set[str] = set()
        unread = [code]
        while unread:
            for name in (_names(unread.pop()) & self._definitions.keys()) - used:
                if among is None or name in among:
                    used.update(self._definitions[name].names)
                    unread.append(self._definitions[name].value)
        return used

    def link(self, body: str) -> str:
        body = _COMMENT.sub("", body) + "end)()\n" * self._source.count(_NEW_FRAME)
        # These cannot be slots: what the libraries use as they load, and a name that a variable also has.
        fixed = self.used_by(_STATE.sub("", self._keeping(())))
        used = self.used_by(body) | fixed
        for name in _declared_twice(self._keeping(used) + body) & used:
            fixed.update(self._definitions[name].names)
        local = fixed | self.used_by(body, self._hot)

        # Lua allows a function 60 upvalues, so slots have their own copies of the hot functions.
        libraries = _STATE.sub(lambda m: "" if m[1] in used - local else m[0], self._keeping(local))
        lazy = self.used_by(" ".join((_names(libraries) | _names(body)) - local), used - fixed)
        slots = {name: n for n, name in enumerate(filter(lazy.__contains__, self._definitions), 1)}
        if not slots:
            return f"{self._shebang}\n{libraries}{body}"

        cold = {name: slot for name, slot in slots.items() if name not in local}
        libraries, state = _without_idle_state(_renamed(libraries, cold), body)
        groups = groupby(slots, lambda name: slots[name] // _SLOTS_IN_A_DEFINER)
        searches = (
            _search([*dict.fromkeys(map(self._definitions.__getitem__, names))], slots) for _, names in groups
        )
        definers = ",\n".join(f"function(slot)\n{search}end" for search in searches)
        libraries = _LAZY.format(
            libraries=libraries, state=state, definers=definers, size=_SLOTS_IN_A_DEFINER
        )
        return f"{self._shebang}\n{libraries}{_renamed(body, cold)}"

    def _keeping(self, names: Collection[str]) -> str:
        return _DEFINITION.sub(lambda m: m[0] if _Definition.of(m).names[0] in names else "", self._source)


def tagged(lines: Iterable[str]) -> list[str]:
    """Ends each line of code with its index, in a comment that linking keeps and otherwise ignores."""
    return [
        f"{line}{_TAG}{index}" if line.strip() and not line.lstrip().startswith("--") else line
        for index, line in enumerate(lines)
    ]


def tags_of(linked: str) -> dict[int, int]:
    """The index that `tagged` gave to each line of a linked script, by its line number there."""
    parts = (line.rpartition(_TAG) for line in linked.split("\n"))
    return {number: int(index) for number, (_, tag, index) in enumerate(parts, 1) if tag}


@cache
def _names(code: str) -> frozenset[str]:
    return frozenset(_NAME.findall(code))


def _renamed(code: str, slots: dict[str, int]) -> str:
    return _NAME.sub(lambda match: f"lib[{slots[match[1]]}]" if match[1] in slots else match[0], code)


def _declared_twice(source: str) -> set[str]:
    names = ", ".join(_DECLARED.findall(source) + _PARAMETERS.findall(source)).split(", ")
    return {name for name, times in Counter(names).items() if times > 1}


def _without_idle_state(libraries: str, body: str) -> tuple[str, str]:
    """The libraries without the variables that only slots use, and the declarations of those."""
    words = set(re.findall(r"\w+", _STATE.sub("", libraries) + body))
    idle = [match[0] for match in _STATE.finditer(libraries) if words.isdisjoint(match[1].split(", "))]
    return _STATE.sub(lambda match: "" if match[0] in idle else match[0], libraries), "".join(idle)


def _search(definitions: Sequence[_Definition], slots: dict[str, int]) -> str:
    """Lua that finds the definition of `slot` by binary search, and runs it."""
    if len(definitions) == 1:
        (only,) = definitions
        return f"{_renamed(', '.join(only.names), slots)} = {_renamed(only.value, slots)}return lib[slot]\n"
    half = len(definitions) // 2
    first, rest = _search(definitions[:half], slots), _search(definitions[half:], slots)
    return f"if slot < {slots[definitions[half].names[0]]} then\n{first}end\n{rest}"
