#!/bin/sh
# npm's `prepare`: compiles the TypeScript for `npm pack`, and for an install from a git URL.
set -eu
exec >&2
[ "${npm_command:-}" != ci ] || exit 0

# For a git URL, npm first runs a second npm in its clone, to install the tools. That one inherits --global. So it
# installs no tools, and replaces the folder that the first is filling with a link to the clone, which is soon deleted.
# This script runs once under each npm: the first time it removes the link, and the second it refills the folder.
global_folder=${npm_config_global_prefix:-}/lib/node_modules/${npm_package_name:-titan}
emptied=.emptied-global-folder
if [ -n "${_PACOTE_NO_PREPARE_:-}" ] && [ -L "$global_folder" ] && [ "$global_folder" -ef . ]; then
  rm "$global_folder"
  mkdir -p "$global_folder"
  touch $emptied
  exit 0
fi

# install_into FOLDER [FLAGS]
install_into() {
  npm ci --global=false --location=project --no-dry-run --ignore-scripts --loglevel=error --prefix "$@"
}

case ${npm_command:-} in
  pack | publish) rm -rf dist ;; # It may hold what was compiled from files that are gone.
esac
if [ ! -f dist/cli/main.js ]; then
  [ -x node_modules/.bin/tsc ] || install_into "$PWD" --include=dev --include=optional
  npm run -s --global=false --location=project build:ts
fi

if [ -f $emptied ]; then
  cp package.json package-lock.json "$global_folder"
  install_into "$global_folder" --omit=dev
  rm "$global_folder/package.json" "$global_folder/package-lock.json"
fi
