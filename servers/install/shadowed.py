"""Prints the first package in pip's report that has the name of one in a private index, and is not that index's file.

pip takes a name's highest version from any index, so a stranger's package could stand in for a private one.
"""

import json
import sys

from pip._internal.commands import create_command
from pip._internal.index.collector import LinkCollector, parse_links
from pip._internal.models.link import Link
from pip._vendor.packaging.utils import canonicalize_name


def main(report: str, indexes: list[str]) -> None:
    command = create_command("index")
    options, _ = command.parse_args([])
    collector = LinkCollector.create(command._build_session(options), options)
    with open(report) as file:
        resolved = json.load(file)["install"]
    for package in resolved:
        name, download = canonicalize_name(package["metadata"]["name"]), package["download_info"]
        digest = download.get("archive_info", {}).get("hashes", {}).get("sha256")
        pages = [collector.fetch_response(Link(f"{index}{name}/")) for index in indexes] if digest else []
        own = [link for page in pages if page for link in parse_links(page)]
        if own and not any(link.hash == digest or link.url_without_fragment == download["url"] for link in own):
            print(name, package["metadata"]["version"])
            return


main(sys.argv[1], sys.argv[2:])
