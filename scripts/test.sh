#!/usr/bin/env bash
# Installs what the checks need, and runs side by side: the linters, every test on the newest libraries, and
# the compatibility tests on OpenVLA's pins and on the lowest versions allowed.
#
#   --quick [ARGUMENTS]   ruff, and the quick tests (see tests/slow.txt); installs only the first time
#   ARGUMENTS             only pytest on the newest libraries; SKIP_INSTALL=1 spares the check for newer ones
# shellcheck disable=SC2329  # The checks are called by name.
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

# uv unpacks these gigabytes many times as fast as pip, but does not read pip's settings.
install_into() {
    "$newest/bin/uv" --quiet pip install ${PIP_FIND_LINKS:+--find-links "$PIP_FIND_LINKS"} --python "$@"
}

install_newest() {
    [ -x "$newest/bin/pip" ] || "${PYTHON:-python3}" -m venv "$newest"
    [ -x "$newest/bin/uv" ] || "$newest/bin/pip" install --quiet "$(grep '^uv==' tests/requirements/newest.txt)"
    install_into "$newest" --upgrade -r tests/requirements/newest.txt --editable .
}

# From a wheel, with pip and into a finished environment, as OpenVLA's users would.
install_beside_pins() {
    [ -x "$pinned/bin/pip" ] || "$1" -m venv "$pinned"
    local pip=("$pinned/bin/pip" --quiet)
    install_into "$pinned" -r tests/requirements/openvla.txt
    "${pip[@]}" uninstall --yes rlds_dataset_mod 2>/dev/null
    "$pinned/bin/pip" freeze | sort >"$pinned/before.txt"
    "${pip[@]}" install --no-compile "$(echo "$scratch"/*.whl)[augment]"
    if "$pinned/bin/pip" freeze | sort | comm -23 "$pinned/before.txt" - | grep .; then
        echo "Installing changed the versions above." >&2
        return 1
    fi
    install_into "$pinned" --no-deps --target "$scratch/oldest-tfds" tensorflow-datasets==4.9.2
}

# The lowest version of each dependency that pyproject.toml allows, without TensorFlow, PyTorch and Ray.
install_lowest() {
    "$newest/bin/uv" --quiet venv --clear --python "$1" "$lowest"
    install_into "$lowest" --resolution lowest-direct -r pyproject.toml \
        --extra gcs --extra s3 --extra hf --extra hdf5 --extra lerobot --extra lmdb --extra augment \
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
    isolated "$1/bin/python" -m pytest --quiet -rs "${@:2}"
}

# This checkout's code, even in a shared environment. TensorFlow imports Keras, which the package never uses
# and which adds a third to each of the many imports; asked for the absent old Keras, it imports none. The
# tests on OpenVLA's pins keep it.
pytest_on_newest() {
    PYTHONPATH=$PWD TF_USE_LEGACY_KERAS=1 run_pytest "$newest" --dist=loadfile --no-loadscope-reorder "$@"
}

check_style() {
    "$newest/bin/ruff" check .
    "$newest/bin/ruff" format --check --exclude '*.md' .
}

check_linters() {
    check_style
    "$newest/bin/shellcheck" scripts/*.sh scripts/*.sbatch .ci/run
    "$newest/bin/lint-imports" --no-cache
    "$newest/bin/mypy"
}

check_older_versions() {
    local python
    python=$(python_for_pins)
    if [ -z "$python" ]; then
        echo "Skipping the tests on OpenVLA's pins: they need Python 3.10 or 3.11." >&2
        [ -z "${CI:-}" ]
        return
    fi
    install_beside_pins "$python"
    # The wheel must run outside the checkout, packaged mixes included.
    (cd "$pinned" && bin/rlds-mod demo --data_dir="$scratch/demo" &&
        ls lib/*/site-packages/rlds_dataset_mod/mixes/{octo,openvla}.toml) >/dev/null
    # shellcheck disable=SC2046  # One word for each file.
    run_pytest "$pinned" --numprocesses=2 --dist=loadfile -m compat $(grep -rl 'mark\.compat' tests --include='test_*.py')
    PYTHONPATH=$scratch/oldest-tfds run_pytest "$pinned" tests/formats/tfds/test_finding.py tests/jobs/test_modify.py
    install_lowest "$python"
    PYTHONPATH=$PWD run_pytest "$lowest" tests/test_lowest_versions.py
}

check_newest() {
    install_oracles
    # Or each process of pytest would compile them for itself.
    TF_USE_LEGACY_KERAS=1 isolated "$newest/bin/python" -c 'import tensorflow, torch' 2>/dev/null
    # One more than CI has cores, since many tests wait for servers and workers.
    pytest_on_newest --numprocesses=3 --durations=15
}

if [ "${1:-}" = --quick ]; then
    [ -x "$newest/bin/pytest" ] || install_newest
    check_style
    pytest_on_newest --numprocesses=2 "$@"
    exit
fi
[ -n "${SKIP_INSTALL:-}" ] || install_newest
if [ $# -gt 0 ]; then
    pytest_on_newest --numprocesses=0 "$@"
    exit
fi

scratch=$(mktemp -d)
declare -a groups=()
trap 'kill -KILL -- ${groups[@]+"${groups[@]}"} 2>/dev/null || true; rm -rf "$scratch"' EXIT
rm -rf build
"$newest/bin/uv" --quiet build --wheel --python "$newest" --out-dir "$scratch"
checks=(check_linters check_older_versions check_newest)
set -m # A process group for each check, so that stopping this script stops all that it started.
for check in "${checks[@]}"; do
    "$check" </dev/null >"$scratch/$check.log" 2>&1 &
    groups+=("-$!")
done
set +m
status=0
for number in "${!checks[@]}"; do
    result=passed
    wait "${groups[number]#-}" || { result=FAILED status=1; }
    unset "groups[number]"
    cat "$scratch/${checks[number]}.log"
    echo "== ${checks[number]} $result; $SECONDS s so far"
done
[ "$status" = 0 ] || echo "== A check above FAILED." >&2
exit "$status"
