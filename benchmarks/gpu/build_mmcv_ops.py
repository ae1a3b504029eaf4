"""Give mmcv-lite the two CUDA ops that stock DINO calls, built from mmcv's source package."""

import shutil
import tarfile
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import mmcv
import torch
from torch.utils.cpp_extension import load_inline

NAME = "mmcv_dino_ops"
BINDINGS = """
using T = at::Tensor;
using In = const T&;
T ms_deform_attn_cuda_forward(In, In, In, In, In, int);
void ms_deform_attn_cuda_backward(In, In, In, In, In, In, T&, T&, T&, int);
void SigmoidFocalLossForwardCUDAKernelLauncher(T, T, T, T, float, float);
void SigmoidFocalLossBackwardCUDAKernelLauncher(T, T, T, T, float, float);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("ms_deform_attn_forward", &ms_deform_attn_cuda_forward);
  m.def("ms_deform_attn_backward", &ms_deform_attn_cuda_backward);
  m.def("sigmoid_focal_loss_forward", &SigmoidFocalLossForwardCUDAKernelLauncher);
  m.def("sigmoid_focal_loss_backward", &SigmoidFocalLossBackwardCUDAKernelLauncher);
}
"""
# mmcv passes the last arguments by name, and imports every other op without calling it.
EXTENSION = f"""
import {NAME}

def __getattr__(op):
    if op.startswith("__"):
        raise AttributeError(op)
    return lambda *args, **named: getattr({NAME}, op)(*args, *named.values())
"""


def build(source_package: Path, folder: Path) -> None:
    with tarfile.open(source_package) as archive:
        archive.extractall(folder, filter="data")
    sources = next(folder.glob("mmcv-*/mmcv/ops/csrc"))
    includes = [sources / part for part in ("common", "common/cuda", "pytorch/cuda")]
    # A toolkit that is only nvcc lacks the headers of the libraries that torch's wheel brings.
    includes += Path(torch.__file__).parents[1].glob("nvidia/*/include")
    load_inline(
        NAME,
        BINDINGS,
        [f'#include "{op}_cuda.cu"' for op in ("ms_deform_attn", "focal_loss")],
        extra_cuda_cflags=["-O3", "-DMMCV_WITH_CUDA"],
        extra_include_paths=list(map(str, includes)),
        build_directory=str(folder),
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("compiled", type=Path, help="gets a copy of mmcv that has the ops")
    args = parser.parse_args()
    shutil.copytree(Path(mmcv.__file__).parent, args.compiled / "mmcv", dirs_exist_ok=True)
    with TemporaryDirectory() as folder:
        build(next(args.bundle.glob("mmcv-*.tar.gz")), Path(folder))
        shutil.copy(Path(folder, f"{NAME}.so"), args.compiled)
    (args.compiled / "mmcv" / "_ext.py").write_text(EXTENSION)


if __name__ == "__main__":
    main()
