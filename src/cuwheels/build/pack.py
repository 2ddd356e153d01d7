"""Zip a directory as a wheel, with a new RECORD: `python pack.py DIRECTORY WHEEL`.

This runs under the locked Python, because deflate's output depends on the zlib behind it. It may
import only the standard library.
"""

import base64
import csv
import hashlib
import io
import os
import sys
import zipfile
from pathlib import Path

# Set for a wheel that is installed at once and then thrown away.
STORE_VARIABLE = "CUWHEELS_NO_DEFLATE"


def pack(directory: Path, wheel: Path) -> None:
    (dist_info,) = directory.glob("*.dist-info")
    record_name = f"{dist_info.name}/RECORD"
    names = {
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    }
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:
        # Metadata goes last, where installers that read by range look for it.
        for name in sorted(names - {record_name}, key=lambda n: (n.startswith(dist_info.name), n)):
            status = (directory / name).stat()
            member = _member(name, executable=bool(status.st_mode & 0o100))
            member.file_size = status.st_size
            digest = hashlib.sha256()
            with (directory / name).open("rb") as source, archive.open(member, "w") as stored:
                while block := source.read(2**20):
                    digest.update(block)
                    stored.write(block)
            encoded = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={encoded}", status.st_size])
        rows.writerow([record_name, "", ""])
        archive.writestr(_member(record_name, executable=False), record.getvalue())


def _member(name: str, executable: bool) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    if STORE_VARIABLE in os.environ:
        member.compress_type = zipfile.ZIP_STORED
    else:
        member.compress_type = zipfile.ZIP_DEFLATED
    member.external_attr = (0o100755 if executable else 0o100644) << 16
    return member


if __name__ == "__main__":
    pack(Path(sys.argv[1]), Path(sys.argv[2]))
