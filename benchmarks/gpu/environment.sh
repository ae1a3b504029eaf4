# Sourced in the project's root: installs the bundle's wheels into $site, beside the system's.
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$site" build/gpu-bundle/*.whl
export PYTHONPATH=$PWD:$site
