"""Prints, as JSON, the newest release that a requirement allows, and the Pythons that it can be installed on.

pip itself passes over a release that doesn't suit the Python that it runs on, and takes an older one.
"""

import json
import sys
from typing import Any

from pip._internal.commands import create_command
from pip._internal.index.collector import LinkCollector, parse_links
from pip._internal.models.link import Link
from pip._internal.models.target_python import TargetPython
from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.specifiers import InvalidSpecifier, SpecifierSet
from pip._vendor.packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

MINORS = range(8, 21)

Files = list[tuple[Link, frozenset[object] | None]]


def releases(name: str) -> dict[Any, Files]:
    """Returns each version's files, as a link and a wheel's tags. A source distribution has none."""
    command = create_command("index")
    options, _ = command.parse_args([])
    collector = LinkCollector.create(command._build_session(options), options)
    found: dict[Any, Files] = {}
    for index in collector.search_scope.get_index_urls_locations(name):
        page = collector.fetch_response(Link(index))
        for link in parse_links(page) if page else []:
            try:
                if link.is_wheel:
                    _, version, _, tags = parse_wheel_filename(link.filename)
                else:
                    version, tags = parse_sdist_filename(link.filename)[1], None
            except ValueError:
                continue
            found.setdefault(version, []).append((link, tags))
    return found


def allows(link: Link, minor: int) -> bool:
    try:
        allowed = SpecifierSet(link.requires_python or "")
    except InvalidSpecifier:
        return True  # As pip has it.
    if minor == sys.version_info.minor:
        return f"3.{minor}.{sys.version_info.micro}" in allowed
    return f"3.{minor}.99" in allowed


def suits(files: Files, minor: int) -> bool:
    supported = set(TargetPython(py_version_info=(3, minor), abis=[f"cp3{minor}"]).get_sorted_tags())
    return any(allows(link, minor) and (tags is None or tags & supported) for link, tags in files)


def main() -> None:
    wanted = Requirement(sys.argv[1])
    found = releases(canonicalize_name(wanted.name))
    # PEP 592: a yanked release is only for someone who names it.
    exact = any(s.operator in ("==", "===") and not s.version.endswith("*") for s in wanted.specifier)
    offered = [version for version, files in found.items() if exact or not all(link.is_yanked for link, _ in files)]
    allowed = list(wanted.specifier.filter(offered)) or list(wanted.specifier.filter(offered, prereleases=True))
    answer: dict[str, object] = {"own": sys.version_info.minor}
    if allowed:
        files = found[max(allowed)]
        answer["version"] = str(max(allowed))
        answer["requires"] = next((link.requires_python for link, _ in files if link.requires_python), "")
        answer["minors"] = [minor for minor in MINORS if suits(files, minor)]
    print(json.dumps(answer))


main()
