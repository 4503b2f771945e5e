# shellcheck shell=sh disable=SC2154
# The steps of a copy through the box's own tar. The host calls them one at a time.

# GNU tar would read a backslash in a name as an escape.
export TAR_OPTIONS=--no-unquote

# Each line of a file, marked with $1.
tell() {
  [ -r "$2" ] || return 0
  while IFS= read -r line || [ -n "$line" ]; do
    printf 'boxhome: %s %s\n' "$1" "$line"
  done <"$2"
}

facts() {
  command -v tar >/dev/null || { say no-tar && exit; }
  say ids "$uid" "$gid"
}

accounts() {
  echo
  tell passwd /etc/passwd
  tell group /etc/group
  if [ "$uid" != 0 ] || is_roots /etc/boxhome.toml; then
    tell contract /etc/boxhome.toml
  fi
  say end
}

# What a path is itself, and what it leads to.
look() {
  itself=entry target=none
  [ ! -L "$1" ] || itself='link'
  [ ! -e "$1" ] || target=other
  [ ! -f "$1" ] || target='file'
  [ ! -d "$1" ] || target=directory
  say "$itself" "$target"
}

# Makes the first missing directory of $1 for the owner $2, if only root can write the directory above it.
provide() {
  first=$1
  while [ ! -e "${first%/*}/" ]; do
    first=${first%/*}
  done
  if [ ! -e "$first" ] && [ ! -L "$first" ] && is_roots "${first%/*}"; then
    mkdir -m 755 "$first" && chown "$2" "$first"
  fi
  say provided
}

switch_to() {
  say switching
  exec su -s /bin/sh "$1"
}

# Tells the path $2, marked with $1. A line end in a name is sent as `/./`, which no path from here has.
tell_path() {
  rest=$2 told=
  while [ "${rest#*"$line_end"}" != "$rest" ]; do
    told=$told${rest%%"$line_end"*}/./ rest=${rest#*"$line_end"}
  done
  printf 'boxhome: %s %s\n' "$1" "$told$rest"
}

is_live_database() {
  { [ -e "$1-wal" ] || [ -s "$1-journal" ]; } && [ -f "$1" ] && [ "$(head -c 15 "$1")" = 'SQLite format 3' ]
}

# Each link, and each SQLite database that has a log, at or below $1.
links_below() {
  if [ -L "$1" ]; then
    tell_path link "$1"
  elif is_live_database "$1" 2>/dev/null; then
    tell_path database "$1"
  elif [ -d "$1" ]; then
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      links_below "$entry"
    done
  fi
}

links() {
  line_end=$(printf '\nx') line_end=${line_end%x}
  echo
  (cd -P "$1" 2>/dev/null && links_below "$2")
  say end
}

extract() {
  umask 022
  if ! mkdir -p "$1" || ! cd -P "$1"; then
    exit 1
  fi
  say ready
  # What follows the archive must not reach the shell.
  tar -xpf - && cat >/dev/null && say extracted
  exit
}

# Packs $2 in the directory $1. A failure ends the shell, so that the host does not wait for the rest.
archive() {
  cd -P "$1" || exit
  say ready
  tar "-c$3f" - "$2" </dev/null || exit
  say packed
}
