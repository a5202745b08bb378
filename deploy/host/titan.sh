#!/bin/sh
# The `titan` command of an installation that `titan up` made.
root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/bin/common"
exec_titan "$@"
