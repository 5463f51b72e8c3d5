"""Small ONNX models from their text, and their imports against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import presk


def saved(path, text, opset=18, weights=None, **saving):
    """`weights` has the shapes of initializers, which are drawn, or their arrays."""
    imports = f'<ir_version: 10, opset_import: ["" : {opset}, "my" : 1]>'
    model, draws = onnx.parser.parse_model(f"{imports}\n{text}"), np.random.default_rng(0)
    for name, own in (weights or {}).items():
        array = draws.standard_normal(own, np.float32) if isinstance(own, tuple) else own
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path, **saving)
    return path


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def agreeing(path, *examples, **options):
    """The import, tried on each tuple of inputs."""
    program, params = presk.from_onnx(path, **{"check": False} | options)
    forward = program.compile("forward", realize="f32", backend="kernel")
    session = onnxruntime.InferenceSession(path)
    for inputs in examples:
        named = {x.name: array for x, array in zip(session.get_inputs(), inputs, strict=True)}
        ours = forward(params, *inputs)
        ours = ours if isinstance(ours, tuple) else [ours]
        for a, b in zip(ours, session.run(None, named), strict=True):
            # Both round in f32, in different orders.
            close = 1e-5 * np.abs(b.astype(float)).max(initial=1)
            np.testing.assert_allclose(a + 0.0, b + 0.0, 0, close)
            assert a.shape == b.shape
    return program, params
