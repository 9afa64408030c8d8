# shellcheck shell=bash
# The space figures of docs/lenses.md: what each version of an archive or a model adds to a fresh store, and what an
# edge fetches of it. FAMILIES picks some of `django`, `skopeo`, `crane`, `numpy`, `smollm` and `linux`.
source tests/interop/suite.sh
source "$PROJECT/tests/interop/releases.sh"
apt_install xz-utils
conda_install skopeo skopeo
conda_install crane crane

django() {
    local index
    index=$("$DEPS/venv/bin/pip" config get global.index-url 2>/dev/null || echo https://pypi.org/simple)
    curl --silent --fail --location "$(curl --silent --fail --location "${index%/}/django/" |
        grep -om1 "https://[^\"#]*django-$1.tar.gz")"
}

# largest_in FOLDER: prints an image's layer, and removes the image.
largest_in() {
    cat "$(find "$1" -type f -printf '%s %p\n' | sort --numeric-sort | tail -1 | cut --delimiter ' ' --fields 2)"
    rm -rf "$1"
}

# FAMILY_release VERSION: prints the file.
django_release() { django "$1"; }
numpy_release() { wheel "numpy==$1" && cat ./*.whl; }
smollm_release() { curl --silent --fail --location "${HF_ENDPOINT:-https://huggingface.co}/HuggingFaceTB/$1/resolve/main/model.safetensors"; }
linux_release() { linux_tar "$1" | gzip -6; }
skopeo_release() {
    django "$1" | gzip --decompress >layer.tar
    skopeo --insecure-policy copy --quiet tarball:layer.tar oci:image:latest
    largest_in image
}
crane_release() {
    django "$1" | gzip --decompress >layer.tar
    crane append --oci-empty-base --new_layer layer.tar --new_tag registry.example/image --output image.tar 2>/dev/null
    mkdir image && tar --extract --file image.tar --directory image
    largest_in image
}

stored_bytes() {
    quern stats --json | grep -oP '"stored_bytes": *\K\d+'
}

# store_family FAMILY VERSION:PERCENT...: each version may add so much of its size.
store_family() {
    local family=$1 version before size id
    shift
    start_light_quern "$family" 'repack.idle = "off"'
    for version; do
        "${family}_release" "${version%:*}" >release
        before=$(stored_bytes) size=$(stat --format %s release)
        id=$(quern put release | cut --delimiter ' ' --fields 1)
        quern repack >/dev/null
        quern get "$id" | cmp - release
        added=$(($(stored_bytes) - before))
        awk "BEGIN { printf \"%-30s %7.1f MB adds %7.1f MB, %5.1f%%\n\", \"$family ${version%:*}\", $size / 1e6, $added / 1e6, 100 * $added / $size }"
        expect "it adds at most ${version##*:}%" 1 $((100 * added <= ${version##*:} * size))
        rm -f ./*.deb ./*.whl
        ids+=("$id")
    done
}

# fetched_by_edge ID...: the bytes that the origin sends for the last of them.
fetched_by_edge() {
    local origin=$QUERN_SERVER id before
    sent() { curl --silent --fail "$origin/metrics" | awk '/^quern_downloaded_bytes_total/ { printf "%d", $2 }'; }
    start_light_quern edge "buckets.default.origin = '$origin/v1/buckets/default'"
    for id; do
        before=$(sent)
        curl --silent --fail --output release "$QUERN_SERVER/v1/buckets/default/objects/$id"
    done
    fetched=$(($(sent) - before))
}

for family in ${FAMILIES:-django skopeo crane numpy smollm linux}; do
    ids=()
    case $family in
    django)
        store_family django 5.2.5:100 5.2.6:8 5.2.7:12
        fetched_by_edge "${ids[@]:0:2}"
        expect "an edge fetches at most a fifth of 5.2.6: $fetched bytes" 1 $((5 * fetched <= $(stat --format %s release)))
        ;;
    skopeo | crane) store_family "$family" 5.2.5:100 5.2.6:16 5.2.7:16 ;;
    numpy) store_family numpy 2.2.4:100 2.2.5:10 2.2.6:30 ;;
    smollm) store_family smollm SmolLM2-135M:71 SmolLM2-135M-Instruct:58 ;;
    linux)
        mapfile -t versions < <(linux_versions)
        store_family linux "${versions[@]/%/:100}"
        expect "the three take at most 280 MB: $(stored_bytes)" 1 $(($(stored_bytes) <= 280000000))
        ;;
    esac
done
