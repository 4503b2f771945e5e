# shellcheck shell=sh disable=SC2086,SC2154
# The steps of helper.sh where the host has only a file API. $script is this whole text. The host sets the $order for
# the relay, whether it $is_last, how $root may be had, and the $parts of a binary that it has put in the directory $dock.

trap 'say end' EXIT

if [ "$root" != no ] && [ "$uid" != 0 ] && [ $# = 0 ]; then
  # The relay too is root's, so that no file of the agent's is run on the way. It reads this shell's variables.
  for sudo in /usr/bin/sudo "$(command -v sudo)"; do
    "$sudo" -n /bin/sh -c : </dev/null >/dev/null 2>&1 || continue
    trap - EXIT
    # Not exec: that would end what the file shows.
    "$sudo" -n /bin/sh -c "$script" sh "$sudo" "$uid" </proc/$$/environ
    exit
  done
  if [ "$root" = on-request ]; then
    say no-sudo "$uid"
    exit
  fi
fi
sudo=${1-} login=${2-} places='/var/tmp /tmp /dev/shm'

is_dock() {
  # shellcheck disable=SC3067 # Every shell that a box has knows -O.
  [ -O $1/$dock ] && [ ! -L $1/$dock ] && is_safe $1/$dock $1
}

# A file API follows links, and may give the parts to the agent. So they are put where no one else can learn their
# names, and that directory is shut before they are looked at.
receive() {
  rm -f "$1"
  $is_last && give_up closed
  # The agent may have a part open, so for root their size is no proof.
  [ "$uid" != 0 ] || command -v sha256sum >/dev/null || give_up no-sha256sum
  for place in $places; do
    if [ -z "$parts" ]; then
      # shellcheck disable=SC3067
      { [ -k $place ] || [ -O $place ]; } && is_safe $place $place && mkdir -m 711 $place/$dock 2>/dev/null
      is_dock $place || continue
      [ -d $place/$dock/in ] || mkdir -m 1733 $place/$dock/in || continue
      say send $place "$machine"
      exit
    elif is_dock $place && chmod 700 $place/$dock/in; then
      for part in $parts; do
        part=$place/$dock/in/$part
        [ -f $part ] && [ ! -L $part ] && cat $part
      done | head -c "$size" >"$1" && chmod 700 "$1"
      return
    fi
  done
  give_up no-place
}

tidy() {
  for place in $places; do
    if is_dock $place; then
      rm -f $place/$dock/in/*
      rmdir $place/$dock/in $place/$dock
    fi 2>/dev/null
  done
}

enter() {
  exec "$1" --relay "$order" ${sudo:+"$sudo" "$login"}
}
