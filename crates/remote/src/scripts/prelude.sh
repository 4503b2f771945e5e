# shellcheck shell=sh disable=SC2034,SC2154
# What every script in a box begins with. The host sets $may_sudo.

# On a line of its own, whatever came before it.
say() {
  echo
  echo "boxhome: $*"
}

uid='' gid=''
if [ -r /proc/self/status ]; then
  while read -r key _ value _; do
    case $key in
    Uid:) uid=$value ;;
    Gid:) gid=$value && break ;;
    esac
  done </proc/self/status
fi

# Root runs no program from a directory that the image's PATH may have given to the agent.
their_path=$PATH
PATH=/usr/bin:/bin:/usr/sbin:/sbin
[ -n "$gid" ] || { uid=$(id -u) gid=$(id -g); }
if [ "$uid" != 0 ]; then
  PATH=$their_path:$PATH
  if $may_sudo && sudo -n /bin/sh -c : </dev/null >/dev/null 2>&1; then
    say sudo "$uid" $$
    # Not exec: the helper reads this shell's environment.
    sudo -n /bin/sh
    exit
  fi
fi

# Whether no one but root can change or replace a path, by any directory above it. $2 may name one of those directories
# that is shared and sticky.
is_roots() {
  shared=${2-} above=$1
  set -- /
  while [ -n "$above" ]; do
    set -- "$@" "$above"
    above=${above%/*}
  done
  # An older gVisor refuses the statx of GNU's ls.
  { LC_ALL=C ls -ldn "$@" || find "$@" -prune -printf '%M %n %U %G %p\n' || echo missing; } 2>/dev/null |
    while read -r mode _ owner rest; do
      case $owner:$mode:$rest in
      0:[d-]????[!w]??[!w]*) ;;
      0:d????????t*" $shared") ;;
      *) exit 1 ;;
      esac
    done
}
