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

# Not every busybox has `install`.
place() {
  mkdir -p "${2%/*}"
  rm -f "$2"
  cp "$1" "$2"
  chmod 755 "$2"
}
place "$own" /usr/local/bin/boxhome
for binary in boxhome-linux-*; do
  [ "$binary" = "$own" ] || place "$binary" "/usr/local/bin/$binary"
done
place start.sh /usr/local/share/boxhome/start

user=/usr/local/share/boxhome/user
case ${REPAIR:-true}:${_REMOTE_USER:-root} in
false:* | *:root | *:0) rm -f "$user" ;;
*) printf '%s\n' "$_REMOTE_USER" >"$user" ;;
esac

# The home may be a volume, which is not there yet, so the hook is installed when the container starts.
hooks=/usr/local/share/boxhome/hooks
rm -f "$hooks"
set -f
for agent in $(printf %s "${HOOK-}" | tr , ' '); do
  case $agent in
  claude | codex | gemini) printf '%s %s\n' "$agent" "${_REMOTE_USER:-root}" >>"$hooks" ;;
  *)
    echo "The option \"hook\" names \"$agent\". Choose from claude, codex and gemini." >&2
    exit 1
    ;;
  esac
done
