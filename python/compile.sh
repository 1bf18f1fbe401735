#!/usr/bin/env bash
# compile.sh FOLDER: builds Baton against PyTorch's wheel, and puts the compiled part of Baton's own in FOLDER.
set -euo pipefail
# shellcheck source=python/toolchain.sh
source "$(dirname "$(readlink -f "$0")")/toolchain.sh"

use_wheel_toolchain
build_targets baton
locked "$build/.lock" cmake --install "$build" --prefix "$1" --strip >/dev/null
"$python" -I "$root/python/bundle.py" "$1" "$toolchain"
