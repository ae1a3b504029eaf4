"""Inference that replays a network's kernels, which Python launches more slowly than they run.

No GPU has run this yet. Only the network is captured. NMS, the threshold and the scaling to each
original image stay eager, and are launched while the graph runs.
"""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from mmdino.compat.host_traffic import NoHostTraffic
from mmdino.errors import InputError
from mmdino.models.backbones.tf32 import convolutions_use_tf32, products_use_tf32
from mmdino.models.detectors.base import Samples, SetDetector, image_sizes
from mmdino.records import Predictions
from mmdino.utils.fixed_weights import Store, fixed_weights
from mmdino.utils.runtime import autocast_like, holding_uploads

Network = Callable[[Tensor], Predictions]
Capture = Callable[[Network, Tensor], Network]
TOLERANCE = 1e-4
# A process has one capture at a time, and a device's graphs share their memory.
_LAUNCHING = threading.Lock()


@cache
def _shared_on(device: torch.device) -> tuple[Any, Any, WeakSet[Any]]:
    """The stream that captures, the end of the last replay, and the living graphs."""
    return torch.cuda.Stream(device), torch.cuda.Event(), WeakSet()


class Replay:
    """`network` as a CUDA graph, for images like `example`. It has run in this thread before."""

    def __init__(self, network: Network, example: Tensor) -> None:
        stream, self.finished, living = _shared_on(example.device)
        self.network = network  # which owns tensors that the graph reads
        self.images, self.graph = torch.zeros_like(example), torch.cuda.CUDAGraph()
        # The graphs of a stream share cuBLAS's workspace, which torch may free with any of them
        # (pytorch/pytorch#193402). Only captures use this stream, so it lies in their one pool.
        other = next(iter(living), None)
        pool = None if other is None else other.pool()
        capturing = torch.cuda.graph(self.graph, pool, stream, capture_error_mode="thread_local")
        with torch.cuda.stream(stream), capturing:  # which alone would not leave it after a failure
            self.predictions = network(self.images)
        living.add(self.graph)

    def __call__(self, images: Tensor) -> Predictions:
        stream = torch.cuda.current_stream(images.device)
        stream.wait_event(self.finished)
        self.images.copy_(images)
        self.graph.replay()
        predictions = self.predictions.map(torch.clone)  # any graph of the pool may overwrite them
        self.finished.record(stream)
        return predictions


class CudaGraphs:
    """`SetDetector.predict`, from a graph for each batch shape that recurs. Threads may share it.

    A shape is captured when it comes a second time, and its graph is checked against the eager
    result. If that or the capture fails, the shape stays eager and a warning is logged.

    Args:
        model: In eval mode. Nothing may change or move it from now on.
        limit: The most graphs kept, and the most other shapes remembered. The least recently used
            one goes first.
        capture: Turns a network and an example of its images into a function that replays it.
    """

    def __init__(self, model: SetDetector, limit: int = 16, capture: Capture = Replay) -> None:
        device = next(model.parameters()).device
        if capture is Replay and device.type != "cuda":
            raise InputError(f"CUDA graphs need an NVIDIA GPU, but the model is on {device}.")
        if type(model).predict is not SetDetector.predict:
            raise InputError(f"CUDA graphs would skip {type(model).__name__}'s own `predict`.")
        self.model, self.limit, self.capture = model, limit, capture
        self._derived: Store = {}
        self._seen: OrderedDict[Hashable, None] = OrderedDict()
        self._graphs: OrderedDict[Hashable, Network] = OrderedDict()
        self._refused: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._graphs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy captures its own."""
        return type(self), (self.model, self.limit, self.capture)

    def predict(self, inputs: Tensor, samples: Samples) -> Samples:
        """(B, 3, height, width) images, as the data preprocessor gives them."""
        sizes, autocasts = image_sizes(inputs, samples), torch.is_autocast_enabled()
        model = self.model  # a graph that referred to `self` would wait for the garbage collector

        def network(images: Tensor) -> Predictions:
            return model.run(images, sizes, None, all_layers=False).layers

        with (
            torch.inference_mode(False),  # or a later call could not fill a graph's input
            # Autocast frees its cached weights when it ends, so a graph must cast its own.
            torch.autocast("cuda", enabled=autocasts, cache_enabled=False),
            fixed_weights(self._derived),
        ):
            with _LAUNCHING:
                dtypes = inputs.dtype, autocast_like(inputs[:0]).dtype
                key = inputs.shape, *sizes, dtypes, products_use_tf32(), convolutions_use_tf32()
                predictions = self._run(key, network, inputs)
            found = model.detections_of(predictions, sizes, samples, rescale=True)
            return model.add_detections(found, samples)

    def _run(self, key: Hashable, network: Network, images: Tensor) -> Predictions:
        if key in self._graphs:
            self._graphs.move_to_end(key)
            return self._graphs[key](images)
        if key not in self._seen:
            if key not in self._refused:
                self._remember(self._seen, key, None)
            return network(images)
        del self._seen[key]
        network = partial(_with_uploads, {}, network)
        # This also does what happens only once: cuDNN's plans, Triton's builds and the uploads.
        expected = network(images)
        try:
            self._remember(self._graphs, key, self._proven(network, images, expected))
        except (RuntimeError, AssertionError) as error:
            self._refused.add(key)
            message = "Batches of %s run with no CUDA graph: %s"
            logging.getLogger("mmdino").warning(message, tuple(images.shape), str(error))
        return expected

    def _proven(self, network: Network, images: Tensor, expected: Predictions) -> Network:
        # A capture that CUDA aborts can leave torch's allocator and generator unusable, and a copy
        # from pinned memory is captured with no error, to go stale later.
        with NoHostTraffic():
            network(images)
        replay = self.capture(network, images)
        found = replay(images).tensors()
        torch.testing.assert_close(found, expected.tensors(), rtol=TOLERANCE, atol=TOLERANCE)
        return replay

    def _remember(self, recent: OrderedDict[Hashable, Any], key: Hashable, value: Any) -> None:
        recent[key] = value
        if len(recent) > self.limit:
            recent.popitem(last=False)


def _with_uploads(held: dict[Any, Tensor], network: Network, images: Tensor) -> Predictions:
    with holding_uploads(held):
        return network(images)
