# What .ci/run and .ci/full share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Hundreds of processes start, and each would compile its imports again.
unset PYTHONDONTWRITEBYTECODE
export FRCNN_TEST_DATA="${FRCNN_TEST_DATA:-$PWD/../shared/data}"

install_from_debian() {
  if ! dpkg -s "$@" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
  fi
}

refuse_skips() {
  if grep '^SKIPPED' "$1" | grep -vE 'needs a GPU|this processor lacks'; then
    echo "The tests above must not be skipped." >&2
    exit 1
  fi
}
