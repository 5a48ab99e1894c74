"""Writing an ONNX graph as arithmetic on its values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSETS = {"": 17, "ai.onnx.ml": 2}  # onnxruntime has run these since 1.12.
_IR_VERSION = 8


@dataclass(frozen=True)
class Value:
    """A tensor of the graph."""

    graph: "Graph"
    name: str

    def __add__(self, other: Any) -> "Value":
        return self.graph.op("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.op("Sub", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.op("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.graph.op("Div", self, other)

    def __floordiv__(self, other: Any) -> "Value":
        return self.graph.op("Floor", self / other)

    def __mod__(self, other: Any) -> "Value":
        return self - self // other * other

    def cast(self, dtype: type) -> "Value":
        """The same as another type."""
        return self.graph.op("Cast", self, to=_type_of(dtype))


@dataclass
class Graph:
    """A graph being written. Its own names start with `prefix`, as none of the user's does."""

    prefix: str
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)

    def input(self, name: str, dtype: type, *width: int) -> Value:
        """Add an input with one entry, or one vector, a row."""
        self.inputs.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *width]))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, *width: int) -> None:
        """Add an output likewise."""
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, _type_of(dtype), ["rows", *width]))

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        """Apply an operator. An operand that is no `Value` becomes a constant of NumPy's type."""
        names = [
            each.name if isinstance(each, Value) else self._constant(each) for each in operands
        ]
        result = f"{self.prefix}{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result], **attributes))
        return Value(self, result)

    def serialise(self, metadata: dict[str, str]) -> bytes:
        """The checked file."""
        graph = helper.make_graph(self.nodes, "steadfit", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="steadfit"
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()

    def _constant(self, values: Any) -> str:
        name = f"{self.prefix}{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def _type_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
