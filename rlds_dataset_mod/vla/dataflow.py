"""Follows values through a traced TensorFlow function, to learn what each result depends on."""

from __future__ import annotations

import functools
import graphlib
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import tensorflow as tf

if TYPE_CHECKING:
    from tensorflow.core.framework.function_pb2 import FunctionDef
    from tensorflow.core.framework.node_def_pb2 import NodeDef
    from tensorflow.types.experimental import ConcreteFunction

# These hand strings on without looking inside them.
_MOVING = re.compile(
    "Identity|StridedSlice|Slice|GatherV2|GatherNd|ConcatV2|Pack|Unpack|Split|SplitV|Reshape|Squeeze|"
    "ExpandDims|Transpose|Tile|BroadcastTo|Fill|ReverseV2|Roll|Select|SelectV2|RandomShuffle|EnsureShape|"
    "StopGradient|TensorList.*|Optional.*"
)
_MEASURING = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike"}
_RANDOM = re.compile("(?!Stateless).*(Random|Multinomial|TruncatedNormal|Distorted|Rng|Timestamp)")
_READING_OUTSIDE = re.compile("ReadFile|MatchingFiles|ImmutableConst|Restore|.*(PyFunc|Dataset)")
# These run even if no result depends on them.
_ALWAYS_RUN = re.compile("Assert|.*PyFunc.*")
# Names that TensorFlow generates, and what follows from the other attributes.
_GENERATED = {"token", "shared_name", "metadata", "_output_shapes", "_class", "_gradient_op_type"}


@dataclass(frozen=True)
class Flow:
    """What is known of one tensor."""

    inputs: frozenset[str] = frozenset()  # The keys of those that it depends on.
    encoded: frozenset[str] = frozenset()  # Those whose tokens it may hold, each for an encoded frame.
    arrays: frozenset[str] = frozenset()  # The same, where a token stands for an array of pixels.
    reads: frozenset[tuple[str, str]] = frozenset()  # A key, and an operation that took its token for pixels.
    varies: bool = False  # Whether another call may give another value.
    reads_outside: bool = False  # Whether that may be because a file, a table or Python's state has changed.

    def __or__(self, other: Flow) -> Flow:
        return Flow(
            self.inputs | other.inputs,
            self.encoded | other.encoded,
            self.arrays | other.arrays,
            self.reads | other.reads,
            self.varies or other.varies,
            self.reads_outside or other.reads_outside,
        )


def merged(flows: Sequence[Flow]) -> Flow:
    return functools.reduce(Flow.__or__, flows, Flow())


def with_fixed_arguments(function: ConcreteFunction, fixed: Sequence[tf.Tensor | None]) -> ConcreteFunction:
    """`function`, taking only the arguments that are None in `fixed`. Each argument adds to a call's time."""

    def call(*given: tf.Tensor) -> object:
        rest = iter(given)
        return function(*(next(rest) if value is None else value for value in fixed))

    specs, _ = function.structured_input_signature
    free = (spec for spec, value in zip(specs, fixed, strict=True) if value is None)
    return tf.function(call, autograph=False).get_concrete_function(*free)


class Dataflow:
    """`arguments` describes those of `function`, in order. `results` is in the order of its flat results."""

    def __init__(self, function: ConcreteFunction, arguments: Sequence[Flow]) -> None:
        self._function = function
        library = function.graph.as_graph_def().library.function
        self._library = {definition.signature.name: definition for definition in library}
        self._side_effects: list[Flow] = []
        # A table or a variable can change without the graph showing it.
        outside = Flow(varies=True, reads_outside=True)
        captured = [outside if value.dtype == tf.resource else Flow() for value in function.captured_inputs]
        self.results = self._call(function.function_def, [*arguments, *captured])
        self.whole = merged([*self.results, *self._side_effects])

    def digest(self) -> str:
        """Equal in every process for the same operations and constants."""
        constants = (value for value in self._function.captured_inputs if value.dtype != tf.resource)
        stored = [tf.io.serialize_tensor(value).numpy() for value in constants]
        return _hash([self._digest(self._function.function_def), stored])

    def _digest(self, function: FunctionDef) -> str:
        def setting(node: NodeDef, name: str) -> object:
            value = node.attr[name]
            called = [self._library[one.name] for one in (value.func, *value.list.func) if one.name]
            return list(map(self._digest, called)) or value.SerializeToString(deterministic=True)

        # Values are named by their content, since TensorFlow numbers some names anew in each trace.
        names = {argument.name: str(place) for place, argument in enumerate(function.signature.input_arg)}

        def renamed(reference: str) -> tuple[str, str]:
            name, _, output = reference.partition(":")
            return names[name], output

        for node in _in_order(function):
            settings = [(name, setting(node, name)) for name in sorted(set(node.attr) - _GENERATED)]
            names[node.name] = _hash([node.op, settings, list(map(renamed, _data_inputs(node)))])
        results = [renamed(function.ret[result.name]) for result in function.signature.output_arg]
        return _hash([results, sorted(names.values())])

    def _call(self, function: FunctionDef, arguments: Sequence[Flow]) -> list[Flow]:
        names = (argument.name for argument in function.signature.input_arg)
        flows: dict[str, Flow | list[Flow]] = dict(zip(names, arguments, strict=True))

        def flow_of(reference: str) -> Flow:
            outputs = flows[reference.partition(":")[0]]
            return outputs if isinstance(outputs, Flow) else outputs[int(reference.rpartition(":")[2])]

        for node in _in_order(function):
            flows[node.name] = self._outputs(node, list(map(flow_of, _data_inputs(node))))
        return [flow_of(function.ret[result.name]) for result in function.signature.output_arg]

    def _outputs(self, node: NodeDef, inputs: list[Flow]) -> Flow | list[Flow]:
        """One flow for each output of `node`, or one for them all."""

        def call(attribute: str, arguments: list[Flow]) -> list[Flow]:
            return self._call(self._library[node.attr[attribute].func.name], arguments)

        kind = re.sub("^State(less|ful)", "", node.op)
        if kind == "IdentityN":
            return inputs
        if kind == "PartitionedCall":
            return call("f", inputs)
        if kind in ("If", "Case"):
            branches = (
                node.attr["branches"].list.func
                if kind == "Case"
                else [node.attr[name].func for name in ("then_branch", "else_branch")]
            )
            results = (self._call(self._library[branch.name], inputs[1:]) for branch in branches)
            return [merged([inputs[0], *choices]) for choices in zip(*results, strict=True)]
        if kind == "While":
            while True:
                (condition,) = call("cond", inputs)
                after = [a | b | condition for a, b in zip(inputs, call("body", inputs), strict=True)]
                if after == inputs:
                    return after
                inputs = after
        flow = _through(node, merged(inputs))
        if _ALWAYS_RUN.fullmatch(node.op):
            self._side_effects.append(flow)
        return flow


def _through(node: NodeDef, flow: Flow) -> Flow:
    calls_unread_code = any(value.func.name or value.list.func for value in node.attr.values())
    reads_outside = flow.reads_outside or calls_unread_code or bool(_READING_OUTSIDE.match(node.op))
    varies = flow.varies or reads_outside or bool(_RANDOM.match(node.op))
    encoded = flow.encoded if _MOVING.fullmatch(node.op) else frozenset()
    # An axis counted from the end is one of the picture's in an array, but that of time among tokens.
    slices_time = node.op == "StridedSlice" and not node.attr["ellipsis_mask"].i
    arrays = flow.arrays if node.op == "Identity" or slices_time else frozenset()
    read = (flow.encoded - encoded) | (flow.arrays - arrays)
    if node.op in _MEASURING:
        read -= flow.encoded
    return Flow(
        flow.inputs, encoded, arrays, flow.reads | {(key, node.op) for key in read}, varies, reads_outside
    )


def _data_inputs(node: NodeDef) -> list[str]:
    return [reference for reference in node.input if not reference.startswith("^")]


def _in_order(function: FunctionDef) -> list[NodeDef]:
    nodes = {node.name: node for node in function.node_def}
    before = {name: [one.partition(":")[0] for one in _data_inputs(node)] for name, node in nodes.items()}
    return [nodes[name] for name in graphlib.TopologicalSorter(before).static_order() if name in nodes]


def _hash(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
