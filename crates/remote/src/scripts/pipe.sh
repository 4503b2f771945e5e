# shellcheck shell=sh disable=SC2154
# The steps of helper.sh where the host is at the other end of standard input.

receive() {
  say send "$machine"
  head -c "$size" >"$1"
}

tidy() {
  :
}

enter() {
  exec "$1" --serve
}
