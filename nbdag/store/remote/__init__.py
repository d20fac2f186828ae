"""The remote cache: signed manifests and chunks of blobs, in a directory or at any fsspec URL.

    chunks/SHA256                  part of a blob
    manifests/ID                   the signed results of one push
    index/KEY.SIGNER.ID            says that the manifest ID has a result for the cache key KEY

These objects are uploaded in this order and named by their content, so writers need no lock.
"""
