#!/usr/bin/env bash
# With no network: run the GPU tests and comparisons from the bundle that bundle.sh made.
# Usage: run.sh [RESULTS_FOLDER [PART...]]. With no GPU it rehearses on the CPU, at tiny sizes.
set -euo pipefail
cd "$(dirname "$0")/../.."
all=(users tests inference training options op)
results=${1:-work_dirs/gpu}
parts=("${@:2}")
((${#parts[@]})) || parts=("${all[@]}")
for part in "${parts[@]}"; do
    if [[ " ${all[*]} " != *" $part "* ]]; then
        echo "There is no part '$part'. The parts are: ${all[*]}." >&2
        exit 2
    fi
done
mkdir -p "$results"
source benchmarks/gpu/environment.sh
has_gpu=$(python3 -c "import torch; print(str(torch.cuda.is_available()).lower())")
failed=0

# Usage: step MOST_SECONDS PYTHON'S_ARGUMENTS. One that fails or overruns does not stop the next.
step() {
    local start=$SECONDS limit=$(($1 < deadline - SECONDS ? $1 : deadline - SECONDS)) status=124
    echo "== ${*:2}" | tee -a "$log"
    if ((limit > 0)); then
        status=0
        timeout --kill-after 5 $limit python3 -W ignore "${@:2}" 2>&1 | tee -a "$log" || status=$?
    fi
    echo "== exit $status after $((SECONDS - start)) s" | tee -a "$log"
    ((status == 0)) || failed=1
}

# The same, with the two CUDA ops that stock DINO calls. They are built at the first use.
with_mmcv() {
    if $has_gpu && [[ ! -e $site/compiled/mmcv/_ext.py ]]; then
        step 240 benchmarks/gpu/build_mmcv_ops.py build/gpu-bundle "$site/compiled"
        [[ -e $site/compiled/mmcv/_ext.py ]] || return 0  # stock would be timed on our op
    fi
    PYTHONPATH=$site/compiled:$PYTHONPATH step "$@"
}

# What a rehearsal leaves out: it needs a GPU, or repeats another step with other options.
on_gpu() { if $has_gpu; then "$@"; fi; }

part_users() {
    # This goes first, so that the epoch is not charged with Triton's first builds.
    on_gpu step 90 $train float32
    with_mmcv 400 benchmarks/gpu/mim_train.py
}

part_tests() {
    local pytest=(-m pytest -q -rfE --tb=short --show-capture=no -W ignore)
    if $has_gpu; then pytest+=(--numprocesses 8); fi
    # On mmcv-lite, so that the stand-in's ops run.
    OMP_NUM_THREADS=2 step 300 "${pytest[@]}" -m gpu
    OMP_NUM_THREADS=2 on_gpu with_mmcv 90 "${pytest[@]}" -m gpu tests/ops tests/mmcv_ext \
        -k "mmcv-cuda or compiled and (focal_loss or deformable_attention)"
    # These take the GPU wherever there is one.
    OMP_NUM_THREADS=2 on_gpu step 150 "${pytest[@]}" -m "not gpu" tests/export tests/inference
}

part_inference() {
    with_mmcv 120 benchmarks/gpu/graph_inference.py float32 tf32
    if $has_gpu; then
        step 150 benchmarks/realtime.py dfine-s --device cuda --steps 50
    else
        step 150 benchmarks/realtime.py dfine-n --steps 1 --training-steps 0
    fi
    on_gpu with_mmcv 120 benchmarks/gpu/graph_inference.py float16 bfloat16
}

part_training() {
    step 90 $train tf32 --profile
    on_gpu step 90 $train float16 --profile
    on_gpu step 90 $train float16 --pad 128 --profile
    on_gpu with_mmcv 90 $train tf32 --stock
    on_gpu step 90 $train bfloat16 --pad 128
    on_gpu step 90 $train tf32 --pad 128
    on_gpu step 90 $train bfloat16
    with_mmcv 90 $train tf32 --pad 128 --stock
    on_gpu with_mmcv 90 $train float16 --pad 128 --stock
}

part_options() {
    on_gpu step 200 $train bfloat16 --pad 128 --compile
    on_gpu step 90 $train bfloat16 --pad 128 --images 8
}

part_op() {
    with_mmcv 90 benchmarks/gpu/op_launch.py
    on_gpu with_mmcv 150 benchmarks/attention_op.py
}

train=benchmarks/gpu/training_step.py
for part in "${parts[@]}"; do
    log=$results/$part.log deadline=$((SECONDS + 540))
    : >"$log"
    "part_$part"
done
exit $failed
