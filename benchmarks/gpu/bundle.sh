#!/usr/bin/env bash
# With a network: gather into build/gpu-bundle all that run.sh needs on a machine without one.
set -euo pipefail
cd "$(dirname "$0")/../.."
rm -rf build/gpu-bundle  # two versions of a package would not install
download=("${PYTHON:-.venv/bin/python}" -m pip download --quiet --no-deps --dest build/gpu-bundle)
"${download[@]}" --only-binary :all: --python-version 3.12 \
    --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
    --requirement benchmarks/gpu/requirements.txt
"${download[@]}" --no-binary :all: --no-build-isolation mmcv==2.1.0
du -sh build/gpu-bundle
