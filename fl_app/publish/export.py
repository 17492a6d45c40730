"""Writes a model as ONNX or as PyTorch's .pt2, either of which runs without Hedgerow."""

import io
import json
import logging
import os
import warnings
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from clients.training.plain import seeded
from fl_app.errors import InputError
from fl_app.publish.model import PublishedModel, load_model
from fl_app.runs.files import make_writable_folder, write_atomically
from strategies.plugins import describe

_AXES = ("examples", "height", "width")
_TOLERANCE = 1e-4


def export(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    best: bool = False,
    client: str | None = None,
) -> Path:
    """The ending of `out` chooses the format. `best` and `client` are as in `load_model`."""
    file = Path(out).expanduser()
    suffix = file.suffix.lower()
    if file.is_dir() or suffix not in (".onnx", ".pt2"):
        raise InputError(f"--out: {file} must be the name of an .onnx or a .pt2 file")
    model = load_model(folder, best=best, client=client)
    make_writable_folder(file.parent)
    notes = {"classes": json.dumps(model.classes), "inputs": json.dumps(model.inputs)}
    before = logging.root.manager.disable
    try:
        # The exporters talk at length about their own passes, also when all goes well.
        logging.disable(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()), seeded(0):
            if suffix == ".onnx":
                content = _onnx(_traced(model), notes, model.task.answers_name)
            else:
                content = _pt2(_traced(model), notes)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        cure = "hedgerow.load_model runs any"
        if suffix == ".onnx":
            cure = f".pt2 takes more kinds of model, and {cure}"
        raise InputError(
            f"this model cannot be exported as {file.suffix} ({describe(cause):.200}). {cure}"
        ) from error
    finally:
        logging.disable(before)
    write_atomically(file, content)
    return file


def _traced(model: PublishedModel) -> ExportedProgram:
    steps = model.preprocessing
    free = dict.fromkeys(steps.free_axes, Dim.DYNAMIC)
    example = steps.example(2)
    # A model may cache tensors in its first pass. These must be real ones, not the tracer's.
    model(example)
    program = torch.export.export(model, (example,), dynamic_shapes=(free,))
    for other in map(steps.example, (1, 3)):
        if not torch.allclose(program.module()(other), model(other), rtol=0, atol=_TOLERANCE):
            raise ValueError("its answers vary, or depend on Python code that cannot be traced")
    return program


def _pt2(program: ExportedProgram, notes: dict[str, str]) -> bytes:
    for node in program.graph.nodes:  # these would tell the recipient this machine's paths
        node.meta.pop("stack_trace", None)
    torch.export.save(program, content := io.BytesIO(), extra_files=notes)
    return content.getvalue()


def _onnx(program: ExportedProgram, notes: dict[str, str], output_name: str) -> bytes:
    converted = torch.onnx.export(
        program, input_names=["inputs"], output_names=[output_name], dynamo=True, verbose=False
    )
    assert converted
    proto = converted.model_proto
    _name_free_axes(proto.graph)
    for node in proto.graph.node:
        node.ClearField("metadata_props")
    for key, value in notes.items():
        proto.metadata_props.add(key=key, value=value)
    return proto.SerializeToString()


def _name_free_axes(graph: Any) -> None:
    """Replace the tracer's names, such as `s0`. PyTorch 2.6 has no `rename_axes` to do it."""
    axes = zip(graph.input[0].type.tensor_type.shape.dim, _AXES, strict=False)
    names = {axis.dim_param: name for axis, name in axes if axis.dim_param}
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in names:
                axis.dim_param = names[axis.dim_param]
