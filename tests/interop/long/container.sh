# shellcheck shell=bash
# buildah builds the Dockerfile from the last commit, and the image runs the README's examples. No registry is asked:
# the three base images are made here, from a bare Debian and this machine's Rust and micromamba.
source tests/interop/root.sh
source "$PROJECT/tests/interop/examples.sh"
apt_install buildah curl
export BUILDAH_ISOLATION=chroot
BUILDAH=(buildah --root "$SCRATCH/images" --runroot "$SCRATCH/run" --storage-driver vfs)

# make_base NAME [FLAG...]: of what $ROOT has now.
make_base() {
    local container
    container=$("${BUILDAH[@]}" from scratch)
    "${BUILDAH[@]}" copy --quiet "$container" "$ROOT" /
    "${BUILDAH[@]}" config --env PATH=/opt/rust/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "${@:2}" "$container"
    "${BUILDAH[@]}" commit --quiet --rm "$container" "$1" >/dev/null
}
mapfile -t bases < <(grep -oP '(^FROM |--from=)\K\S+:\S+' "$PROJECT/deploy/container/Dockerfile")
make_base "${bases[2]}"
cp "$(command -v micromamba)" "$ROOT/bin/"
make_base "${bases[1]}"
rm "$ROOT/bin/micromamba"
in_root apt-get install -qq --no-install-recommends make >install.log
cp -a "$(cd "$PROJECT" && rustc --print sysroot)" "$ROOT/opt/rust"
make_base "${bases[0]}" --env={SSL_CERT_FILE,CARGO_HTTP_CAINFO,MAMBA_SSL_VERIFY}=/etc/authorities.crt

git clone --quiet --no-local "$PROJECT" source
"${BUILDAH[@]}" build --pull-never --file source/deploy/container/Dockerfile --tag quern source >build.log 2>&1 || { tail --lines 30 build.log; exit 1; }

container=$("${BUILDAH[@]}" from --pull-never quern)
in_image() { "${BUILDAH[@]}" run --volume "$SCRATCH/config.toml:/etc/quern/config.toml" "$container" "$@"; }
echo 'engine.staging = "64MiB"' >config.toml
expect "it does not listen beyond loopback without a token" 1 "$(in_image quern serve 2>&1 | grep -c 'add a token' || true)"
expect "it runs as its own user, and has git" "quern git" "$(in_image id --user --name) $(in_image git version | cut -c -3)"
start_server image "${BUILDAH[@]}" run --volume "$SCRATCH/config.toml:/etc/quern/config.toml" "$container" quern serve --listen 127.0.0.1:0
await_quern image
try_readme_examples
