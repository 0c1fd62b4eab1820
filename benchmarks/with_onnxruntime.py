"""A row that is an ONNX file in onnxruntime, with all of its graph optimizations."""

import numpy as np
import onnxruntime

from benchmarks.machine import cores
from benchmarks.problems import Problem
from benchmarks.workloads import Arrays, Workload


def version(engine: str, device: str) -> str:
    return f"onnxruntime {onnxruntime.__version__}"


class Step:
    def __init__(self, engine: str, device: str, workload: Workload, problem: Problem) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        self.model = onnxruntime.InferenceSession(problem.file, options, providers=["CPUExecutionProvider"])
        self.feeds = problem.feeds

    def run(self) -> list[np.ndarray]:
        return self.model.run(None, self.feeds)

    def outputs(self) -> Arrays:
        return dict(zip((output.name for output in self.model.get_outputs()), self.run()))
