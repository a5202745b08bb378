#!/bin/sh
# Names each tool that the build needs and this machine lacks, with the command that installs it.
missing=""
# need WHAT MACOS_COMMAND LINUX_COMMAND
need() {
  if [ "$(uname)" = Darwin ]; then how=$2; else how=$3; fi
  printf 'error: Titan needs %s\n  hint: %s\n' "$1" "$how" >&2
  missing=yes
}

node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 100 + b < 2019 ? 1 : 0)' 2>/dev/null ||
  need "Node 20.19 or later" "brew install node" "install it from https://nodejs.org, or: nvm install 22"
printf '#include <ranges>\n#include <span>\nstd::span<int> s;\n' | "${CXX:-c++}" -std=c++20 -fsyntax-only -x c++ - 2>/dev/null ||
  need "a C++20 compiler" "xcode-select --install" "sudo apt-get install g++"
cmake --version >/dev/null 2>&1 || need "CMake" "brew install cmake" "sudo apt-get install cmake"
make --version >/dev/null 2>&1 || ninja --version >/dev/null 2>&1 ||
  need "make" "xcode-select --install" "sudo apt-get install make"
git --version >/dev/null 2>&1 || need "git" "xcode-select --install" "sudo apt-get install git"
if [ "$(uname)" = Darwin ] && [ "$(sw_vers -productVersion | cut -d. -f1)" -lt 14 ]; then
  need "macOS 14 or later" "update it in System Settings > General > Software Update" ""
fi
[ -z "$missing" ] || exit 1
