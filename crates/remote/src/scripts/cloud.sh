# shellcheck shell=sh disable=SC2086,SC2154
# The steps of helper.sh for a cloud, where the host has only a file API. $script is this whole text. The host sets
# $request for the relay, $is_last if that request closes the session, $root for how to become root, and $parts, the
# files of a binary that it has put in the directory $upload.

trap 'reply end' EXIT

if [ "$root" != no ] && [ "$uid" != 0 ] && [ $# = 0 ]; then
  # The relay runs as root too, so that none of the agent's files is run on the way. It reads this shell's variables.
  for sudo in /usr/bin/sudo "$(command -v sudo)"; do
    "$sudo" -n /bin/sh -c : </dev/null >/dev/null 2>&1 || continue
    trap - EXIT
    # This shell must stay alive while its environ file is read, so do not exec.
    "$sudo" -n /bin/sh -c "$script" sh "$sudo" "$uid" </proc/$$/environ
    exit
  done
  if [ "$root" = on-request ]; then
    reply no-sudo "$uid"
    exit
  fi
fi
sudo=${1-} login=${2-} places='/var/tmp /tmp /dev/shm'

is_upload_dir() {
  # shellcheck disable=SC3067 # Every shell that a box has knows -O.
  [ -O $1/$upload ] && [ ! -L $1/$upload ] && is_safe $1/$upload $1
}

# A file API follows symlinks, and may give the parts to the agent. So they go where no one else can learn their names,
# and that directory is closed to others before they are read.
receive() {
  rm -f "$1"
  $is_last && fail closed
  # The agent may hold a part open and change it, so root needs a hash and not just the size.
  [ "$uid" != 0 ] || command -v sha256sum >/dev/null || fail no-sha256sum
  for place in $places; do
    if [ -z "$parts" ]; then
      # shellcheck disable=SC3067
      { [ -k $place ] || [ -O $place ]; } && is_safe $place $place && mkdir -m 711 $place/$upload 2>/dev/null
      is_upload_dir $place || continue
      [ -d $place/$upload/in ] || mkdir -m 1733 $place/$upload/in || continue
      reply send $place "$machine"
      exit
    elif is_upload_dir $place && chmod 700 $place/$upload/in; then
      for part in $parts; do
        part=$place/$upload/in/$part
        [ -f $part ] && [ ! -L $part ] && cat $part
      done | head -c "$size" >"$1" && chmod 700 "$1"
      return
    fi
  done
  fail no-place
}

clean_up() {
  for place in $places; do
    if is_upload_dir $place; then
      rm -f $place/$upload/in/*
      rmdir $place/$upload/in $place/$upload
    fi 2>/dev/null
  done
}

run_helper() {
  exec "$1" --relay "$request" ${sudo:+"$sudo" "$login"}
}
