# shellcheck shell=sh disable=SC2154
# The steps of helper.sh for a host that is at the other end of standard input.

receive() {
  reply send "$machine"
  head -c "$size" >"$1"
}

clean_up() {
  :
}

run_helper() {
  exec "$1" --serve
}
