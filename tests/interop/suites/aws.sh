# shellcheck shell=bash
# The aws command: CRC64NVME in headers over HTTP, and in trailers over TLS.
source tests/interop/s3.sh
# Version 1, which may be on the PATH, is boto3 again.
conda_create "$DEPS/conda/aws" 'awscli>=2.23'
ln -s "$DEPS/conda/aws/bin/aws" aws
PATH=$SCRATCH:$PATH
make_tree tree

for scheme in http https; do
    start_s3 "$scheme"
    [[ $scheme == http ]] || export AWS_CA_BUNDLE=$SCRATCH/cert.pem
    (cd tree && follow aws)
    expect "$scheme: a folder is listed" 1 "$(grep -c 'PRE sub dir/$' recipe.log)"
    aws s3 mb s3://fast >/dev/null
    aws s3 sync --only-show-errors s3://files/work s3://fast/copy
    aws s3 sync --only-show-errors s3://fast/copy "$scheme"
    expect "$scheme: a tree is synced up, across and down" "$(fingerprint tree)" "$(fingerprint "$scheme")"
    expect "$scheme: a second sync has nothing to do" 0 "$(aws s3 sync tree s3://files/work | wc -l)"
    head=$(aws s3api head-object --bucket files --key work/large --checksum-mode ENABLED \
        --query '[ETag, ChecksumType]' --output text)
    expect "$scheme: the large file went in parts, with a checksum" $'2"\tFULL_OBJECT' "${head#*-}"
    expect "$scheme: a bucket is removed with its keys" "remove_bucket: files" "$(aws s3 rb --force s3://files | tail -1)"
done

aws s3 mb s3://default >/dev/null
PAGE=expiry follow 'The same through S3'
expect "the recipe's lifecycle rule is kept" "pr/ 14 2" "$(aws s3api get-bucket-lifecycle-configuration --bucket default --output text \
    --query 'Rules[0].[Filter.Prefix, Expiration.Days, AbortIncompleteMultipartUpload.DaysAfterInitiation]' | xargs)"
