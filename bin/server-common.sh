# What the scripts bin/server-NAME share. Each runs a throwaway server for the specs:
#
#   up        installs what is missing, starts an empty server on a free loopback port, and prints
#             `export OUTBOX_TEST_NAME=URL`, the only line on standard output
#   down      stops it and deletes its data
#   stop, start, restart    keep its port and its data
#
# Its folder is tied to this checkout, unless OUTBOX_SERVERS_DIR names another.
#
# A script sources this file, defines these functions, and calls `serve NAME "$@"`:
#
#   install_server  installs what is missing
#   create_server   makes an empty database in $dir, which is the current directory
#   start_server    starts it on 127.0.0.1:$port, and returns once it answers
#   stop_server     returns once it has ended; called only while it runs
#   server_pid      prints the id of its process, if it was ever started
#   server_url      prints its URL
#   set_up_server   optional: runs once, after the first start
#
# They may use $bin, $dir, $port and $password. The server writes its log to $dir/log.

set -eu
# A sanitizer that the specs run under is not meant for the server.
unset LD_PRELOAD

bin=$(cd "$(dirname "$0")" && pwd -P)

fail() {
  echo "$(basename "$0"): $*" >&2
  [ ! -f "${dir:-}/log" ] || tail -n 15 "$dir/log" | cut -c -300 >&2
  exit 1
}

# wait_until WHAT COMMAND... polls for a minute.
wait_until() {
  awaited=$1 deadline=$(($(date +%s) + 60))
  shift
  until "$@" >/dev/null 2>&1; do
    [ "$(date +%s)" -lt "$deadline" ] || fail "gave up waiting for $awaited: see $dir/log"
    sleep 0.05
  done
}

# Below the range that the kernel gives to clients, so that none takes it during a restart.
free_port() {
  for candidate in $(shuf -i 20000-32000 -n 100); do
    grep -qs ":$(printf %04X "$candidate") " /proc/net/tcp /proc/net/tcp6 && continue
    echo "$candidate"
    return
  done
  fail "found no free port"
}

# A process id may have been reused, so the process must also work in the server's folder or name it.
is_running() {
  pid=$(server_pid 2>/dev/null) && [ -n "$pid" ] &&
    { readlink "/proc/$pid/cwd" || true; cat "/proc/$pid/cmdline"; } 2>/dev/null | grep -aqF "$dir"
}

has_ended() { ! is_running; }

is_port_free() { ! grep -q ":$(printf %04X "$port") 00000000:0000 0A " /proc/net/tcp; }

# A large process holds its port for a while after it seems to have ended.
start_again() {
  wait_until "port $port" is_port_free
  start_server
}

set_up_server() { :; }

# The default is a guessable name in a shared directory, so it must be this user's own.
find_folder() {
  checkout=$(printf %s "$bin" | cksum | cut -d ' ' -f 1)
  servers=${OUTBOX_SERVERS_DIR:-${TMPDIR:-/tmp}/outbox-servers-$(id -u)-$checkout}
  [ -d "$servers" ] || (umask 066 && mkdir -p "$servers")
  [ -O "$servers" ] && [ ! -L "$servers" ] || fail "$servers belongs to somebody else"
  servers=$(cd "$servers" && pwd -P)
  dir=$servers/$1
}

enter_folder() {
  [ -f "$dir/port" ] || fail "there is no server in $dir: start one with \`up\`"
  cd "$dir"
  port=$(cat port) password=$(cat password)
}

# Only a folder that `up` made is ever deleted.
remove_server() {
  [ -f "$dir/port" ] || return 0
  enter_folder
  has_ended || stop_server
  cd /
  rm -rf "$dir"
}

new_server() {
  mkdir -m 700 "$dir"
  free_port >"$dir/port"
  od -An -N12 -tx1 /dev/urandom | tr -d ' \n' >"$dir/password"
  enter_folder
  create_server
  start_server
  set_up_server
}

serve() {
  variable=OUTBOX_TEST_$(echo "$1" | tr a-z A-Z)
  find_folder "$1"
  case ${2:-} in
    up)
      { install_server; remove_server; new_server; } >&2 </dev/null
      echo "export $variable=$(server_url)"
      ;;
    down) { remove_server; rmdir "$servers" 2>/dev/null || true; } >&2 </dev/null ;;
    stop) { enter_folder; has_ended || stop_server; } >&2 </dev/null ;;
    start) { enter_folder; is_running || start_again; } >&2 </dev/null ;;
    restart) { enter_folder; has_ended || stop_server; start_again; } >&2 </dev/null ;;
    *) fail "takes one of: up down stop start restart" ;;
  esac
}
