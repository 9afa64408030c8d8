# shellcheck shell=bash
# Two versions of one archive from each real deflate encoder: the second costs little, and both come back.
source tests/interop/suite.sh
apt_install pigz libdeflate-tools zip
pip_install zlib-ng
conda_install skopeo skopeo
conda_install crane crane
start_light_quern main 'repack.idle = "off"'

# with_python MODULE LEVEL STRATEGY
with_python() {
    "$DEPS/venv/bin/python3" -c 'import importlib, sys
encoder = importlib.import_module(sys.argv[1]).compressobj(int(sys.argv[2]), 8, 31, 8, int(sys.argv[3]))
sys.stdout.buffer.write(encoder.compress(sys.stdin.buffer.read()) + encoder.flush())' "$@"
}

# Each of these prints its input, compressed.
with_zip() {
    rm -rf parts && mkdir parts && split --lines 400 - parts/ && zip --quiet --recurse-paths - parts | cat
}
with_members() { split --lines 3000 --filter gzip; }
with_skopeo() {
    rm -rf image && cat >layer.tar && skopeo --insecure-policy copy --quiet tarball:layer.tar oci:image:latest
    find image -type f -size +20k -exec cat {} +
}
with_crane() {
    cat >layer.tar && crane append --oci-empty-base --new_layer layer.tar --new_tag registry.example/image --output image.tar 2>/dev/null
    tar --extract --to-stdout --wildcards --file image.tar '*.tar.gz'
}

stat_of() {
    quern stats --json | grep -oP "\"$1\": *\\K\\d+"
}

encoders=(with_zip with_members with_skopeo with_crane "gzip -9" "pigz -6" "pigz -11 --blocksize 512" libdeflate-gzip\ -{1,6,12})
encoders+=(with_python\ zlib\ {1..9}\ 0 with_python\ zlib\ 6\ {1..4} with_python\ zlib_ng.zlib_ng\ {1,2,6,9}\ 0)
find "$PROJECT"/{store,service}/src -name '*.rs' -print0 | sort --zero-terminated | xargs --null cat >source
for index in "${!encoders[@]}"; do
    # Each has text of its own, so that it cannot lean on another's.
    alphabet=$(printf '%s' {a..z} {a..z})
    tr "${alphabet:0:26}" "${alphabet:index%26:26}" <source | if ((index < 26)); then cat; else rev; fi >1.txt
    sed '1s/^/A new first line. /; 9000s/$/ And a change./' 1.txt >2.txt
    for version in 1 2; do
        before=$(stat_of stored_bytes)
        ${encoders[index]} <$version.txt >archive
        id=$(quern put archive | cut --delimiter ' ' --fields 1)
        quern repack >/dev/null
        curl --silent --fail "$QUERN_SERVER/v1/buckets/default/objects/$id" | cmp - archive
    done
    share=$((100 * ($(stat_of stored_bytes) - before) / $(stat --format %s archive)))
    # An encoder that weighs a whole block at once makes other tokens far from a change.
    expect "${encoders[index]}: the second version adds $share%" 1 $((share < 85))
done
