#!/bin/sh
# The Feature's entrypoint. A step that fails says why, and does not keep the container from starting.
boxhome=/usr/local/bin/boxhome
user=/usr/local/share/boxhome/user
hooks=/usr/local/share/boxhome/hooks
uid=$(PATH=/usr/bin:/bin; id -u)

if [ -f "$user" ] && [ "$uid" = 0 ]; then
  read -r name <"$user"
  "$boxhome" fix --quiet --user="$name"
fi
if [ -f "$hooks" ]; then
  while read -r agent name; do
    if [ "$uid" = 0 ]; then
      "$boxhome" exec "$name" "$boxhome" hook "$agent" --install --quiet
    else
      "$boxhome" hook "$agent" --install --quiet
    fi
  done <"$hooks"
fi
exec "$@"
