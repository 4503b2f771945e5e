# shellcheck shell=sh disable=SC2034,SC2154
# The start of every script that runs in a box. The host sets $may_sudo.

# Prints a line for the host. The first echo ends any unfinished line.
reply() {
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

# The image's PATH may list the agent's directories, so root does not use it.
original_path=$PATH
PATH=/usr/bin:/bin:/usr/sbin:/sbin
[ -n "$gid" ] || { uid=$(id -u) gid=$(id -g); }
if [ "$uid" != 0 ]; then
  PATH=$original_path:$PATH
  if $may_sudo && sudo -n /bin/sh -c : </dev/null >/dev/null 2>&1; then
    reply sudo "$uid" $$
    # The helper reads this shell's environment, so do not exec.
    sudo -n /bin/sh
    exit
  fi
fi

# Whether only root can change or replace the path $1, through any of its ancestors. $2 may name one ancestor that is
# allowed to be shared and sticky.
is_root_controlled() {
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
