"""Reads the graph of a tf.data.Dataset, to learn what it does without running it. Imports TensorFlow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import tensorflow as tf

from rlds_dataset_mod.mods.tensorflow.tf_data import SOURCE_NAME

if TYPE_CHECKING:
    from tensorflow.core.framework.function_pb2 import FunctionDef

# Operations are named here without "Dataset" and their version.
# Applied to episodes, these treat each on its own and keep the order.
_PER_EPISODE = {"Map", "ParallelMap", "Filter", "ParallelFilter", "FlatMap", "Unbatch", "Prefetch", "Options"}
_PER_EPISODE |= {"IgnoreErrors"}
# These hand values on without looking at them.
_MOVING = _PER_EPISODE | {
    *("Identity", "IdentityN", "PartitionedCall", "StatefulPartitionedCall"),
    *("If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"),
    *("Tensor", "TensorSlice", "Batch", "ParallelBatch", "Window", "Zip", "Concatenate", "Interleave"),
    *("Take", "TakeWhile", "Skip", "Shard", "Repeat", "Shuffle", "Scan", "Reduce", "ToSingleElement"),
    *("AssertCardinality", "ParallelInterleave"),
}
_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_WRITES_STATE = re.compile("Assign|ResourceScatter|LookupTable(Insert|Remove)|Rng|Stateful(?!Partitioned)")
# Generated names, and what follows from the other attributes.
_IGNORED_ATTRIBUTES = {"metadata", "shared_name", "token", "_output_shapes", "_class"}
_WORDS = {"Zip": "enumerate or zip", "TakeWhile": "take_while", "PaddedBatch": "padded_batch"}
_IGNORE_EXTERNAL_STATE = 1
# Of those that hand values on: the ones whose result is not laid out like their inputs, and the ones that
# call a function with each element.
_REARRANGING = {"Scan", "Reduce", "Window", "Zip"}
_MAPPING, _FLATTENING = {"Map", "ParallelMap"}, {"FlatMap", "Interleave", "ParallelInterleave"}
_KEEPING_STEPS = _MAPPING | {"Prefetch", "Options", "AssertCardinality"}

_Node: TypeAlias = tf.compat.v1.NodeDef
_Attribute: TypeAlias = tf.compat.v1.AttrValue
# What an edge of the graph carries: the key of a source's value, the parts of a dataset's element, or None.
Carried: TypeAlias = "str | tuple[Carried, ...] | None"


def _kind(node: _Node) -> str:
    return re.sub(r"Dataset|V\d+$", "", node.op)


class DatasetGraph:
    """All that lies between the package's source of episodes and `dataset`."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(dataset),
            external_state_policy=_IGNORE_EXTERNAL_STATE,
        )
        graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
        self._by_name = {node.name: node for node in graph.node}
        self._library = {function.signature.name: function for function in graph.library.function}
        self._in_order = graph.node
        (result,) = (node for node in graph.node if node.op == "_Retval")
        self._last = self._inputs(result)[0]
        self._outer = [node for node in self._upstream([self._last]) if not _is_source(node)]
        self._functions: dict[str, FunctionDef] = {}
        self._nodes = list(self._outer)
        for node in self._nodes:  # It grows as functions are found.
            for name in (name for value in _attributes(node).values() for name in _function_names(value)):
                if name not in self._functions:
                    self._functions[name] = self._library[name]
                    self._nodes += self._library[name].node_def

    @property
    def calls_python(self) -> bool:
        return any(node.op in _PYTHON for node in self._nodes)

    @property
    def gives_python_a_dataset(self) -> bool:
        """A dataset travels as a variant, whose type does not show what it holds."""
        types = (node.attr["Tin"].list.type for node in self._nodes if node.op in _PYTHON)
        return any(tf.variant.as_datatype_enum in inputs for inputs in types)

    @property
    def keeps_steps(self) -> bool:
        """Whether nothing in its functions drops, adds or reorders the elements of a dataset."""
        inner = (node for function in self._functions.values() for node in function.node_def)
        return not self.gives_python_a_dataset and all(
            _kind(node) in _KEEPING_STEPS and not _may_reorder(node)
            for node in inner
            if "Dataset" in node.op or "Iterator" in node.op
        )

    def operation_across_episodes(self) -> str | None:
        """The name of one whose result for an episode depends on the others, such as "take"."""
        for node in self._outer:
            reads_episodes = [any(map(_is_source, self._upstream([one]))) for one in self._inputs(node)]
            if any(reads_episodes[_kind(node) in _PER_EPISODE :]):
                return _WORDS.get(_kind(node), _kind(node).lower())
        return None

    def possible_state(self) -> str | None:
        """What might carry something from one episode to the next, though no operation on episodes does."""
        if not any(map(_is_source, self._upstream([self._last]))):
            return "builds its episodes in Python, where it may count or remember them"
        if any(_WRITES_STATE.match(node.op) for node in self._nodes):
            # Serialising a variable adds an assignment, so one that is only read counts too.
            return "uses a variable or changes a table"
        if any(map(_is_handle, self._outer)):
            return "draws from an iterator or a random dataset that all episodes share"
        if any(name in node.attr and node.attr[name].i for node in self._nodes for name in ("seed", "seed2")):
            return "draws seeded random numbers"
        return None

    def readers(self, episode: tuple[Carried, ...]) -> dict[str, str]:
        """By key, an operation that uses that value of the source. It may miss some."""
        readers: dict[str, str] = {}

        def follow(nodes: Iterable[_Node], outputs: dict[str, Sequence[Carried]]) -> None:
            for node in nodes:
                inputs = [_carried(outputs, reference) for reference in node.input if reference[0] != "^"]
                if _is_source(node):
                    outputs[node.name] = [episode]
                elif _kind(node) in _MOVING:
                    outputs[node.name] = hand_on(node, inputs)
                else:
                    readers.update((k, readers.get(k, node.op)) for k in inputs if isinstance(k, str))

        def call(name: str, arguments: Sequence[Carried]) -> list[Carried]:
            function = self._library[name]
            names = (argument.name for argument in function.signature.input_arg)
            outputs: dict[str, Sequence[Carried]] = {
                n: [one] for n, one in zip(names, arguments, strict=False)
            }
            follow(function.node_def, outputs)
            return [_carried(outputs, function.ret[result.name]) for result in function.signature.output_arg]

        def hand_on(node: _Node, inputs: list[Carried]) -> Sequence[Carried]:
            kind, element = _kind(node), inputs[0] if inputs and isinstance(inputs[0], tuple) else ()
            functions = [name for value in _attributes(node).values() for name in _function_names(value)]
            if kind in _REARRANGING or kind.endswith("While"):
                return []
            if kind in ("Tensor", "TensorSlice"):
                return [tuple(inputs)]
            if kind == "ToSingleElement":
                return element
            if not functions:
                return inputs
            if "Dataset" not in node.op:  # A call, or branches, whose first input chooses among them.
                return [call(name, inputs if kind.endswith("Call") else inputs[1:]) for name in functions][-1]
            results = call(functions[0], [*element, *inputs[1:]]) if element else []
            return [tuple(results)] if kind in _MAPPING else results if kind in _FLATTENING else inputs

        follow(self._in_order, {})
        return readers

    def outline(self) -> list[object]:
        """Equal for two graphs that differ only in the types and shapes of what they hand on.

        It has every operation, connection and constant.
        """
        numbers = {name: number for number, name in enumerate(self._functions)}

        def of_nodes(nodes: list[_Node], arguments: list[str], results: list[str]) -> list[object]:
            places = {name: place for place, name in enumerate([*arguments, *(node.name for node in nodes)])}

            def link(reference: str) -> tuple:
                name, _, output = reference.lstrip("^").partition(":")
                return reference[0] == "^", places.get(name), output

            described = [(node.op, list(map(link, node.input)), _settings(node, numbers)) for node in nodes]
            return [described, len(arguments), list(map(link, results))]

        outline = of_nodes(self._outer, [], [])
        for function in self._functions.values():
            results = [function.ret[result.name] for result in function.signature.output_arg]
            arguments = [argument.name for argument in function.signature.input_arg]
            outline += of_nodes(list(function.node_def), arguments, results)
        return outline

    def _inputs(self, node: _Node) -> list[_Node]:
        return [self._by_name[reference.lstrip("^").partition(":")[0]] for reference in node.input]

    def _upstream(self, nodes: list[_Node]) -> Iterator[_Node]:
        """`nodes` and all that they depend on, as far as the source."""
        seen = set()
        while nodes:
            node = nodes.pop()
            if node.name not in seen:
                seen.add(node.name)
                yield node
                nodes += [] if _is_source(node) else self._inputs(node)


def _carried(outputs: dict[str, Sequence[Carried]], reference: str) -> Carried:
    """`reference` is a node's name, which a colon and the number of its output may follow."""
    name, *output = reference.split(":")
    values, number = outputs.get(name, ()), int(output[-1]) if output else 0
    return values[number] if number < len(values) else None


def _is_source(node: _Node) -> bool:
    return "metadata" in node.attr and node.attr["metadata"].s.endswith(SOURCE_NAME.encode())


def _may_reorder(node: _Node) -> bool:
    return "deterministic" in node.attr and node.attr["deterministic"].s == b"false"


def _is_handle(node: _Node) -> bool:
    """Whether it refers to state that the graph cannot show, such as shuffle's source of seeds."""
    return node.op == "Const" and node.attr["dtype"].type == tf.resource.as_datatype_enum


def _attributes(node: _Node) -> dict[str, _Attribute]:
    return {name: node.attr[name] for name in sorted(node.attr) if name not in _IGNORED_ATTRIBUTES}


def _function_names(value: _Attribute) -> list[str]:
    return [function.name for function in (value.func, *value.list.func) if function.name]


def _settings(node: _Node, function_numbers: dict[str, int]) -> dict[str, bytes | list[int]]:
    settings: dict[str, bytes | list[int]] = {}
    if _is_handle(node):
        return settings  # Its name is generated.
    for name, value in _attributes(node).items():
        describes_values = value.type or value.list.type or value.HasField("shape") or value.list.shape
        if functions := _function_names(value):
            settings[name] = [function_numbers[function] for function in functions]
        elif not (describes_values and _kind(node) in _MOVING):
            settings[name] = value.SerializeToString(deterministic=True)
    return settings
