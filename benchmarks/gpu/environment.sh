# Sourced in the project's root. Where mmdet is missing, installs the bundle under build/.
site=$PWD/build/gpu-site
export PYTHONPATH=$PWD:$PWD/benchmarks:$site/lite PYTHONUNBUFFERED=1
if python3 -c "from importlib.util import find_spec; exit(bool(find_spec('mmdet')))"; then
    python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$site/lite" \
        build/gpu-bundle/*.whl
fi
# mim finds a package beside its metadata.
mkdir -p "$site/lite"
python3 -W ignore setup.py --quiet egg_info --egg-base "$site/lite"
ln -sfn ../../../mmdino "$site/lite/mmdino"
