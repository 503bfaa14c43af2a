# shellcheck shell=bash
# Sourced by the scripts in scripts/. Besides what is below, it gives them need_packages
# (packages.sh), build (build.sh), cross_toolchain (sysroot.sh) and need_kubernetes (kubernetes.sh).
set -euo pipefail

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

# The distribution's own, which is the one that sees the python3-* packages.
export PYTHON=/usr/bin/python3
export PYTHONDONTWRITEBYTECODE=1
export PATH=$PATH:/usr/sbin:/sbin

# Progress goes to stderr, so that stdout holds only a script's results.
say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# as_root [NAME=VALUE...] COMMAND...: uses sudo unless we are root. Only PATH and the variables
# given are sure to reach the command.
as_root() {
    if ((EUID == 0)); then
        env "$@"
    else
        have sudo || die "this needs root, and sudo is not installed"
        sudo env PATH="$PATH" PYTHONDONTWRITEBYTECODE=1 "$@"
    fi
}

# shellcheck source=scripts/lib/packages.sh
source "$ROOT/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/build.sh
source "$ROOT/scripts/lib/build.sh"
# shellcheck source=scripts/lib/sysroot.sh
source "$ROOT/scripts/lib/sysroot.sh"
# shellcheck source=scripts/lib/kubernetes.sh
source "$ROOT/scripts/lib/kubernetes.sh"
