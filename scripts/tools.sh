#!/usr/bin/env bash
# How the scripts install things. They source this, at the top of the checkout.

umask 022
tools=$PWD/target/tools
mkdir -p "$tools/bin"
export PIP_ROOT_USER_ACTION=ignore PIP_NO_CACHE_DIR=1

from_apt() {
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# tool NAME INSTALLER PACKAGE...: fills $tools/NAME, unless it holds these packages already.
tool() {
  local directory=$tools/$1 installer=$2
  shift 2
  if [[ $(cat "$directory.version" 2>/dev/null) != "$*" ]]; then
    rm -rf "$directory" "$directory.version"
    "$installer" "$directory" "$@"
    [[ ! -d $directory ]] || echo "$*" >"$directory.version"
  fi
}

from_pip() {
  python3 -m pip install --quiet --target "$@"
}

from_npm() {
  npm install --silent --ignore-scripts --cache "$1.cache" --prefix "$@"
  rm -rf "$1.cache"
}

from_crates() {
  cargo install --locked --debug --quiet --root "$@"
}

from_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH, so ${1##*/} is not installed, and what needs it is skipped." >&2
    return
  fi
  MAMBA_ROOT_PREFIX=$1.cache micromamba create --yes --quiet --channel conda-forge --prefix "$@" >/dev/null
  rm -rf "$1.cache"
}
