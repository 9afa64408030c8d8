# shellcheck shell=bash
# The space figures of docs/repack.md: successive releases in Quern, restic and casync, and the MB that
# each adds to their folders. FAMILIES picks some of `linux`, `duckdb` and `proj`.
source tests/interop/suite.sh
source "$PROJECT/tests/interop/releases.sh"
apt_install casync xz-utils unzip
conda_install restic restic
export RESTIC_PASSWORD=for-this-suite

duckdb_versions() { echo 1.5.4 1.5.5 1.5.6; }
proj_versions() { echo 3.6.1 3.7.0 3.7.1; }

# FAMILY_release VERSION: prints the file.
linux_release() { linux_tar "$1"; }
duckdb_release() { from_wheel "duckdb==$1" '_duckdb.*.so'; }
proj_release() { from_wheel "pyproj==$1" '*/proj.db'; }

from_wheel() {
    wheel "$1"
    unzip -p ./*.whl "$2"
}

bytes_in() {
    du --summarize --bytes "$1" | cut --fields 1
}

# Sets `added` to the growth of the three folders since `sizes` was last set.
measure() {
    local index folders=("$1-data" restic casync)
    for index in 0 1 2; do
        added[index]=$(($(bytes_in "${folders[index]}") - sizes[index]))
        ((sizes[index] += added[index]))
    done
}

row() {
    printf '%-22s' "$1"
    shift
    numfmt --to-unit 1000000 --round nearest --format %10.1f "$@" | tr -d '\n'
    echo
}

store_family() {
    local family=$1 version id sizes=(0 0 0) added=() later=()
    start_light_quern "$family" 'repack.idle = "off"'
    restic --quiet --no-cache --repo restic init >/dev/null
    mkdir casync
    for version in $("${family}_versions"); do
        "${family}_release" "$version" >release
        id=$(quern put release | cut --delimiter ' ' --fields 1)
        quern repack >/dev/null
        quern get "$id" | cmp - release
        restic --quiet --no-cache --repo restic backup release
        casync make --store casync/chunks "casync/$version.caibx" release >/dev/null
        ((sizes[0] == 0)) || later+=($(($(bytes_in "$family-data") - sizes[0])))
        measure "$family"
        row "$family $version" "$(bytes_in release)" "${added[@]}"
        rm -f release ./*.deb ./*.whl
    done
    row "$family in all" "$(quern stats --json | grep -oP '"logical_bytes": *\K\d+')" "${sizes[@]}"
    if [[ $family == linux ]]; then
        expect "three releases take at most 260 MB" "2 1" "${#later[@]} $((sizes[0] <= 260000000))"
        expect "each later one adds at most 12 MB" 1 $((later[0] <= 12000000 && later[1] <= 12000000))
    fi
    rm -rf restic casync
}

restic version
casync --version
printf '%-22s%10s%10s%10s%10s\n' MB file Quern restic casync
for family in ${FAMILIES:-linux duckdb proj}; do
    store_family "$family"
done
