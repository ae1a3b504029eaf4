"""The cache of graphs against eager `predict`. On a CPU a tape of operators stands in for CUDA."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mmdino.apis.detect.cuda_graphs import CudaGraphs, Replay
from mmdino.compat.host_traffic import NoHostTraffic, tensors_in
from mmdino.errors import InputError
from mmdino.models.backbones import convolution
from mmdino.models.detectors import DINO
from mmdino.ops import layout
from mmdino.utils.fixed_weights import fixed_weights
from mmdino.utils.runtime import holding_uploads, upload
from tests.support import build, make_batch, narrow_dino, scramble, small_dense, small_realtime

MODELS = {
    "DINO": narrow_dino,
    "DETR": partial(small_dense, "detr", type="mmdino.DETR"),
    "DFINE": small_realtime,
}
PADDED = (64, 96), (50, 70)


class Tape(TorchDispatchMode):
    """Like a graph, it runs no Python again, and every operator writes where it first wrote."""

    def __init__(self, network, example):
        super().__init__()
        self.network, self.images, self.calls = network, torch.zeros_like(example), []
        with self:
            self.predictions = network(self.images)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = partial(op, *args, **(kwargs or {}))
        self.calls.append((call, result := call()))
        return result

    def __call__(self, images):
        self.images.copy_(images)
        for call, result in self.calls:
            for first, now in zip(tensors_in(result), tensors_in(call()), strict=True):
                if first.data_ptr() != now.data_ptr():
                    first.copy_(now)
        return self.predictions.map(torch.clone)

    def outside_tensors(self):
        """The addresses of those that it reads and did not make."""
        made, read = {self.images.untyped_storage().data_ptr()}, set()
        for call, result in self.calls:
            read |= {x.untyped_storage().data_ptr() for x in tensors_in(call.args)} - made
            made |= {x.untyped_storage().data_ptr() for x in tensors_in(result)}
        return read


def make(kind="DINO", device="cpu", **edits):
    return scramble(build(MODELS[kind](**edits))).to(device).eval()


def graphs_of(model, **options):
    on_gpu = next(model.parameters()).is_cuda
    return CudaGraphs(model, **{"capture": Replay if on_gpu else Tape} | options)


def batch_for(model, sizes, seed=0):
    images, samples = make_batch(sizes, [0] * len(sizes), next(model.parameters()).device, seed)
    for sample in samples:
        sample.set_metainfo({"scale_factor": (0.5 + seed, 0.4)})
    return images, samples


def detections(predict, batch):
    samples = predict(batch[0], copy.deepcopy(batch[1]))
    return [dict(sample.pred_instances.items()) for sample in samples]


def assert_as_eager(graphs, sizes, seed=0):
    batch = batch_for(graphs.model, sizes, seed)
    with fixed_weights({}):
        expected = detections(graphs.model.predict, batch)
    torch.testing.assert_close(detections(graphs.predict, batch), expected)
    return expected


def runs_python(graphs, width):
    """How many times the network's Python ran for a batch of this width."""
    calls, batch = [], batch_for(graphs.model, [(64, width)])
    with graphs.model.bbox_head.register_forward_hook(lambda *_: calls.append(1)):
        graphs.predict(*batch)
    return len(calls)


@pytest.mark.parametrize("kind", MODELS)
def test_replays_give_the_eager_detections_of_new_images(kind, device):
    graphs = graphs_of(make(kind, device))
    for seed in range(3):
        # The last two have one batch shape.
        for sizes in (PADDED[:1], PADDED, PADDED[::-1]):
            assert_as_eager(graphs, sizes, seed)
    assert len(graphs) == 3 and runs_python(graphs, 96) == 0


def test_nms_and_the_threshold_follow_each_images_scores(device):
    model = make(device=device, test_cfg__nms={"iou_threshold": 0.3})
    scores = detections(torch.no_grad()(model.predict), batch_for(model, PADDED))[0]["scores"]
    model.bbox_head.detection.score_thr = scores.median().item()
    graphs = graphs_of(model)
    counts = {len(assert_as_eager(graphs, PADDED, seed)[0]["scores"]) for seed in range(2, 8)}
    assert len(graphs) == 1 and len(counts) > 1


def test_a_shape_is_captured_when_it_recurs_and_the_least_recently_used_goes(device):
    graphs = graphs_of(make(device=device), limit=2)
    eager, captured, replayed = 1, 3, 0
    for width, expected in [
        *((64, eager), (64, captured), (64, replayed)),
        *((72, eager), (72, captured), (64, replayed)),
        *((80, eager), (80, captured), (64, replayed), (80, replayed), (72, eager)),
    ]:
        assert runs_python(graphs, width) == expected
    assert len(graphs) == 2


def test_a_round_of_more_shapes_than_it_can_keep_captures_none():
    graphs = graphs_of(make(), limit=2)
    assert [runs_python(graphs, width) for width in (64, 72, 80) * 2] == [1] * 6


def test_another_precision_has_another_graph(monkeypatch):
    graphs = graphs_of(make())
    assert [runs_python(graphs, 64) for _ in range(3)] == [1, 3, 0]
    monkeypatch.setattr("mmdino.apis.detect.cuda_graphs.products_use_tf32", lambda: True)
    assert runs_python(graphs, 64) == 1


def _failing(network, example):
    raise RuntimeError("out of memory")


def _stale(network, example):
    return lambda images: network(torch.zeros_like(images))


@pytest.mark.parametrize(("capture", "said"), [(_failing, "out of memory"), (_stale, "not close")])
def test_a_bad_graph_is_logged_once_and_its_shape_stays_eager(capture, said, caplog):
    graphs = graphs_of(make(), capture=capture)
    for seed in range(5):
        assert_as_eager(graphs, PADDED, seed)
    (record,) = (record for record in caplog.records if record.name == "mmdino")
    assert said in record.getMessage() and "(2, 3, 64, 96)" in record.getMessage()
    assert len(graphs) == 0


@pytest.mark.parametrize(
    "traffic", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.new_tensor([1, 2])]
)
def test_a_part_that_needs_the_host_is_never_captured(traffic, device, caplog):
    def hook(module, inputs):
        traffic(inputs[0].tokens)

    graphs = graphs_of(make(device=device), capture=lambda *_: pytest.fail("captured"))
    graphs.model.encoder.register_forward_pre_hook(hook)
    for seed in range(3):
        assert_as_eager(graphs, PADDED, seed)
    assert "the host" in caplog.text


@pytest.mark.parametrize(
    "copying",
    [
        lambda x: upload([1, 2], torch.int32, x.device),
        lambda x: torch.ones(2).to(x.device),
        lambda x: x[0].copy_(torch.ones(())),
        lambda x: x[torch.arange(1)],
    ],
)
def test_a_copy_to_a_device_is_noticed(copying):
    with NoHostTraffic():
        x = torch.ones(2, device="meta") * torch.ones(())
        with pytest.raises(RuntimeError, match="copies between"):
            copying(x)


@pytest.mark.parametrize("kind", MODELS)
def test_off_the_cpu_a_second_pass_needs_no_host(kind, monkeypatch):
    monkeypatch.setattr(convolution, "_is_gpu", lambda x: True)
    model = make(kind, "meta")
    run = partial(model.run, batch_for(model, PADDED)[0], PADDED, None, False)
    with fixed_weights({}):
        with holding_uploads({}):
            run()
            with NoHostTraffic():
                run()
        with NoHostTraffic(), pytest.raises(RuntimeError, match="copies between"):
            run()


@pytest.mark.parametrize("kind", MODELS)
def test_a_graph_reads_no_tensor_that_a_cache_may_drop(kind):
    reads = []

    def capture(network, example):
        first = Tape(network, example)
        layout._cached.cache_clear()
        reads.extend(tape.outside_tensors() for tape in (first, Tape(network, example)))
        return first

    graphs = graphs_of(make(kind), capture=capture)
    for _ in range(2):
        graphs.predict(*batch_for(graphs.model, PADDED))
    assert reads[0] == reads[1] and len(reads[0]) > 50


def test_threads_share_the_graphs(device):
    graphs = graphs_of(make(device=device), limit=2)
    batches = [batch_for(graphs.model, [(64, 64 + 8 * (n // 4 % 3))], n) for n in range(24)]
    with fixed_weights({}):
        expected = [detections(graphs.model.predict, batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(partial(detections, graphs.predict), batches))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)
    assert len(graphs) == 2


def test_a_graph_from_inference_mode_serves_outside_it(device):
    graphs = graphs_of(make(device=device))
    with torch.inference_mode():
        for seed in range(2):
            assert_as_eager(graphs, PADDED, seed)
    assert_as_eager(graphs, PADDED, 2)
    assert len(graphs) == 1


def test_a_copy_starts_empty_and_dropping_the_cache_frees_it_at_once(device):
    graphs = graphs_of(make(device=device))
    for _ in range(2):
        runs_python(graphs, 64)
    twin, alive = copy.deepcopy(graphs), weakref.ref(graphs)
    assert (len(graphs), len(twin)) == (1, 0) and twin.model is not graphs.model
    gc.disable()
    try:
        del graphs
        assert alive() is None
    finally:
        gc.enable()


def test_what_no_graph_can_serve_is_refused():
    class Own(DINO):
        def predict(self, *arguments):
            return super().predict(*arguments)[:1]

    with pytest.raises(InputError, match="need an NVIDIA GPU, but the model is on cpu"):
        CudaGraphs(make())
    with pytest.raises(InputError, match="skip Own's own `predict`"):
        graphs_of(build(narrow_dino(), Own))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", MODELS)
def test_a_graph_outlives_other_graphs_and_all_that_was_freed(kind, dtype):
    graphs = graphs_of(make(kind, "cuda"), limit=2)
    for width in range(104, 136, 8):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            for sizes in (PADDED, PADDED, [(64, width)], [(64, width)]):
                assert_as_eager(graphs, sizes, seed=width)
        assert len(graphs) == 2
        layout._cached.cache_clear()
        torch.cuda.empty_cache()
        spoilt = [torch.full((128 << n % 16,), torch.nan, device="cuda") for n in range(320)]
        spoilt += [torch.full((32,), -1).pin_memory() for _ in range(32)]


@pytest.mark.gpu
def test_callers_on_their_own_streams_do_not_mix_their_images():
    graphs = graphs_of(make(device="cuda"))
    expected = [assert_as_eager(graphs, PADDED, seed) for seed in range(8)]
    batches, found = [batch_for(graphs.model, PADDED, seed) for seed in range(8)], []
    torch.cuda.synchronize()
    for batch in batches:
        with torch.cuda.stream(torch.cuda.Stream()):
            found.append(detections(graphs.predict, batch))
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected)


@pytest.mark.gpu
def test_an_error_in_a_capture_leaves_the_card_usable(caplog):
    def fail(*_):
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("not in a capture")

    graphs = graphs_of(make(device="cuda"))
    with graphs.model.bbox_head.register_forward_hook(fail):
        for seed in range(3):
            assert_as_eager(graphs, PADDED, seed)
    assert "not in a capture" in caplog.text
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert [runs_python(graphs, 64) for _ in range(3)] == [1, 3, 0]
