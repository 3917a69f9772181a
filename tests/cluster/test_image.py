"""The built image, looked at from inside a running agent."""

from .harness.release import Release


def find(release: Release, expression: str) -> list[str]:
    node = release.agents()[0]["spec"]["nodeName"]
    # Without capabilities, root can't enter a few directories of other users.
    return release.in_agent(
        node, "sh", "-c", f"find / -xdev {expression} 2>/dev/null; true"
    ).split()


def test_the_image_has_no_compiler_and_no_pip_cache(release: Release) -> None:
    programs = {path.rpartition("/")[2] for path in find(release, "-path '*/bin/*'")}

    assert "dra-driver" in programs
    assert not programs & {"cc", "gcc", "g++", "clang", "as", "ld"}
    assert find(release, "-path '*/.cache/pip*'") == []


def test_every_module_of_the_driver_has_its_bytecode(release: Release) -> None:
    sources = find(release, "-path '*/dra_driver/*.py'")
    compiled = find(release, "-path '*/dra_driver/*.pyc'")

    assert len(compiled) == len(sources) > 0
