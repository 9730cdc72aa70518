# shellcheck shell=bash
# Installing packages and building, for the scripts that source this file.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(
  cmake fonts-dejavu-core g++ libarchive-dev libbz2-dev libcli11-dev libcsv-dev libdnnl-dev libeigen3-dev libfmt-dev
  libgmock-dev libgraphviz-dev libgtest-dev libhwy-dev libicu-dev libisal-dev liblzma-dev libonnx-dev
  libopenmpi-dev libprotobuf-dev libtbb-dev libxxhash-dev libzstd-dev ninja-build nlohmann-json3-dev openmpi-bin
  pkgconf zlib1g-dev
)
clang_packages=(clang libclang-rt-dev lld llvm)
# shellcheck disable=SC2034 # The scripts that source this file use these.
{
  lint_packages=(clang-format clang-tidy-22 git pybind11-dev python3-dev shellcheck)
  packaging_packages=(dpkg-dev file)
}

# Compilers and clang-tidy run about a tenth faster when malloc asks for huge pages. Tests keep malloc's defaults.
with_huge_pages() { GLIBC_TUNABLES=glibc.malloc.hugetlb=1 "$@"; }

# install_missing PACKAGE...
install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. The build needs what Debian calls: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing: ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# micromamba_create PREFIX ARGUMENT...: makes an environment of conda-forge's packages.
micromamba_create() {
  if ! command -v micromamba >/dev/null; then
    echo "The Python checks need micromamba, to install packages that Debian 12 lacks." >&2
    return 1
  fi
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge "${@:2}" >&2
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  install_missing "${build_packages[@]}"
  [[ $preset == release || $preset == debug ]] || install_missing "${clang_packages[@]}"
  (cd "$root" && cmake --preset "$preset" --log-level=WARNING >/dev/null &&
    with_huge_pages cmake --build --preset "$preset" --parallel "$(nproc)" ${2+--target} "${@:2}" >&2)
}
