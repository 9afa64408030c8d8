"""check_boto3.py FOLDER: takes the files of a folder through boto3, to the daemon at AWS_ENDPOINT_URL."""

import hashlib
import io
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import boto3  # type: ignore
from botocore.config import Config  # type: ignore
from botocore.exceptions import ClientError  # type: ignore

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
s3 = boto3.client("s3", endpoint_url=ENDPOINT, config=Config(retries={"total_max_attempts": 1}))


def expect(promise: str, expected: object, actual: object) -> None:
    if expected != actual:
        sys.exit(f"FAILED: {promise}\n  expected: {expected!r:.500}\n  actual:   {actual!r:.500}")
    print(f"ok: {ENDPOINT.partition(':')[0]}: {promise}")


def refusal(request: Callable[[], object]) -> str:
    try:
        request()
    except ClientError as error:
        return str(error.response["Error"]["Code"])
    except HTTPError as error:
        return str(error.code)
    return "accepted"


def download(key: str) -> bytes:
    buffer = io.BytesIO()
    s3.download_fileobj("files", key, buffer)
    return buffer.getvalue()


def check_tree(folder: Path) -> None:
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for key in files:
        s3.upload_file(str(folder / key), "files", key)
    expect("every file comes back", files, {key: download(key) for key in files})
    for version in ("list_objects", "list_objects_v2"):
        pages = s3.get_paginator(version).paginate(Bucket="files", Delimiter="/", MaxKeys=2)
        listed = sorted(pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]"))
        expect(f"{version} pages", sorted({"".join(key.partition("/")[:2]) for key in files}), listed)

    large = s3.head_object(Bucket="files", Key="large", ChecksumMode="ENABLED")
    expect("the large file went in parts", ('-2"', "-2"), (large["ETag"][-3:], large["ChecksumCRC32"][-2:]))
    deleted = s3.delete_objects(Bucket="files", Delete={"Objects": [{"Key": key} for key in files]})
    expect("a batch is deleted", sorted(files), sorted(item["Key"] for item in deleted["Deleted"]))


def check_object() -> None:
    where, body = {"Bucket": "files", "Key": "a"}, os.urandom(2_500_000)
    for algorithm in ("CRC32", "SHA1", "SHA256"):
        s3.put_object(**where, Body=body, ChecksumAlgorithm=algorithm, Metadata={"note": "a b"})
        got = s3.get_object(**where)
        verified = (f"Checksum{algorithm}" in got, got["Body"].read())
        expect(f"boto3 verifies {algorithm}", (True, body), verified)
    expect("the ETag is the MD5", f'"{hashlib.md5(body).hexdigest()}"', got["ETag"])
    expect("metadata is kept", ({"note": "a b"}, None), (got["Metadata"], got.get("ContentEncoding")))
    expect("a range", body[-5:], s3.get_object(**where, Range="bytes=-5")["Body"].read())
    for code, arguments in {
        "BadDigest": {"ChecksumCRC32": "AAAAAA=="},
        "PreconditionFailed": {"IfNoneMatch": "*"},
        "NotImplemented": {"ServerSideEncryption": "AES256"},
    }.items():
        expect(code, code, refusal(partial(s3.put_object, **where, Body=b"new", **arguments)))
    expect("refused writes change nothing", body, download("a"))


def check_tags_and_attributes() -> None:
    where = {"Bucket": "files", "Key": "tagged"}
    etag = s3.put_object(**where, Body=b"text", Tagging="a=1+2", ChecksumAlgorithm="SHA256")["ETag"]
    expect(
        "a tag comes with an upload", [{"Key": "a", "Value": "1 2"}], s3.get_object_tagging(**where)["TagSet"]
    )
    s3.put_object_tagging(**where, Tagging={"TagSet": [{"Key": key, "Value": "é"} for key in "bc"]})
    expect("and is replaced", 2, s3.get_object(**where)["TagCount"])
    got = s3.get_object_attributes(**where, ObjectAttributes=["ETag", "Checksum", "ObjectSize"])
    facts = (got["ETag"], got["ObjectSize"], got["LastModified"], "ChecksumSHA256" in got["Checksum"])
    expect("attributes", (etag.strip('"'), 4, s3.head_object(**where)["LastModified"], True), facts)


def check_presigned(version: str) -> None:
    signer = boto3.client("s3", endpoint_url=ENDPOINT, config=Config(signature_version=version))
    sign = signer.generate_presigned_url
    where = {"Bucket": "files", "Key": f"{version} +%é"}
    headers = {"Content-Type": "text/plain", "x-amz-meta-n": "1"}
    put = sign("put_object", {**where, "ContentType": "text/plain", "Metadata": {"n": "1"}})
    urlopen(Request(put, b"text", headers, method="PUT"))
    get = sign("get_object", {**where, "ResponseContentDisposition": "attachment"})
    with urlopen(get) as reply:
        got = (reply.read(), reply.headers["x-amz-meta-n"], reply.headers["Content-Disposition"])
    expect(f"URLs presigned by {version}", (b"text", "1", "attachment"), got)
    expect("one that was changed", "403", refusal(lambda: urlopen(get.replace("attachment", "inline"))))


s3.create_bucket(Bucket="files")
check_tree(Path(sys.argv[1]))
check_object()
check_tags_and_attributes()
check_presigned("s3")
check_presigned("s3v4")
