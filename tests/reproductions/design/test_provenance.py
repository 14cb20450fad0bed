import pytest

from reproductions.verdicts import provenance


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        ("model name\t: AMD EPYC\nflags\t\t: sse2 avx2 avx512f\n", "AMD EPYC with AVX-512"),
        ("model name\t: AMD EPYC\nflags\t\t: sse2 avx2\n\n", "AMD EPYC with AVX2"),
        ("model name\t: Atom: old\nflags\t\t: sse2\n", "Atom: old"),
        ("Features\t: fp asimd\n", "arm"),
        (None, "arm"),
    ],
)
def test_a_processor_is_named_with_its_widest_vectors(described, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr("platform.processor", lambda: "arm")
    if described:
        (tmp_path / "cpuinfo").write_text(described)
    assert provenance.processor() == expected
