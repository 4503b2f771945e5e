# shellcheck shell=sh disable=SC2086,SC2154
# The steps of helper.sh where the host has only a file API. It sets the $order for the relay, the $parts of a binary
# that it has put, and $can_ask_for_root.

if $can_ask_for_root && [ "$uid" != 0 ] && ! sudo -n /bin/sh -c : </dev/null >/dev/null 2>&1; then
  say no-sudo "$uid"
  exit
fi

receive() {
  rm -f "$1"
  # The parts may be the agent's to change, so for root their size is no proof.
  [ "$uid" != 0 ] || command -v sha256sum >/dev/null || give_up no-sha256sum
  if [ -z "$parts" ]; then
    for place in /var/tmp /tmp /dev/shm; do
      [ -k $place ] && [ -w $place ] && give_up send $place "$machine"
    done
    give_up no-place
  fi
  cat $parts | head -c "$size" >"$1" && chmod 700 "$1"
}

tidy() {
  [ -z "$parts" ] || rm -f $parts
}

enter() {
  exec "$1" --relay "$order"
}
