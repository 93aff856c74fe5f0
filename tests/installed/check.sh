#!/bin/sh
# Does the main job in a clean environment: with a wheel of this folder, then with a git URL of its last commit.
set -eu
unset PYTHONPATH
root=$(cd "$(dirname "$0")/../.." && pwd)
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
"${PYTHON:-python3}" -m venv "$home/env"
PATH="$home/env/bin:$PATH"

check() {
    pip install --quiet --no-compile "$1"
    cd "$(mktemp -d "$home/job.XXXXXX")"
    python "$root/tests/installed/main_job.py"
    perdure demo
    pip uninstall --quiet --yes perdure
}

pip wheel --quiet --no-deps --wheel-dir "$home" "$root"
check "$home"/perdure-*.whl
check "git+file://$root@$(git -C "$root" rev-parse HEAD)"
echo "The wheel and the git URL both install and work."
