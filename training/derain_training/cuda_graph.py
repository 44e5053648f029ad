"""Training steps replayed as CUDA graphs."""

from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3  # eager steps, in which the optimizers create their state and cuDNN selects its kernels

Step = Callable[[list[Tensor]], dict[str, Tensor]]


class CudaGraphStep:
    """Records a step's kernels once and replays them: launching each from Python takes longer than it runs.

    The step must not read a tensor on the host, and whatever changes between steps must be in a tensor.
    """

    def __init__(self, step: Step) -> None:
        self._step, self._call_count = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, batch: list[Tensor]) -> dict[str, Tensor]:
        self._call_count += 1
        if self._call_count <= WARM_UP_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                losses = self._step(batch)
            torch.cuda.synchronize()
            return losses
        if self._call_count == WARM_UP_STEPS + 1:
            self._batch = [part.clone() for part in batch]
            # "thread_local" lets the loader's thread go on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._losses = self._step(self._batch)
        for recorded, part in zip(self._batch, batch, strict=True):
            recorded.copy_(part)
        self._graph.replay()
        return self._losses
