# shellcheck shell=sh disable=SC2154
# Becomes a boxhome of the host's protocol, or says why there is none. The host sets $protocol, and the $hash, $size
# and $machine of the one that it can send. pipe.sh or cloud.sh has defined `receive`, `tidy` and `enter`.

is_safe() {
  [ "$uid" != 0 ] || is_roots "$@"
}

become() {
  if [ -x "$1" ] && is_safe "$@" && [ "$("$1" --protocol </dev/null)" = "$protocol" ]; then
    say helper
    tidy
    PATH=$their_path
    enter "$1"
  fi
}

give_up() {
  tidy
  say "$@"
  exit
}

become /usr/local/bin/boxhome
become /usr/bin/boxhome
on_path=$(PATH=$their_path && command -v boxhome)
case $on_path in
/usr/local/bin/boxhome | /usr/bin/boxhome) ;;
/*) become "$on_path" ;;
esac
[ -n "$hash" ] || give_up nothing-to-send "$(uname -m)"

if [ "$uid" = 0 ]; then
  set -- /var/cache /run /tmp /var/tmp /dev/shm
else
  set -- "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME/.cache"
fi
for top; do
  cache=$top/boxhome-$uid
  # shellcheck disable=SC3067 # Every shell that a box has knows -O.
  [ -O "$cache" ] && [ ! -L "$cache" ] && become "$cache/$hash" "$top"
done

here=$(uname -m)
case $machine:$here in
:* | *: | "$here:$here" | aarch64:arm64) ;;
*) give_up other-machine "$here" ;;
esac

for top; do
  cache=$top/boxhome-$uid
  new=$cache/new-$$
  [ "$uid" = 0 ] || mkdir -p "$top" 2>/dev/null
  if [ ! -d "$top" ] || ! is_safe "$top" "$top"; then
    continue
  fi
  mkdir -m 700 "$cache" 2>/dev/null
  # shellcheck disable=SC3067
  if [ ! -O "$cache" ] || [ -L "$cache" ] || ! is_safe "$cache" "$top"; then
    continue
  fi
  # The mount may be read-only, or noexec.
  if ! { echo '#!/bin/sh' >"$new" && chmod 700 "$new" && "$new"; } 2>/dev/null; then
    rm -f "$new" 2>/dev/null
    rmdir "$cache" 2>/dev/null
    continue
  fi
  receive "$new"
  # Where there is no sha256sum, the size has to do: only this user could write the file.
  if command -v sha256sum >/dev/null; then
    found=$(sha256sum <"$new") wanted="$hash  -"
  else
    found=$(($(wc -c <"$new"))) wanted=$size
  fi
  if [ "$found" != "$wanted" ] || ! mv -f "$new" "$cache/$hash"; then
    rm -f "$new"
    # Another run may have stored it meanwhile.
    become "$cache/$hash" "$top"
    give_up not-stored "$top"
  fi
  become "$cache/$hash" "$top"
  rm -f "$cache/$hash"
  give_up does-not-run "$here"
done
give_up no-place
