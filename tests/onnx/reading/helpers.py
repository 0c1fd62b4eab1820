"""Writing small ONNX files, and comparing what minigraph and onnxruntime make of them."""

import numpy as np
import onnx
import onnxruntime

import minigraph as mg


def write(path, text, opset=20, producer="", **initializers):
    """A graph in ONNX's own text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
    model.producer_name = producer
    for name, value in initializers.items():
        array = value if isinstance(value, np.ndarray) else np.float32(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def by_onnxruntime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)


def check(path, *cases, executor=None, tolerance=1e-5):
    """One loaded graph must serve every case, which is a dictionary of arrays by name."""
    model = mg.onnx.load(path)
    outputs = list(model.outputs.values())
    runner = executor(outputs) if executor else mg.Executor(outputs, backend="numpy")
    for case in cases:
        results = runner.run(feed_dict={model.inputs[name]: x for name, x in case.items()})
        for got, expected in zip(results, by_onnxruntime(path, case), strict=True):
            np.testing.assert_allclose(got.asnumpy(), expected, 0, tolerance, strict=True)
    return model


def arrays(*shapes):
    """A case for each shape of the input x."""
    return [{"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)} for shape in shapes]
