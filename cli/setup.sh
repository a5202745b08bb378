#!/bin/sh
# Checks the prerequisites, installs the packages if they have changed, and builds.
set -eu
cd "$(dirname "$0")/.."

. cli/install/prerequisites.sh

# npm writes this file last, so an install that was cut off is done again.
installed=node_modules/.package-lock.json
if [ ! -f $installed ] || [ package-lock.json -nt $installed ]; then
  echo "Installing packages" >&2
  npm ci --include=dev --include=optional --loglevel=error >&2
fi
[ -f native/build/runtime/titan.node ] || echo "Building (a few minutes, the first time)" >&2
npm run -s build >&2
