# shellcheck shell=bash
# Debian packages that are unpacked under build/ and not installed: another architecture's
# libraries, which could displace this machine's, and programs that would act at its next boot.

# unpack_packages DIRECTORY DEBIAN-ARCHITECTURE PACKAGE...: once; remove DIRECTORY to get newer ones.
# DIRECTORY/status describes them, for dpkg-query --admindir.
unpack_packages() {
    local directory=$1 architecture=$2 package
    shift 2
    [[ ! -f $directory/unpacked || $(<"$directory/unpacked") != "$*" ]] || return 0
    say "Unpacking $* for $architecture"
    rm -rf "$directory"
    mkdir -p "$directory/apt/lists/partial"
    local apt=(env -C "$directory/apt" apt-get -q -o APT::Architecture="$architecture"
        -o APT::Architectures="$architecture" -o Dir::State="$directory/apt"
        -o Dir::State::status=/dev/null -o Dir::Cache="$directory/apt" -o Acquire::Languages=none)
    # A third-party source may lack this architecture. The download fails if that matters.
    "${apt[@]}" update >"$directory/update.log" 2>&1 || true
    logged "$directory/download.log" "${apt[@]}" download "$@"
    for package in "$directory"/apt/*.deb; do
        dpkg-deb --extract "$package" "$directory"
        printf '%s\nStatus: install ok installed\n\n' "$(dpkg-deb --field "$package")"
    done >"$directory/status"
    rm -r "$directory/apt"
    echo "$*" >"$directory/unpacked"
}

# debian_architecture MACHINE: MACHINE is spelt as by uname -m.
debian_architecture() {
    case $1 in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    i686) echo i386 ;;
    *) echo "$1" ;;
    esac
}

# cross_toolchain MACHINE: installs a compiler, unpacks the libraries, and sets SYSROOT and
# TOOLCHAIN, the arguments for configure. For this machine's own architecture both are empty.
# shellcheck disable=SC2034 # the callers use TOOLCHAIN
cross_toolchain() {
    local host=$1-linux-gnu multiarch libraries
    SYSROOT='' TOOLCHAIN=()
    [[ $1 != "$(uname -m)" ]] || return 0
    need_packages "cross-$1"
    SYSROOT=$BUILD/sysroot/$1
    unpack_packages "$SYSROOT" "$(debian_architecture "$1")" libc6 libc6-dev linux-libc-dev \
        libevent-dev libssl-dev libc-ares-dev libyaml-dev libjansson-dev check libsubunit-dev
    multiarch=$("$host-gcc" -print-multiarch)
    libraries=$SYSROOT/usr/lib/$multiarch
    # The compiler looks in its own, older libc first, in spite of --sysroot.
    TOOLCHAIN=(--host="$host" --build="$(gcc -dumpmachine)"
        CPPFLAGS="--sysroot=$SYSROOT -isystem $SYSROOT/usr/include/$multiarch \
-isystem $SYSROOT/usr/include"
        LDFLAGS="--sysroot=$SYSROOT -B$libraries -L$libraries"
        PKG_CONFIG=pkg-config PKG_CONFIG_LIBDIR="$libraries/pkgconfig")
}
