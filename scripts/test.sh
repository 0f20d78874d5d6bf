#!/usr/bin/env bash
# Installs what the checks need and runs them: linters and every test on the newest libraries, then the
# compatibility tests on OpenVLA's pins and on the lowest versions allowed. With arguments, runs only pytest
# on the newest, passing them on; SKIP_INSTALL=1 then spares the check for newer packages.
set -euo pipefail
cd "$(dirname "$0")/.."
# Packages are installed without bytecode, and compiling TensorFlow at every import takes minutes in all.
unset PYTHONDONTWRITEBYTECODE
newest=$PWD/.venv-newest
pinned=$PWD/.venv-openvla
lowest=$PWD/.venv-lowest

# TensorFlow 2.15 has no wheels past Python 3.11.
python_for_pins() {
    local candidate
    for candidate in python3.10 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10.*/bin/python python3.11; do
        if "$candidate" -c 'import ensurepip' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
}

install_newest() {
    [ -x "$newest/bin/pip" ] || "${PYTHON:-python3}" -m venv "$newest"
    "$newest/bin/pip" install --quiet --no-compile --upgrade -r tests/requirements/newest.txt --editable .
}

# From a wheel and into a finished environment, as OpenVLA's users would.
install_beside_pins() {
    [ -x "$pinned/bin/pip" ] || "$1" -m venv "$pinned"
    local pip=("$pinned/bin/pip" --quiet)
    "${pip[@]}" install --no-compile -r tests/requirements/openvla.txt
    "${pip[@]}" uninstall --yes rlds_dataset_mod 2>/dev/null
    "$pinned/bin/pip" freeze | sort >"$pinned/before.txt"
    rm -rf build "$pinned/wheel" "$pinned/oldest-tfds"
    "${pip[@]}" wheel --no-deps --wheel-dir "$pinned/wheel" .
    "${pip[@]}" install --no-compile "$pinned"/wheel/*.whl
    if "$pinned/bin/pip" freeze | sort | comm -23 "$pinned/before.txt" - | grep .; then
        echo "Installing changed the versions above." >&2
        return 1
    fi
    "${pip[@]}" install --no-compile --no-deps --target "$pinned/oldest-tfds" tensorflow-datasets==4.9.2
}

# The lowest version of each dependency that pyproject.toml allows, without TensorFlow, PyTorch and Ray.
install_lowest() {
    local uv=("$newest/bin/uv" --quiet)
    "${uv[@]}" venv --clear --python "$1" "$lowest"
    "${uv[@]}" pip install --python "$lowest" --resolution lowest-direct -r pyproject.toml \
        --extra gcs --extra s3 --extra hf --extra hdf5 --extra lerobot --extra lmdb \
        pytest==9.2.0 pytest-timeout==2.4.0
}

# The real readers of LeRobot and a browser. Where they cannot be had, their tests skip and say so.
install_oracles() {
    if command -v micromamba >/dev/null; then
        bash scripts/install_lerobot.sh
    fi
    if [ -n "${CI:-}" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! command -v chromium >/dev/null; then
        apt-get update -qq && apt-get install -qq --yes chromium >/dev/null
    fi
}

# Loopback is the only network, since older TFDS, gcsfs, botocore and Ray try outside hosts; the Ray tests
# skip where that is not possible. Process ids are private, since the tests kill workers and Ray nodes: no
# signal can leave the run, and no daemon outlives it.
isolated() {
    local user flags
    for user in "" --map-root-user; do
        for flags in "--net --pid --kill-child --mount-proc $user" "--net $user"; do
            # shellcheck disable=SC2086  # One word for each flag.
            if unshare $flags ip link set lo up 2>/dev/null; then
                # The shell stays, to reap orphans.
                unshare $flags sh -c 'ip link set lo up && "$@"; exit' sh "$@"
                return
            fi
        done
    done
    "$@"
}

run_pytest() {
    isolated "$1/bin/python" -m pytest --quiet -rs --numprocesses=2 --dist=loadfile "${@:2}"
}

[ -n "${SKIP_INSTALL:-}" ] || install_newest
if [ $# -gt 0 ]; then
    # One process unless the arguments ask for more, and this checkout's code even in a shared environment.
    PYTHONPATH=$PWD run_pytest "$newest" --numprocesses=0 "$@"
    exit
fi

old_python=$(python_for_pins)
if [ -n "$old_python" ]; then
    install_beside_pins "$old_python" &
    installing=$!
    trap 'kill "$installing" 2>/dev/null || true' EXIT
fi
"$newest/bin/ruff" check .
"$newest/bin/ruff" format --check --exclude '*.md' .
"$newest/bin/shellcheck" scripts/*.sh scripts/*.sbatch .ci/run
"$newest/bin/mypy"
"$newest/bin/lint-imports" --no-cache

if [ -n "$old_python" ]; then
    wait "$installing"
    trap - EXIT
    # The wheel must run outside the checkout, packaged mixes included.
    (cd "$pinned" && bin/rlds-mod demo --data_dir="$(mktemp -d wheel/XXXXXX)" &&
        ls lib/*/site-packages/rlds_dataset_mod/mixes/{octo,openvla}.toml) >/dev/null
    # shellcheck disable=SC2046  # One word for each file.
    run_pytest "$pinned" -m compat $(grep -rl 'mark\.compat' tests --include='test_*.py')
    PYTHONPATH=$pinned/oldest-tfds run_pytest "$pinned" tests/formats/tfds/test_finding.py tests/jobs/test_modify.py
    install_lowest "$old_python"
    PYTHONPATH=$PWD isolated "$lowest/bin/python" -m pytest --quiet tests/test_lowest_versions.py
else
    echo "Skipping the tests on OpenVLA's pins: they need Python 3.10 or 3.11." >&2
    [ -z "${CI:-}" ]
fi
install_oracles
run_pytest "$newest"
