#!/usr/bin/env bash
# With a network: gather into build/gpu-bundle all that run.sh needs on a machine without one.
set -euo pipefail
cd "$(dirname "$0")/../.."
download=(.venv/bin/python -m pip download --quiet --no-deps --dest build/gpu-bundle)
"${download[@]}" --only-binary :all: --python-version 3.12 --requirement benchmarks/gpu/requirements.txt \
    --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64
"${download[@]}" --no-binary :all: --no-build-isolation mmcv==2.1.0
du -sh build/gpu-bundle
