"""An ONNX file and its tensors, which may lie in other files beside it."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

from minigraph.graph.dtypes import Array, Dtype, as_dtype
from minigraph.graph.errors import CheckpointError, DtypeError

DTYPES = {1: "float32", 6: "int32", 7: "int64", 9: "bool", 10: "float16", 11: "float64", 16: "bfloat16"}


def dtype_of(code: int) -> Dtype:
    from onnx import TensorProto

    if code not in DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise DtypeError(f"minigraph does not support the dtype {name}, only {', '.join(DTYPES.values())}")
    return as_dtype(DTYPES[code])


def code_of(dtype: Dtype) -> int:
    return next(code for code, name in DTYPES.items() if name == dtype.name)


def read_model(path: Path) -> Any:
    """The ModelProto, without its external data."""
    try:
        import onnx
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    except ImportError as error:
        hint = 'load needs the onnx package: run `pip install ".[onnx]"` in a clone of minigraph'
        raise ImportError(hint) from error

    model = onnx.ModelProto()
    try:
        if path.stat().st_size >= 2**31:
            raise CheckpointError("this is not an ONNX model, which has less than 2 GiB apart from its external data")
        model.ParseFromString(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"cannot read the file: {error.strerror}") from None
    except DecodeError:
        raise CheckpointError("this is not an ONNX model, or it is cut short") from None
    if not (model.ir_version and model.graph.output and model.opset_import):  # almost any prefix of a file parses
        raise CheckpointError("this is not an ONNX model, or it is cut short: it lacks a version, outputs or an opset")
    return model


def read_tensor(tensor: Any, model_path: Path) -> Array:
    import onnx

    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise CheckpointError(f"the tensor {tensor.name!r} has the shape {shape}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        data = _external_bytes(tensor, model_path, math.prod(shape) * dtype.itemsize)
        tensor = onnx.TensorProto(name=tensor.name, dims=shape, data_type=tensor.data_type, raw_data=data)
    try:
        array: Array = onnx.numpy_helper.to_array(tensor)
    except ValueError:
        raise CheckpointError(f"the data of the tensor {tensor.name!r} does not fit its shape {shape}") from None
    return array.view(dtype) if array.dtype.names else array.astype(dtype, copy=False)  # older bfloat16 is a record


def _external_bytes(tensor: Any, model_path: Path, needed: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset, length = entries.get("location", ""), entries.get("offset", "0"), entries.get("length")
    subject = f"the external data of {tensor.name!r}, {location!r},"
    if not offset.isdecimal() or length not in (None, str(needed)):
        raise CheckpointError(f"{subject} has offset {offset!r} and length {length!r}, but {needed} bytes are needed")
    path = _beside(model_path, location)
    if path is None:
        raise CheckpointError(f"{subject} leads out of the model's folder")
    try:
        if not path.is_file():
            raise CheckpointError(f"{subject} is missing: it must be a file in the model's folder")
        if (size := path.stat().st_size) < int(offset) + needed:
            raise CheckpointError(f"{subject} is cut short: it has {size} of {int(offset) + needed} bytes")
        with path.open("rb") as file:
            file.seek(int(offset))
            return file.read(needed)
    except OSError as error:
        raise CheckpointError(f"{subject} cannot be read: {error.strerror}") from None


def _beside(model_path: Path, location: str) -> Path | None:
    """The file that a location names, or None if that is one that a model has no business reading."""
    written = PureWindowsPath(location)  # which knows both kinds of slash, and drives
    if written.anchor or ".." in written.parts:
        return None
    target = (model_path.parent / location).resolve()
    # A cache such as Hugging Face's makes the model and its data links into one folder of blobs.
    is_allowed = target.is_relative_to(model_path.parent.resolve()) or target.parent == model_path.resolve().parent
    return target if is_allowed else None
