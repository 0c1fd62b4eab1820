import pytest

import minigraph as mg


@pytest.fixture
def exported(tmp_path):
    def export(subject, suffix, *arguments, **options):
        mg.viz.export(subject, tmp_path / f"graph{suffix}", *arguments, **options)
        content = (tmp_path / f"graph{suffix}").read_bytes()
        return content if suffix in (".png", ".pdf") else content.decode()

    return export
