#!/bin/sh
# A Dev Container tool runs this as root while it builds the image, with the options and _REMOTE_USER as variables.
set -eu
cd "$(dirname "$0")"
umask 022

own=boxhome-linux-$(uname -m)
if [ ! -f "$own" ]; then
  echo "This Feature has no boxhome for $(uname -m). Build one with \`cargo install\`, and COPY it into the image." >&2
  exit 1
fi
mkdir -p /usr/local/bin /usr/local/share/boxhome
for binary in boxhome-linux-*; do
  [ "$binary" = "$own" ] || install -m 755 "$binary" /usr/local/bin
done
install -m 755 "$own" /usr/local/bin/boxhome
install -m 755 start.sh /usr/local/share/boxhome/start

user=/usr/local/share/boxhome/user
case ${REPAIR:-true}:${_REMOTE_USER:-root} in
false:* | *:root | *:0) rm -f "$user" ;;
*) printf '%s\n' "$_REMOTE_USER" >"$user" ;;
esac
