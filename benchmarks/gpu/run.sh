#!/usr/bin/env bash
# With no network: run the GPU tests and comparisons from the bundle that bundle.sh made.
# Usage: run.sh [RESULTS_FOLDER]. With no GPU it rehearses on the CPU, at small sizes.
set -euo pipefail
cd "$(dirname "$0")/../.."
results=${1:-work_dirs/gpu}
mkdir -p "$results"
source benchmarks/gpu/environment.sh

if python3 -c "import torch; exit(not torch.cuda.is_available())"; then
    python3 benchmarks/gpu/build_mmcv_ops.py build/gpu-bundle "$site"
    sizes=(--precision float32 tf32 float16 bfloat16 --steps 20 --warmup 5)
    large=(tf32 float16)
else
    sizes=(--test-size 384 --train-size 384 --steps 1)
    large=()
fi
failed=0
step() {
    python3 -u -W ignore "${@:2}" 2>&1 | tee "$results/$1.log" || failed=1
}
# Of mmcv's ops, only the two that stock DINO calls were compiled.
compiled="not test_against_compiled or focal_loss or deformable_attention"
step tests -m pytest -q -m gpu -k "$compiled" --tb=short --show-capture=no -W ignore
step op benchmarks/attention_op.py
step loss benchmarks/matching_and_loss.py
step operators benchmarks/operator_count.py
dino=(-m mmdino benchmark dino-4scale_r50_8xb2-12e_coco --against-stock)
step models "${dino[@]}" "${sizes[@]}" --json "$results/models.json"
# At 8 images a step, one pair of subjects fills a card.
for precision in "${large[@]}"; do
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True step "large-$precision" "${dino[@]}" \
        --precision "$precision" --test-batch 8 --train-batch 8 --steps 10 --warmup 4
done
exit $failed
