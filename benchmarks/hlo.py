"""The kernels of a compiled GPU program, with their bytes and FLOPs, from the text of its optimised HLO.

A kernel moves its operands and its results, and nothing stays in a cache. Inside a fusion, an operand counts
by the part that a slice or a gather takes of it, and a result that is updated in place by the update.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(.*\{$")
_LINE = re.compile(r"\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([a-z][\w-]*)\((.*?)\)(.*)$")
_ARRAY = re.compile(r"([a-z]+)(\d*)\w*\[([\d,]*)\]")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "partition-id", "opt-barrier"}
_TAKES_A_PART = {"slice", "dynamic-slice", "gather"}
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": 2}
_READS_ALL = {"dot", "reduce", "reduce-window", "sort", "broadcast", "concatenate"}


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: str
    attributes: str

    @property
    def inputs(self) -> list[str]:
        return re.findall(r"%([\w.-]+)", self.operands)

    @property
    def dimensions(self) -> list[int]:
        """Of its first result."""
        return [int(size) for size in re.findall(r"\d+", _ARRAY.findall(self.shape)[0][2])]

    @property
    def bytes(self) -> float:
        return sum(
            int(bits or 8) / 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
            for _, bits, sizes in _ARRAY.findall(self.shape)
        )

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class Kernel(NamedTuple):
    launches: int
    bytes: float
    flops: float
    origin: str  # the names of the JAX functions that it came from


class Program:
    def __init__(self, text: str, unknown_trips: int = 0) -> None:
        """A loop whose length depends on the data counts as `unknown_trips`."""
        self._unknown_trips = unknown_trips
        self._computations: dict[str, dict[str, Instruction]] = {}
        self._users: dict[tuple[str, str], list[Instruction]] = defaultdict(list)
        self._elements_read = functools.cache(self._count_elements_read)
        name = ""
        for line in text.splitlines():
            if header := _HEADER.match(line):
                name = header["name"]
                self._computations[name] = {}
                if header["entry"]:
                    self._entry = name
            elif name and (fields := _LINE.match(line)):
                instruction = self._computations[name][fields[1]] = Instruction(*fields.groups())
                for operand in set(instruction.inputs):
                    self._users[name, operand].append(instruction)

    def kernels(self, name: str | None = None, launches: int = 1) -> Iterator[Kernel]:
        """Of one run."""
        computation = self._computations[name or self._entry]
        for each in computation.values():
            origin = each.attribute(r'op_name="([^"]*)')
            if each.opcode == "while":
                trips = int(each.attribute(r'known_trip_count":\{"n":"(\d+)') or self._unknown_trips)
                yield from self.kernels(each.attribute(r"body=%([\w.-]+)"), launches * trips)
            elif each.opcode == "call":
                yield from self.kernels(each.attribute(r"to_apply=%([\w.-]+)"), launches)
            elif each.opcode == "fusion":
                fused = _callee(each)
                yield Kernel(launches, self._bytes_of_fusion(fused), self._flops_of_fusion(fused), origin)
            elif each.opcode not in _NO_KERNEL and not each.opcode.endswith("-done"):
                operands = [computation[operand] for operand in set(each.inputs)]
                if "paged_decode" in each.attributes:  # it reads only some of the pools' pages
                    operands = [operand for operand in operands if len(operand.dimensions) < 4]
                read = sum(operand.bytes for operand in operands)
                flops = _flops(each, computation)
                # cuBLAS also returns its workspace.
                written = each._replace(shape=each.shape.partition("]")[0] + "]") if flops else each
                yield Kernel(launches, read + written.bytes, flops, origin)

    def _bytes_of_fusion(self, name: str) -> float:
        computation = self._computations[name]
        parameters = [each for each in computation.values() if each.opcode == "parameter"]
        read = sum(
            each.bytes * self._elements_read(name, each) / math.prod(each.dimensions) for each in parameters
        )
        return read + _bytes_written([*computation.values()][-1], computation)

    def _count_elements_read(self, name: str, value: Instruction) -> int:
        whole = math.prod(value.dimensions)
        users = self._users[name, value.name]
        read = 0 if users else whole
        for user in users:
            is_source = user.inputs[0] == value.name
            if user.opcode == "fusion":
                inner = self._computations[_callee(user)].values()
                places = [str(place) for place, operand in enumerate(user.inputs) if operand == value.name]
                given = [each for each in inner if each.opcode == "parameter" and each.operands in places]
                read += sum(self._elements_read(_callee(user), each) for each in given)
            elif user.opcode in _TAKES_A_PART and is_source:
                read += math.prod(user.dimensions)
            elif user.opcode in _UPDATE_OPERAND:
                read += 0 if is_source else whole
            elif user.opcode in _READS_ALL | _TAKES_A_PART | {"tuple"}:
                read += whole
            else:  # element by element, so only as much as is read of the result
                read += self._elements_read(name, user)
        return min(read, whole)

    def _flops_of_fusion(self, name: str) -> float:
        computation = self._computations[name]
        return sum(
            self._flops_of_fusion(_callee(each)) if each.opcode == "fusion" else _flops(each, computation)
            for each in computation.values()
        )


def _callee(fusion: Instruction) -> str:
    return fusion.attribute(r"calls=%([\w.-]+)")


def _bytes_written(result: Instruction, computation: dict[str, Instruction]) -> float:
    if result.opcode in ("tuple", "bitcast"):
        return sum(_bytes_written(computation[operand], computation) for operand in result.inputs)
    if result.opcode in _UPDATE_OPERAND:
        return computation[result.inputs[_UPDATE_OPERAND[result.opcode]]].bytes
    return result.bytes


def _flops(instruction: Instruction, computation: dict[str, Instruction]) -> float:
    """Only products count, whether XLA's own or cuBLAS's."""
    contracted = instruction.attribute(r'lhs_contracting_dim\w*(?:=\{|":\[)([\d,"]*)')
    if not contracted:
        return 0
    left = computation[instruction.inputs[0]].dimensions
    depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", contracted))
    return 2 * math.prod(instruction.dimensions) * depth
