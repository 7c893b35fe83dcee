"""The dtypes that formulas compute on, and the classes that an ops file may name."""

from typing import Literal, NamedTuple

Kind = Literal["bool", "int", "float"]


class Dtype(NamedTuple):
    kind: Kind
    # The enumerator of `opmill::Dtype` in include/opmill/dtype.h.
    cpp: str
    size: int
    differentiable: bool = False


DTYPES: dict[str, Dtype] = {
    "bool": Dtype("bool", "Bool", 1),
    "uint8": Dtype("int", "UInt8", 1),
    "int8": Dtype("int", "Int8", 1),
    "int16": Dtype("int", "Int16", 2),
    "int32": Dtype("int", "Int32", 4),
    "int64": Dtype("int", "Int64", 8),
    "uint16": Dtype("int", "UInt16", 2),
    "uint32": Dtype("int", "UInt32", 4),
    "float8_e4m3fn": Dtype("float", "Float8E4M3", 1),
    "float8_e5m2": Dtype("float", "Float8E5M2", 1),
    "float8_e8m0fnu": Dtype("float", "Float8E8M0", 1),
    "float16": Dtype("float", "Float16", 2, True),
    "bfloat16": Dtype("float", "BFloat16", 2, True),
    "float32": Dtype("float", "Float32", 4, True),
    "float64": Dtype("float", "Float64", 8, True),
}

FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.differentiable)

# Classes that stand for several dtypes. Each name in DTYPES is a class too.
FAMILIES: dict[str, Kind | None] = {
    "float": "float",
    "param": "float",
    "acc": "float",
    "index": "int",
    "any": None,
}
# Kernels see a tensor of this class as uint8, with two values to a byte.
FLOAT4 = "float4_e2m1fn_x2"
_MEMBERS = {
    "index": ("int32", "int64"),
    **dict.fromkeys(("float", "param", "acc"), FLOATS),
}


def members(name: str) -> tuple[str, ...]:
    """The dtypes of a class, which may be a choice as `int8 | float`. `any` has none."""
    found = (d for part in parts(name) for d in _MEMBERS.get(part, [part]))
    return tuple(dict.fromkeys(d for d in found if d in DTYPES))


def parts(name: str) -> list[str]:
    return name.split(" | ")


class FloatLimits(NamedTuple):
    """As `torch.finfo`."""

    max: float
    eps: float
    tiny: float

    @property
    def min(self) -> float:
        # A format that holds only an exponent has no sign.
        return self.tiny if self.eps == 1 else -self.max


FLOAT_LIMITS = {
    FLOAT4: FloatLimits(6.0, 0.5, 1.0),
    "float8_e4m3fn": FloatLimits(448.0, 2.0**-3, 2.0**-6),
    "float8_e5m2": FloatLimits(57344.0, 2.0**-2, 2.0**-14),
    "float8_e8m0fnu": FloatLimits(2.0**127, 1.0, 2.0**-127),
    "float16": FloatLimits(65504.0, 2.0**-10, 2.0**-14),
    "bfloat16": FloatLimits((2 - 2.0**-7) * 2.0**127, 2.0**-7, 2.0**-126),
    "float32": FloatLimits((2 - 2.0**-23) * 2.0**127, 2.0**-23, 2.0**-126),
    "float64": FloatLimits((2 - 2.0**-52) * 2.0**1023, 2.0**-52, 2.0**-1022),
}


def integer_limits(name: str) -> tuple[int, int]:
    count = 2 ** (8 * DTYPES[name].size)
    return (0, count - 1) if name.startswith("u") else (-count // 2, count // 2 - 1)
