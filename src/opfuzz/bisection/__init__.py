"""`opfuzz bisect`: the release of a package in which a case began to fail, or was fixed."""
