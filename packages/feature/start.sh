#!/bin/sh
# The Feature's entrypoint. A repair that fails says why, and does not keep the container from starting.
user=/usr/local/share/boxhome/user

if [ -f "$user" ] && [ "$(PATH=/usr/bin:/bin; id -u)" = 0 ]; then
  read -r name <"$user"
  /usr/local/bin/boxhome fix --quiet --user="$name"
fi
exec "$@"
